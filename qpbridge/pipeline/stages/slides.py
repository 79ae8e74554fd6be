"""The slide layer: which slides, which part of each, and its tissue less pen marks and blur."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import shapely

from qpanalysis.shapes import area_of
from qpanalysis.tiling import find_slide_tissue
from qpbridge import slide_pictures
from qpbridge.errors import InputError, listing
from qpbridge.pipeline.annotations import TISSUE, Annotations
from qpbridge.pipeline.cache import Cache, Shape, Stored
from qpbridge.pipeline.sections import Problem, Section
from qpbridge.pipeline.stages.regions import top_annotations
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import keep_pictures, on_each
from qpbridge.sentences import Fact
from qpbridge.slides import SlideFile


@dataclass(frozen=True)
class _Found:
    tissue: Shape
    ink: Shape
    blurred_px: float
    picture: Stored


def take_whole_slides(state: State) -> State:
    """The H&E slides, each as one region unless it has cores or the study says otherwise."""
    study = state.study
    if study.regions.bands_um or study.cell_table or not study.tissue.detect:
        raise InputError(
            f"{study.method} reads slides, and takes no `bands_um`, [cell_table] or `detect = false`. "
            "Take that out."
        )
    if not (images := [image for image in state.images if not image.is_ihc]):
        raise InputError(f"{study.method} needs H&E slides, and the image table names none. Correct `stain`.")
    for image in images:
        image.pixels()
    if stained := [image.name for image in state.images if image.is_ihc]:
        state = replace(state, images=images, left_out=state.left_out | {"not H&E": stained})
    tables = {state.inventories[image.name].outlines for image in images}
    types = (table.load(["object_type"])["object_type"] for table in tables)
    if not (study.regions.kind or study.tma or any("tmaCore" in found.array for found in types)):
        study = study.model_copy(update={"regions": study.regions.model_copy(update={"kind": "images"})})
    return replace(state, study=study)


def note_several_slides(state: State) -> State:
    blocks = {(s.patient, s.image.block) for s in state.usable if s.patient}
    patients = sorted(str(patient) for patient, _ in blocks)
    several = {one: None for one, other in itertools.pairwise(patients) if one == other}
    if not several or state.region_kind == "cores":
        return state
    return state.noting(
        Fact(
            f"Patients with several images ({len(several)}): {listing(several, 4)}. "
            "All are used, all stay in one fold, and each patient is scored once."
        )
    )


def keep_to_annotations(state: State) -> State:
    """A whole slide is measured inside its annotations, if it has any that are not examples."""
    if state.region_kind != "images" or state.study.regions.include or state.study.tumour.learn:
        return state
    narrowed = []
    for section in state.usable:
        outlines = state.inventories[section.image.name].outlines
        if outlines.rows and len(drawn := top_annotations(outlines.load(), state)):
            window = area_of(section.window & shapely.union_all([*map(area_of, drawn["outline"])]))
            problem = Problem("wholly ignored") if window.is_empty else None
            narrowed.append(replace(section, window=window, problem=problem))
    if 0 < len(narrowed) < len(state.usable):
        state = state.noting(
            f"{len(narrowed)} of {len(state.usable)} slides are measured inside their annotations, and the "
            f"rest whole: {listing(s.image.name for s in narrowed)}. If that goes with the outcome, it can "
            "pass for an effect. To treat all alike, name a class as `include` under [regions]."
        )
    return state.changed(narrowed)


def outline_slides(state: State) -> State:
    settings, annotations = state.study.slides, Annotations(state)
    options = settings.model_dump(include={"palest", "pen", "blur"})

    def task(section: Section) -> partial[_Found]:
        image, window = section.image, section.window
        if drawn := annotations.areas(image.name, window, [TISSUE]):
            window = area_of(window & shapely.union_all(drawn))
        # A core or a small outline is not thrown away for its size.
        least_um2 = min(settings.least_area_mm2 * 1e6, window.area * image.pixel_size_um**2 / 10)
        shown = section.outline.bounds
        own = options | {"least_area_um2": least_um2}
        return partial(_outline, state.runner.cache, image.pixels(), image.pixel_size_um, window, shown, own)

    def use(section: Section, found: _Found) -> Section:
        mm2 = section.image.pixel_size_um**2 / 1e6
        return section.adding(
            {"pen_mm2": found.ink.area * mm2, "blurred_mm2": found.blurred_px * mm2},
            tissue=found.tissue,
            window=found.tissue,
            ink=found.ink,
            problem=Problem("no tissue", picture=found.picture) if found.tissue.is_empty else None,
        )

    state, found = on_each(state, "Outlining tissue", task, use)
    return state.showing(slides={section.region: found[section.key].picture for section in state.usable})


def _outline(
    cache: Cache,
    file: SlideFile,
    pixel_size_um: float,
    window: shapely.Geometry,
    shown: tuple[float, float, float, float],
    options: dict[str, float],
) -> _Found:
    found = find_slide_tissue(file.open(), pixel_size_um, window, **options)  # type: ignore[arg-type]
    shapes = [
        (found.blur, slide_pictures.BLUR),
        (found.pen, slide_pictures.INK),
        (found.tissue, slide_pictures.TISSUE),
    ]
    [picture] = keep_pictures(cache, {"": slide_pictures.marked(file.open(), shown, shapes)}).values()
    return _Found(found.tissue, found.pen, found.blur.area, picture)
