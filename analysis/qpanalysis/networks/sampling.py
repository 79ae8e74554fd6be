"""Which tiles a network learns from, which judge it, and in what batches."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpanalysis.arrays import Flags
from qpanalysis.errors import AnalysisError
from qpanalysis.networks.settings import Tiles


def tile_table(tiles: Tiles) -> pd.DataFrame:
    """A row a tile: its `region`, its `place` there, its `patient` and whether it is `positive`."""
    sizes = [len(array) for array in tiles.arrays]
    if not len(sizes) == len(tiles.patients) == len(tiles.positive):
        raise AnalysisError("each array of tiles needs one class and one patient")
    if len(shapes := {array.shape[1:] for array in tiles.arrays if len(array)}) > 1:
        raise AnalysisError(f"a network needs tiles of one shape, but these have {sorted(shapes)[:2]}")
    regions = pd.DataFrame(
        {"region": range(len(sizes)), "patient": tiles.patients, "positive": np.array(tiles.positive, bool)}
    )
    table = regions.loc[regions.index.repeat(sizes)].reset_index(drop=True)
    return table.assign(place=table.groupby("region").cumcount())


def validation_patients(table: pd.DataFrame, share: float, seed: int) -> set[str]:
    """Each class keeps a patient to learn from."""
    classes, generator = table.groupby("patient")["positive"].mean() >= 0.5, np.random.default_rng(seed)
    if table["positive"].nunique() < 2 or len(classes) < 3:
        raise AnalysisError("a network needs tiles from both classes, and from three patients; add patients")
    return {
        patient
        for _, own in classes.groupby(classes)
        for patient in generator.permutation(own.index)[: min(math.ceil(share * len(own)), len(own) - 1)]
    }


def drawn(table: pd.DataFrame, most: int, generator: np.random.Generator) -> pd.DataFrame:
    """In a random order, with no more than `most` of a patient's tiles."""
    chosen = table.iloc[generator.permutation(len(table))].groupby("patient").head(most)
    return chosen.iloc[generator.permutation(len(chosen))]


def batch_count(rows: int, size: int) -> int:
    """Batch norm cannot learn from one tile."""
    return max(1, min(math.ceil(rows / size), rows // 2))


def batches(tiles: Tiles, rows: pd.DataFrame, size: int) -> Iterator[tuple[NDArray[Any], Flags]]:
    """Tiles and their classes. Batches are even, since a last one of a few tiles would jolt the network."""
    arrays = [np.asarray(array) for array in tiles.arrays]  # a mapped file is slow to index
    places, positive = rows[["region", "place"]].to_numpy().tolist(), rows["positive"].to_numpy()
    edges = np.linspace(0, len(rows), batch_count(len(rows), size) + 1).round().astype(int)
    for start, end in itertools.pairwise(edges):
        yield np.array([arrays[region][place] for region, place in places[start:end]]), positive[start:end]
