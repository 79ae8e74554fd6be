"""Each section's cells: the user's where there are any, else those that the engine finds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely

from qpanalysis.shapes import area_of
from qpbridge.detection import CellMethod, usual_detector
from qpbridge.errors import InputError, listing
from qpbridge.objects.ownership import made_by_us
from qpbridge.objects.table import positions
from qpbridge.pictures import jpeg, outlined
from qpbridge.pipeline.cache import Cache, Shape, Stored, Table
from qpbridge.pipeline.engines import engine_of
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Cells, Problem, Section, by_image
from qpbridge.pipeline.state import State
from qpbridge.slides import SlideFile
from qpbridge.study.settings import Detector

USER = "the user's own"
_NO_CELLS = "Check the stain and pixel size. If it is not tissue, mark it Ignore* in QuPath."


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
            _share_out,
            runner.cache,
            found.cells,
            found.outlines,
            {s.label: (s.outline, s.window) for s in members},
        )
        for image, members in groups.items()
        if (found := state.inventories[image.name]).cells.rows
    }
    shares = runner.run("Placing cells", tasks)
    if strays := [
        f"{name} ({s.strays})" for name, s in shares.items() if isinstance(s, _Shares) and s.strays
    ]:
        state = state.noting(f"Cells that lie in no region are not measured: {listing(strays)}.")
    state = state.changed(
        _with_users_cells(s, shares[s.image.name]) for s in state.usable if s.image.name in shares
    )
    if not any(image.slide for image in state.images):
        state = state.changed(
            replace(s, problem=Problem("no cells")) for s in state.usable if s.cells is None
        )
    methods = {stain: _method(state, stain) for stain in {section.image.stain for section in state.usable}}
    state = state.settling(detectors=_detectors(state, methods))
    return state.changed(_detected([s for s in state.usable if s.cells is None], methods, state))


def _share_out(
    cache: Cache,
    table: Table,
    annotations: Table,
    regions: Mapping[str, tuple[shapely.Geometry, shapely.Geometry]],
) -> _Shares:
    """`regions` holds each one's outline and window."""
    cells, parents = table.load(), annotations.load().set_index("object_id")
    parents = parents.loc[parents["object_type"] == "annotation", "outline"]
    outlines = [outline for outline, _ in regions.values()]
    region, row = shapely.STRtree(shapely.points(positions(cells))).query(outlines, "intersects")
    shares = {}
    for number, (label, (searched, window)) in enumerate(regions.items()):
        inside = cells.iloc[np.sort(row[region == number])]
        if inside.empty:
            continue
        # Cells that all hang from annotations were detected in those alone, and say nothing of the rest.
        if inside["parent_id"].isin(parents.index).all():
            searched = shapely.union_all([area_of(o) for o in parents[inside["parent_id"].unique()]])
        stored = Cells.stored(cache, inside, window, by_user=not made_by_us(inside).any(), ours=False)
        shares[label] = _Share(stored, searched)
    foreign = not made_by_us(cells).any() or any(share.cells.detected_by_user for share in shares.values())
    return _Shares(shares, foreign, len(cells) - len(np.unique(row)))


def _with_users_cells(section: Section, shares: _Shares | Failure) -> Section:
    if isinstance(shares, Failure):
        return section.failed("cells could not be placed", shares.message)
    if (share := shares.by_label.get(section.label)) is None:
        return replace(section, problem=Problem("no cells")) if shares.foreign else section
    if share.searched != section.outline:
        bands = {name: area_of(band & share.searched) for name, band in section.bands.items()}
        section = replace(section, window=area_of(section.window & share.searched), bands=bands)
    return replace(
        section, cells=share.cells, problem=Problem("no tissue") if section.window.is_empty else None
    )


def _method(state: State, stain: str) -> CellMethod:
    """One for all of a stain's images, so the coarsest scan decides."""
    study, images = state.study, [image for image in state.images if image.stain == stain]
    marker, cells = study.marker(stain), study.cells
    coarsest = max(section.image.pixel_size_um for section in state.usable if section.image.stain == stain)
    usual: Detector = "watershed"
    if cells.model or study.engine == "builtin":
        usual = usual_detector(images[0].kind, 0 if cells.model else coarsest, marker.compartment)
    trained = state.trained and state.trained.detectors.get(stain)
    named = marker.detector or cells.detector or usual
    detector: Detector = (
        "stardist" if trained == "stardist" else "watershed" if trained == "watershed" else named
    )
    model = cells.model if detector == "stardist" else None
    return CellMethod(detector, marker.compartment, model, cells.model_pixel_size_um)


def _detectors(state: State, methods: Mapping[str, CellMethod]) -> dict[str, str]:
    """Detectors draw nuclei differently, so a mixture would put a batch effect into every feature."""
    images: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for section in state.usable:
        stain, by_user = section.image.stain, section.cells and section.cells.detected_by_user
        images[stain][USER if by_user else methods[stain].detector][section.image.name] = None
    for stain, names in images.items():
        if state.trained and stain in state.trained.detectors:
            names[state.trained.detectors[stain]]["the slides that the model was trained on"] = None
        if len(names) > 1 and not state.study.cells.allow_mixed_detectors:
            detectors = "; ".join(f"{detector} for {listing(found)}" for detector, found in names.items())
            raise InputError(
                f"Cells of one stain{stain and f' ({stain})'} would have different detectors: {detectors}. "
                "Detect all of them one way, or set `allow_mixed_detectors = true` under [cells]."
            )
    return {stain: next(iter(names)) for stain, names in images.items()}


def _detected(sections: list[Section], methods: Mapping[str, CellMethod], state: State) -> Iterator[Section]:
    found = engine_of(state).find_cells(sections, methods) if sections else {}
    empty = {
        s.key: partial(_picture, state.runner.cache, s.image.slide_file(), s.window)
        for s in sections
        if isinstance(table := found[s.key], Table) and table.rows == 0
    }
    pictures = state.runner.run("Drawing empty tissue", empty)
    for section in sections:
        if isinstance(table := found[section.key], Failure):
            yield section.failed("cell detection failed", table.message)
        elif table.rows == 0:
            picture = drawn if isinstance(drawn := pictures[section.key], Stored) else None
            yield replace(section, problem=Problem("tissue with no cells", _NO_CELLS, True, picture))
        else:
            yield replace(section, cells=Cells(table, {}, detected_by_user=False, ours=True))


def _picture(cache: Cache, file: SlideFile, window: shapely.Geometry) -> Stored:
    return cache.keep(jpeg(outlined(file.open(), window)), ".jpg")
