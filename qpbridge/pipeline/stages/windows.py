"""The part of each region that is measured: its tissue, within the annotations that the study chooses."""

from collections.abc import Iterator
from dataclasses import replace

import geopandas as gpd
import shapely

from qpanalysis.shapes import area_of
from qpbridge.errors import InputError, suggestion
from qpbridge.objects.classes import has_class
from qpbridge.pipeline.engines import engine_of
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.state import Problem, Section, State, by_image


def find_tissue(state: State) -> State:
    if not (state.study.tissue.detect and any(image.slide for image in state.images)):
        return state
    found = engine_of(state).find_tissue(state.usable)
    return state.changed(_with_tissue(section, found[section.key]) for section in state.usable)


def _with_tissue(section: Section, tissue: shapely.Geometry | Failure) -> Section:
    if isinstance(tissue, Failure):
        return replace(section, problem=Problem("tissue could not be outlined", tissue.message, failed=True))
    return replace(section, window=tissue, problem=Problem("no tissue") if tissue.is_empty else None)


def narrow_windows(state: State) -> State:
    annotations = {image: _annotations(state, image.name) for image in state.images}
    settings = state.study.regions
    named = [*settings.include, *(settings.ignore if "ignore" in settings.model_fields_set else ())]
    for name in named:
        if name != "Ignore*" and not any(
            has_class(a["classification"], [name]).any() for a in annotations.values()
        ):
            classes = sorted({one for a in annotations.values() for one in a["classification"].dropna()})
            raise InputError(
                f"[regions] names the class '{name}', which no annotation has. {suggestion(name, classes)}"
            )
    groups = by_image(state.usable)
    return state.changed(s for image in groups for s in _narrowed(groups[image], annotations[image], state))


def _annotations(state: State, image: str) -> gpd.GeoDataFrame:
    outlines = state.inventories[image].outlines.load(["object_type", "classification", "outline"])
    return outlines[outlines["object_type"] == "annotation"]


def _narrowed(sections: list[Section], annotations: gpd.GeoDataFrame, state: State) -> Iterator[Section]:
    settings = state.study.regions
    included, ignored = (
        shapely.STRtree(
            [area_of(o) for o in annotations.loc[has_class(annotations["classification"], names), "outline"]]
        )
        for names in (settings.include, settings.ignore)
    )
    for section in sections:
        window = section.window
        if settings.include:
            window = area_of(window.intersection(_near(included, window)))
            if window.is_empty:
                yield replace(
                    section, problem=Problem(f"no annotation of class {' or '.join(settings.include)}")
                )
                continue
        if not (unwanted := _near(ignored, window)).is_empty:
            window = area_of(window.difference(unwanted))
        yield replace(section, window=window, problem=Problem("wholly ignored") if window.is_empty else None)


def _near(outlines: shapely.STRtree, window: shapely.Geometry) -> shapely.Geometry:
    return shapely.union_all(outlines.geometries[sorted(outlines.query(window, "intersects"))])
