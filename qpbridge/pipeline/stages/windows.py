"""The part of each region that is measured: its tissue, within the annotations that the study chooses."""

from collections.abc import Sequence
from dataclasses import replace

import shapely

from qpanalysis.shapes import area_of
from qpanalysis.spatial import make_window
from qpbridge.errors import InputError, listing
from qpbridge.objects.micrometres import in_um
from qpbridge.pipeline.annotations import TISSUE, Annotations
from qpbridge.pipeline.engines import engine_of
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Problem, Section, by_region
from qpbridge.pipeline.state import State
from qpbridge.study.settings import RegionSettings


def find_tissue(state: State) -> State:
    """The user's `Tissue` annotations where a section has any, else the engine's outline."""
    annotations = Annotations(state)
    found: dict[tuple[str, str], shapely.Geometry | Failure] = {
        section.key: area_of(shapely.union_all(drawn) & section.window)
        for section in state.usable
        if (drawn := annotations.areas(section.image.name, section.window, [TISSUE]))
    }
    if state.reads_slides:
        found |= engine_of(state).find_tissue([s for s in state.usable if s.key not in found])
    return state.changed(_with_tissue(s, found[s.key]) for s in state.usable if s.key in found)


def _with_tissue(section: Section, tissue: shapely.Geometry | Failure) -> Section:
    if isinstance(tissue, Failure):
        return section.failed("tissue could not be outlined", tissue.message)
    problem = Problem("no tissue") if tissue.is_empty else None
    values = {"tissue_share": tissue.area / section.outline.area}
    return replace(section, tissue=tissue, window=tissue, values=values, problem=problem)


def check_classes(state: State) -> State:
    settings, annotations = state.study.regions, Annotations(state)
    annotations.require(settings.include, "[regions]")
    if state.trained is None:  # new slides need not have anything to ignore, to learn from or to check
        annotations.require([name for name in settings.ignore if name != "Ignore*"], "[regions]")
        annotations.require(filter(None, [state.study.cells.check]), "[cells]")
    return state


def narrow_windows(state: State) -> State:
    annotations, settings = Annotations(state), state.study.regions
    regions = by_region(state.sections, state.reference_stain)
    state = state.changed(_narrowed(s, regions[s.region][0], annotations, settings) for s in state.usable)
    for band in settings.bands_um:
        if lacking := {s.region: None for s in state.usable if s.bands[band].is_empty}:
            state = state.noting(f"The band {band} holds no tissue in {listing(lacking)}.")
    return state


def check_bands(state: State) -> State:
    """A region ends at its own outline, so a band about that outline would lose its outer part."""
    settings = state.study.regions
    if state.region_kind == "annotations" and any(end > 0 for _, end in settings.bands_um.values()):
        annotations = Annotations(state)
        edges = {
            i for image in state.images for i in annotations.of(image.name, settings.include)["object_id"]
        }
        if not settings.include or any(section.object_id in edges for section in state.usable):
            raise InputError(
                "The regions are annotations, so `bands_um` cannot reach outside them. Under [regions], set "
                'kind = "images", and `include` the class whose edge you mean.'
            )
    return state


def _narrowed(
    section: Section, first: Section, annotations: Annotations, settings: RegionSettings
) -> Section:
    """A section with no annotation to include goes by those on the first of its region."""

    def own(classes: Sequence[str]) -> list[shapely.Geometry]:
        return annotations.areas(section.image.name, section.outline, classes)

    def carried(classes: Sequence[str]) -> list[shapely.Geometry]:
        alignment = section.lies_on(first)
        areas = annotations.areas(first.image.name, first.outline, classes) if alignment else []
        return [alignment.transform.shapes_to_moving(area_of(a & first.outline)) for a in areas if alignment]

    included, ignored = (
        own(settings.include) or carried(settings.include),
        own(settings.ignore) + carried(settings.ignore),
    )
    # One with its own areas to ignore needs none from the first section.
    stranded = section.key != first.key and not section.lies_on(first) and not ignored
    if stranded and annotations.areas(first.image.name, first.outline, settings.ignore):
        return replace(section, problem=Problem("not registered, so what to ignore on it is unknown"))
    if not (settings.include or settings.bands_um or ignored):
        return section
    um = section.image.pixel_size_um

    def window(band_um: tuple[float, float] | None, ignore: Sequence[shapely.Geometry]) -> shapely.Geometry:
        found = make_window(
            in_um(section.tissue, um),
            include=[in_um(area, um) for area in included] if settings.include else None,
            ignore=[in_um(area, um) for area in ignore],
            band_um=band_um,
        )
        return area_of(in_um(found, 1 / um))

    if (whole := window(None, ignored)).is_empty:
        lacking = window(None, ()).is_empty
        reason = f"no annotation of class {' or '.join(settings.include)}" if lacking else "wholly ignored"
        return replace(section, problem=Problem(reason))
    return replace(section, window=whole, bands={n: window(b, ignored) for n, b in settings.bands_um.items()})
