"""Each section's cells: the user's where there are any, else those that the engine finds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely

from qpanalysis.shapes import area_of
from qpbridge.errors import InputError, listing
from qpbridge.objects.ownership import _MADE, _marked
from qpbridge.objects.table import positions
from qpbridge.pipeline.cache import Cache, Shape, Table
from qpbridge.pipeline.engines import engine_of
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.state import Cells, Problem, Section, State, by_image

USER = "the user's own detection"


@dataclass(frozen=True)
class _Share:
    cells: Cells
    searched: Shape  # the part of the region in which the cells were looked for


@dataclass(frozen=True)
class _Shares:
    by_label: dict[str, _Share]
    foreign: bool  # some were detected by the user, and not just corrected
    strays: int


def find_cells(state: State) -> State:
    runner, groups = state.runner, by_image(s for s in state.sections if not s.outline.is_empty)
    tasks = {
        image.name: partial(
            _share_out, runner.cache, found.cells, found.outlines, {s.label: s.outline for s in members}
        )
        for image, members in groups.items()
        if (found := state.inventories[image.name]).cells.rows
    }
    shares = runner.run_or_stop("Placing cells", tasks)
    if strays := [f"{name} ({found.strays})" for name, found in shares.items() if found.strays]:
        state = state.noting(f"Cells that lie in no region are not measured: {listing(strays)}.")
    state = state.changed(
        _with_users_cells(s, shares[s.image.name]) for s in state.usable if s.image.name in shares
    )
    if not any(image.slide for image in state.images):
        return state.changed(replace(s, problem=Problem("no cells")) for s in state.usable if s.cells is None)

    lacking = [section for section in state.usable if section.cells is None]
    _check_detectors(state)
    return state.changed(_detected(lacking, state))


def _share_out(
    cache: Cache, table: Table, annotations: Table, outlines: Mapping[str, shapely.Geometry]
) -> _Shares:
    cells, parents = table.load(), annotations.load().set_index("object_id")
    parents = parents.loc[parents["object_type"] == "annotation", "outline"]
    region, row = shapely.STRtree(shapely.points(positions(cells))).query([*outlines.values()], "intersects")
    shares = {}
    for number, (label, searched) in enumerate(outlines.items()):
        inside = cells.iloc[np.sort(row[region == number])]
        if inside.empty:
            continue
        # Cells that all hang from annotations were detected in those alone, and say nothing of the rest.
        if inside["parent_id"].isin(parents.index).all():
            searched = shapely.union_all([area_of(o) for o in parents[inside["parent_id"].unique()]])
        detector = "qpbridge" if _marked(inside, _MADE).any() else USER
        shares[label] = _Share(Cells.stored(cache, inside, detector, ours=False), searched)
    foreign = not _marked(cells, _MADE).any() or any(
        share.cells.detector == USER for share in shares.values()
    )
    return _Shares(shares, foreign, len(cells) - len(np.unique(row)))


def _with_users_cells(section: Section, shares: _Shares) -> Section:
    if share := shares.by_label.get(section.label):
        window = (
            section.window if share.searched == section.outline else area_of(section.window & share.searched)
        )
        return replace(
            section,
            cells=share.cells,
            window=window,
            problem=Problem("no tissue") if window.is_empty else None,
        )
    return replace(section, problem=Problem("no cells")) if shares.foreign else section


def _check_detectors(state: State) -> None:
    """Detectors draw nuclei differently, so a mixture would put a batch effect into every feature."""
    images: dict[str, dict[bool, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for section in state.usable:
        by_user = section.cells is not None and section.cells.detector == USER
        images[section.image.stain][by_user][section.image.name] = None
    for stain, names in images.items():
        if len(names) > 1 and not state.study.cells.allow_mixed_detectors:
            raise InputError(
                f"{listing(names[True])} have cells of your own, but {listing(names[False])}, of the same "
                f"stain{stain and f' ({stain})'}, would get ours. Detect all of them one way, or set "
                "`allow_mixed_detectors = true` under [cells]."
            )


def _detected(sections: list[Section], state: State) -> Iterator[Section]:
    found = engine_of(state).find_cells(sections)
    for section in sections:
        if isinstance(table := found[section.key], Failure):
            yield replace(section, problem=Problem("cell detection failed", table.message, failed=True))
        elif table.rows == 0:
            detail = "Check the stain and pixel size. If it is not tissue, mark it Ignore* in QuPath."
            yield replace(section, problem=Problem("tissue with no cells", detail, failed=True))
        else:
            yield replace(section, cells=Cells(table, {}, "qpbridge", ours=True))
