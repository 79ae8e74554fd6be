"""The units of analysis: cores, else top-level annotations, else whole images; and whose they are."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import geopandas as gpd
import pandas as pd
import shapely

from qpbridge.errors import InputError, listing
from qpbridge.objects.classes import has_class
from qpbridge.pipeline.annotations import NEST, USABLE
from qpbridge.pipeline.cache import Table
from qpbridge.pipeline.sections import WHOLE_IMAGE, Problem, Section, by_region
from qpbridge.pipeline.stages.carrying import carry_regions
from qpbridge.pipeline.stages.cores import core_sections
from qpbridge.pipeline.state import RegionKind, State
from qpbridge.study.images import Image
from qpbridge.tables import clean

_MARGIN_UM = 5.0  # about cells whose area is unknown


def find_regions(state: State) -> State:
    @functools.cache  # images with no objects share one table
    def split(table: Table) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
        found = table.load()
        return found[found["object_type"] == "tmaCore"], top_annotations(found, state)

    cores, annotations = (
        {image: split(state.inventories[image.name].outlines)[part] for image in state.images}
        for part in (0, 1)
    )
    state = replace(state, region_kind=state.study.regions.kind or _usual_kind(state, cores, annotations))
    if state.region_kind == "cores":
        state = core_sections(state, cores)
    elif state.region_kind == "annotations":
        sections = [section for i in state.images for section in _from_annotations(i, annotations[i])]
        state = carry_regions(replace(state, sections=sections))
    else:
        state = replace(state, sections=[_whole(image, state) for image in state.images])
    return state.changed(_with_one_patient(state.sections))


def _usual_kind(
    state: State, cores: Mapping[Image, pd.DataFrame], annotations: Mapping[Image, pd.DataFrame]
) -> RegionKind:
    if state.study.tma or any(map(len, cores.values())):
        return "cores"
    return "annotations" if any(map(len, annotations.values())) else "images"


def top_annotations(outlines: gpd.GeoDataFrame, state: State) -> gpd.GeoDataFrame:
    """Without those that were drawn to tell us something else."""
    study = state.study
    examples = [
        *study.cells.learn,
        *(name for taught in (study.tumour, study.lymphocytes) for name in (*taught.learn, *taught.against)),
        *(("Positive", "Negative") if any(m.learn for m in study.markers.values()) else ()),
    ]
    others = [*study.regions.ignore, USABLE, NEST, *filter(None, [study.cells.check]), *examples]
    annotations = outlines[(outlines["object_type"] == "annotation") & (outlines.area > 0)]
    classes = annotations["classification"]
    annotations = annotations[~has_class(classes, others) | has_class(classes, study.regions.include)]
    return annotations[~annotations["parent_id"].isin(annotations["object_id"].array)]


def _from_annotations(image: Image, annotations: gpd.GeoDataFrame) -> Iterator[Section]:
    if annotations.empty:
        yield Section(image, "", patient=image.patient, problem=Problem("no annotation"))
    names = annotations["name"].map(clean, na_action="ignore").astype("str")
    # Serial sections pair by name, so one that is not unique must not pair with anything.
    distinct = names.notna() & ~names.duplicated(keep=False)
    labels = names.where(distinct, (names.fillna("") + " " + annotations["object_id"].str[:8]).str.strip())
    for label, object_id, outline in zip(
        labels, annotations["object_id"], annotations["outline"], strict=True
    ):
        yield Section(image, label, object_id, image.patient).outlined(outline)


def _whole(image: Image, state: State) -> Section:
    section = Section(image, "", WHOLE_IMAGE, image.patient)
    if image.size is None and image.slide is None:
        if (cells := state.inventories[image.name].cells.load(["outline"])).empty:
            return replace(section, problem=Problem("no cells"))
        around = shapely.box(*cells.total_bounds).buffer(_MARGIN_UM / image.pixel_size_um, join_style="mitre")
        return replace(section.outlined(around), area_known=False)
    try:
        width, height = image.size or ((slide := image.pixels().open()).width, slide.height)
    except InputError as error:
        return section.failed("the slide cannot be read", str(error))
    return section.outlined(shapely.box(0, 0, width, height))


def _with_one_patient(sections: list[Section]) -> Iterator[Section]:
    for region, members in by_region(sections).items():
        patients = Counter(section.patient for section in members if section.patient)
        if len(patients) > 1:
            raise InputError(
                f"Region {region} belongs to different patients in different sections: {listing(patients)}. "
                "Correct its Case ID, or the image table."
            )
        yield from (replace(section, patient=next(iter(patients), None)) for section in members)
