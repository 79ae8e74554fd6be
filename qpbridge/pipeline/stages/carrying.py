"""Annotations that were drawn on the reference stain, carried to its serial sections."""

from dataclasses import replace
from functools import partial

import geopandas as gpd
import shapely

from qpanalysis.registration import TissueSection
from qpanalysis.shapes import area_of
from qpbridge.objects.ownership import claim
from qpbridge.objects.table import object_table
from qpbridge.pipeline.annotations import TISSUE, USABLE, Annotations
from qpbridge.pipeline.cache import Cache, Table
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Alignment, Problem, Section, by_image, by_region
from qpbridge.pipeline.stages.registration import align
from qpbridge.pipeline.state import State
from qpbridge.slides import SlideFile
from qpbridge.study.images import Image
from qpbridge.study.settings import RegistrationSettings

_OVERLAY_PX = 512


def carry_regions(state: State) -> State:
    """Where regions are annotations, a slide with none takes those of its block's reference."""
    drawn = by_image(state.usable)
    references = {
        image.block: image for image in drawn if image.stain == state.reference_stain and image.slide
    }
    tasks = {
        image: partial(
            _register_slides, state.runner.cache, _slide(fixed), _slide(image), state.study.registration
        )
        for image in state.images
        if state.reads_slides
        and image not in drawn
        and image.slide
        and (fixed := references.get(image.block))
    }
    sections = dict(by_image(state.sections))
    for image, found in state.runner.run("Registering slides", tasks).items():
        alignment = Alignment(False, found.message) if isinstance(found, Failure) else found
        sections[image] = [_carried_region(s, image, alignment) for s in drawn[references[image.block]]]
    return replace(state, sections=[section for members in sections.values() for section in members])


def carry_annotations(state: State) -> State:
    """For display: what was drawn in each region's first section, on the others."""
    annotations, changed = Annotations(state), []
    for first, *others in by_region(state.usable, state.reference_stain).values():
        if len(drawn := annotations.near(first.image.name, first.outline)):
            drawn = drawn[(drawn.area > 0) & ~drawn["classification"].isin([TISSUE, USABLE])]
        for section in others if len(drawn) else ():
            if alignment := section.lies_on(first):
                # A region that has annotations of its own needs no copy of its outline.
                others_only = drawn[(drawn["object_id"] != first.object_id) | (section.object_id is None)]
                table = _moved(state.runner.cache, others_only, first, section, alignment)
                changed.append(replace(section, drawings=(*section.drawings, table)))
    return state.changed(changed)


def _moved(
    cache: Cache, drawn: gpd.GeoDataFrame, first: Section, section: Section, alignment: Alignment
) -> Table:
    transform = alignment.transform
    parts = [
        area_of(transform.shapes_to_moving(area_of(area_of(o) & first.outline))) for o in drawn["outline"]
    ]
    names = (drawn["name"].fillna("") + f" (from {first.image.stain or first.image.name})").str.strip()
    table = object_table(
        {
            "object_type": "annotation",
            "outline": parts,
            "name": names,
            "classification": drawn["classification"],
        }
    )
    table = table[~shapely.is_empty(table["outline"].to_numpy())].reset_index(drop=True)
    return cache.put(claim(table, f"carried to {section.key}", display=True))


def _slide(image: Image) -> tuple[SlideFile, float]:
    return image.pixels(), image.pixel_size_um


def _register_slides(
    cache: Cache,
    first: tuple[SlideFile, float],
    second: tuple[SlideFile, float],
    settings: RegistrationSettings,
) -> Alignment:
    fixed, moving = (TissueSection.of_image(file.open(), um) for file, um in (first, second))
    return align(cache, fixed, moving, settings, _OVERLAY_PX)


def _carried_region(source: Section, image: Image, alignment: Alignment) -> Section:
    section = Section(image, source.label, patient=image.patient)
    if alignment.passed:
        return section.outlined(alignment.transform.shapes_to_moving(source.outline))
    detail = f"The slide did not register to {source.image.name}: {alignment.reason}."
    return replace(section, problem=Problem("no annotation", detail, picture=alignment.overlay))
