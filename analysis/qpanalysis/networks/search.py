"""The paper's search over 1,296 PlexusNets, or over as many as the budget allows."""

import itertools
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd
from PIL import Image

from qpanalysis.networks.sampling import tile_table, validation_patients
from qpanalysis.networks.settings import Block, Plexus, Search, Tiles, Training
from qpanalysis.networks.trainer import train

GRID: dict[str, tuple[Any, ...]] = {
    "block": get_args(Block),
    "width": (2, 4, 6),
    "depth": (3, 4, 5),
    "pathways": (2, 3, 4),
    "junctions": (1, 2, 3),
    "pooling": ("average", "maximum"),
    "transformer": (True, False),
}
_SIDE_PX = 32


def search_architectures(tiles: Tiles, search: Search, seed: int = 0) -> tuple[pd.DataFrame, Plexus]:
    """Each trains for one epoch on small tiles, in two folds of patients. The ranking, and the best."""
    small = replace(tiles, arrays=[_shrunk(array) for array in tiles.arrays])
    half = validation_patients(tile_table(small), 0.5, seed)
    training = Training(epochs=1, batch=64, rate=1e-3, weight_decay=0, augment=False, seed=seed)
    grid = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
    drawn = [grid[number] for number in np.random.default_rng(seed).permutation(len(grid))[: search.budget]]

    def accuracy(plan: Plexus) -> float:
        folds = (train(plan, small, training, held_out=part) for part in (half, set(tiles.patients) - half))
        return float(np.mean([fold.curve["validation_accuracy"].iloc[0] for fold in folds]))

    ranking = pd.DataFrame(drawn).assign(balanced_accuracy=[accuracy(Plexus(**plan)) for plan in drawn])
    ranking = ranking.sort_values("balanced_accuracy", ascending=False, kind="stable")
    return ranking.reset_index(drop=True), Plexus(**drawn[ranking.index[0]])


def _shrunk(tiles: np.ndarray) -> np.ndarray:
    small = [Image.fromarray(tile).resize((_SIDE_PX, _SIDE_PX), Image.Resampling.BOX) for tile in tiles]
    return np.array(small, np.uint8).reshape(-1, _SIDE_PX, _SIDE_PX, 3)
