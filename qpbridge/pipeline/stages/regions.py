"""The units of analysis: cores, else top-level annotations, else whole images; and whose they are."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import geopandas as gpd
import pandas as pd
import shapely

from qpanalysis.shapes import area_of
from qpbridge.errors import InputError, listing
from qpbridge.objects.classes import has_class
from qpbridge.objects.ownership import claim
from qpbridge.pipeline.engines import engine_of
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.state import WHOLE_IMAGE, Problem, RegionKind, Section, State, by_region
from qpbridge.study.cores import identify_cores
from qpbridge.study.images import Image
from qpbridge.study.maps import TmaMap
from qpbridge.tables import clean


def find_regions(state: State) -> State:
    outlines = {image: state.inventories[image.name].outlines.load() for image in state.images}
    cores = {image: found[found["object_type"] == "tmaCore"] for image, found in outlines.items()}
    annotations = {image: _top_annotations(found, state) for image, found in outlines.items()}
    state = replace(state, region_kind=state.study.regions.kind or _usual_kind(state, cores, annotations))
    if state.region_kind == "cores":
        state = _from_cores(state, cores)
    elif state.region_kind == "annotations":
        state = replace(
            state, sections=[s for i in state.images for s in _from_annotations(i, annotations[i])]
        )
    else:
        state = replace(state, sections=[_whole(image) for image in state.images])
    return state.changed(_with_one_patient(state.sections))


def _usual_kind(
    state: State, cores: Mapping[Image, pd.DataFrame], annotations: Mapping[Image, pd.DataFrame]
) -> RegionKind:
    if state.study.tma or any(map(len, cores.values())):
        return "cores"
    return "annotations" if any(map(len, annotations.values())) else "images"


def _top_annotations(outlines: gpd.GeoDataFrame, state: State) -> gpd.GeoDataFrame:
    annotations = outlines[(outlines["object_type"] == "annotation") & (outlines.area > 0)]
    annotations = annotations[~has_class(annotations["classification"], state.study.regions.ignore)]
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
        yield _outlined(Section(image, label, object_id, image.patient), outline)


def _whole(image: Image) -> Section:
    if image.size is None and image.slide is None:
        raise InputError(
            f"{image.name} has no core or annotation, and no slide to give its size, so its area is unknown. "
            "Export it with the annotation in which the cells were detected."
        )
    section = Section(image, "", WHOLE_IMAGE, image.patient)
    try:
        width, height = image.size or ((slide := image.pixels().open()).width, slide.height)
    except InputError as error:
        return replace(section, problem=Problem("the slide cannot be read", str(error), failed=True))
    return _outlined(section, shapely.box(0, 0, width, height))


def _outlined(section: Section, outline: shapely.Geometry) -> Section:
    outline = area_of(outline)
    window = (
        area_of(outline.intersection(shapely.box(0, 0, *section.image.size)))
        if section.image.size
        else outline
    )
    problem = Problem("outside the image") if window.is_empty else section.problem
    return replace(section, outline=outline, window=window, problem=problem)


def _from_cores(state: State, users_cores: Mapping[Image, gpd.GeoDataFrame]) -> State:
    found = engine_of(state).find_cores([image for image, cores in users_cores.items() if cores.empty])
    sections, grids, mismatched = {}, {}, {}
    for image in state.images:
        tma_map, ours = state.maps.get(image.block), found.get(image.name)
        if isinstance(ours, Failure):
            sections[image] = _unmatched(
                image, tma_map, Problem("no cores were found", ours.message, failed=True)
            )
            continue
        cores = users_cores[image] if ours is None else ours.load()
        try:
            identities = identify_cores(cores, tma_map, image.mounted, named=ours is None)
        except InputError as error:
            mismatched[image] = f"{image.name}: {error}."
            continue
        if ours is not None:
            cores = grids[image.name] = claim(
                cores.assign(name=identities["label"], core=identities["label"]), image.name
            )
        sections[image] = [
            _core(image, core, identities.loc[row]) for row, core in cores.loc[identities.index].iterrows()
        ]
        absent = _unmatched(image, tma_map, Problem("in the map but not on the slide")) if tma_map else []
        sections[image] += [section for section in absent if section.label not in set(identities["label"])]
    mismatched |= _odd_grids({image: sections[image] for image in sections if image.name in grids}, state)

    sound_blocks = {image.block for image in sections if image not in mismatched}
    if stopping := [message for image, message in mismatched.items() if image.block not in sound_blocks]:
        raise InputError("\n".join(stopping))
    for image, message in mismatched.items():
        problem = Problem("the cores do not fit the block", message, failed=True)
        sections[image] = _unmatched(image, state.maps.get(image.block), problem)
        grids.pop(image.name, None)
    return replace(
        state, grids=grids, sections=[section for image in state.images for section in sections[image]]
    )


def _core(image: Image, core: pd.Series, identity: pd.Series) -> Section:
    patient = image.patient if pd.isna(identity["patient"]) else identity["patient"]
    place = None if pd.isna(identity["row"]) else (int(identity["row"]), int(identity["column"]))
    problem = Problem("missing core") if core["missing"] else None
    return _outlined(
        Section(image, identity["label"], core["object_id"], patient, place, problem=problem), core["outline"]
    )


def _unmatched(image: Image, tma_map: TmaMap | None, problem: Problem) -> list[Section]:
    """Sections that stand for cores we do not have, so that their patients are accounted for."""
    if tma_map is None:
        return [Section(image, "", patient=image.patient, problem=problem)]
    return [
        Section(
            image,
            p.label,
            None,
            p.patient,
            None if pd.isna(p.row) else (int(p.row), int(p.column)),
            problem=problem,
        )
        for p in tma_map.places.dropna(subset="patient").itertuples()
    ]


def _odd_grids(dearrayed: Mapping[Image, list[Section]], state: State) -> dict[Image, str]:
    """With no map, only grids of one size can be trusted to name the same cores."""
    labels = {image: {section.label for section in sections} for image, sections in dearrayed.items()}
    first = {image.block: image for image in reversed(labels)}
    return {
        image: f"{image.name}: its grid is not the size of that in {first[image.block].name}. Give a map."
        for image in labels
        if image.block not in state.maps and labels[image] != labels[first[image.block]]
    }


def _with_one_patient(sections: list[Section]) -> Iterator[Section]:
    for region, members in by_region(sections).items():
        patients = Counter(section.patient for section in members if section.patient)
        if len(patients) > 1:
            raise InputError(
                f"Region {region} belongs to different patients in different sections: {listing(patients)}. "
                "Correct its Case ID, or the image table."
            )
        yield from (replace(section, patient=next(iter(patients), None)) for section in members)
