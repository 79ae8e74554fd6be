"""Which core is which among a block's serial sections, by their tissue: a wrong match is a wrong patient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import geopandas as gpd
import pandas as pd
import shapely

from qpanalysis.registration import GridMatch, Placement, match_cores
from qpanalysis.shapes import area_of
from qpbridge.errors import InputError, listing
from qpbridge.pipeline.colours import Scan, scans
from qpbridge.pipeline.engines.builtin import outline_tissue
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.state import State
from qpbridge.study.images import Image

_Seen = tuple[Scan, shapely.Geometry, list[tuple[tuple[int, int], shapely.Geometry]]]


@dataclass(frozen=True)
class Array:
    """The cores on one image."""

    image: Image
    cores: gpd.GeoDataFrame
    ours: bool  # this run found them
    identities: pd.DataFrame  # as from `identify_cores`
    misfit: str = ""  # why they could not be identified

    @property
    def places(self) -> pd.Series:
        rows, columns = (self.cores[name].tolist() for name in ("grid_row", "grid_column"))
        return pd.Series(list(zip(rows, columns, strict=True)), self.cores.index)


def match_arrays(state: State, arrays: Sequence[Array]) -> tuple[list[Array], list[str]]:
    """Each array as its block's most trusted one names its cores; and notes."""
    trusted = sorted(
        (array for array in arrays if not array.misfit),
        key=lambda a: (not a.image.mounted, a.ours, a.image.stain != state.reference_stain),
    )
    anchors = {array.image.block: array for array in reversed(trusted)}
    pairs = [
        (anchor, array)
        for array in arrays
        if (anchor := anchors.get(array.image.block, array)) is not array and not array.image.mounted
    ]
    matches = _matches(state, pairs)
    settled, notes, contradicted = {}, [], []
    for anchor, array in pairs:
        match, name = matches.get(array.image.name), array.image.name
        if match is None or match.placement is None:
            settled[name] = _unconfirmed(anchor, array, state)
            if match and not settled[name].misfit:
                notes.append(
                    f"The cores of {name} go by their place alone, since {match.reason} "
                    f"(against {anchor.image.name}). Check its block, and which way up it lies."
                )
            continue
        followed = _followed(anchor, array, match.placement)
        if array.misfit or not followed["label"].equals(array.identities["label"].reindex(followed.index)):
            settled[name] = _relabelled(array, followed, anchor)
            notes.append(f"The cores of {name} take their labels from {anchor.image.name}: {match.reason}.")
            contradicted += [] if array.misfit else [array]
    _check_majority(state, anchors, arrays, contradicted)
    return [settled.get(array.image.name, array) for array in arrays], notes


def _matches(state: State, pairs: Sequence[tuple[Array, Array]]) -> dict[str, GridMatch]:
    """For each pair whose slides can be read, by the name of its second image."""
    arrays = {
        array.image.name: array
        for pair in pairs
        for array in pair
        if state.reads_slides and array.image.slide and array.cores["grid_row"].notna().all()
    }
    present = {name: array.cores[~array.cores["missing"]] for name, array in arrays.items()}
    read = {
        n: s
        for n, s in scans(state.runner, (a.image for a in arrays.values())).items()
        if isinstance(s, Scan)
    }
    tasks = {
        n: partial(outline_tissue, read[n], shapely.box(*present[n].total_bounds))
        for n in read
        if len(present[n])
    }
    seen: dict[str, _Seen] = {
        name: (
            read[name],
            tissue,
            [*zip(arrays[name].places[present[name].index], present[name]["outline"], strict=True)],
        )
        for name, tissue in state.runner.run("Outlining arrays", tasks).items()
        if not isinstance(tissue, Failure)
    }
    matching = {
        array.image.name: partial(_match, seen[anchor.image.name], seen[array.image.name])
        for anchor, array in pairs
        if anchor.image.name in seen and array.image.name in seen
    }
    return {
        name: GridMatch(None, found.message) if isinstance(found, Failure) else found
        for name, found in state.runner.run("Matching arrays", matching).items()
    }


def _match(first: _Seen, second: _Seen) -> GridMatch:
    sections = []
    for scan, tissue, cores in (first, second):
        near = {place: area_of(shapely.clip_by_rect(tissue, *core.bounds)) & core for place, core in cores}
        sections.append({place: scan.section(area_of(own)) for place, own in near.items() if own.area > 0})
    return match_cores(*sections)


def _followed(anchor: Array, array: Array, placement: Placement) -> pd.DataFrame:
    """The anchor's identity for each core that has a place on its grid."""
    row_at = {place: row for row, place in anchor.places[anchor.identities.index].items()}
    rows = array.places.map(lambda place: row_at.get(placement(place))).dropna().astype(int)
    return anchor.identities.loc[rows].set_axis(rows.index)


def _relabelled(array: Array, identities: pd.DataFrame, anchor: Array) -> Array:
    cases = array.cores["case_id"].str.strip().replace("", None)[identities.index]
    if (cases.notna() & identities["patient"].notna() & (cases != identities["patient"])).any():
        return replace(
            array,
            misfit=f"by their tissue, its cores belong to other patients in {anchor.image.name} than their "
            "Case IDs say. Apply the TMA map again, the way up that this section lies",
        )
    return replace(
        array, identities=identities.assign(patient=identities["patient"].fillna(cases)), misfit=""
    )


def _unconfirmed(anchor: Array, array: Array, state: State) -> Array:
    """With no map, only grids of one size can be trusted to name the same cores."""
    if array.misfit or not array.ours or array.image.block in state.maps:
        return array
    if set(array.identities["label"]) == set(anchor.identities["label"]):
        return array
    return replace(array, misfit=f"its grid is not the size of that in {anchor.image.name}. Give a map")


def _check_majority(
    state: State, anchors: dict[str, Array], arrays: Sequence[Array], contradicted: Sequence[Array]
) -> None:
    """Sections that all fit the map, yet not each other, leave in doubt which way up the map is."""
    for block, anchor in anchors.items():
        others = [array.image.name for array in contradicted if array.image.block == block]
        fitting = sum(array.image.block == block and not array.misfit for array in arrays)
        if block in state.maps and not anchor.image.mounted and 2 * len(others) >= fitting:
            raise InputError(
                f"By their tissue, {anchor.image.name} and {listing(others)} lie different ways up, and "
                f"{state.maps[block].file} fits both. Look at the slides, then set `mounted` in the image "
                "table for one of them."
            )
