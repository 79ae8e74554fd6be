"""Each cell's class: the user's where the stain has any, else by a classifier or by its DAB."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpanalysis import segmentation
from qpanalysis.segmentation import CellClassifier, Compartment
from qpbridge.detection import dab_classes
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.objects.classes import ihc_scores, positivity
from qpbridge.objects.micrometres import nuclei_um
from qpbridge.objects.ownership import claim, users_labels
from qpbridge.pipeline.cache import Cache, Known, Table
from qpbridge.pipeline.colours import Scan, scans
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Cells, Section
from qpbridge.pipeline.stages.learning import cell_descriptors, learn_classifiers, stain_intensities
from qpbridge.pipeline.state import State
from qpbridge.study.images import Image


@dataclass(frozen=True)
class _Rule:
    """With neither a classifier nor thresholds, the cells keep the classes that they have."""

    is_ihc: bool
    classifier: Known[CellClassifier] | None = None
    thresholds: Sequence[float] = ()
    compartment: Compartment = "nucleus"
    by_shape_without_pixels: bool = False


@dataclass(frozen=True)
class _Classed:
    cells: Cells
    given: Table | None  # the classes that we gave to cells that are not ours
    by_shape: bool


def check_markers(state: State) -> State:
    markers = sorted({image.stain for image in state.images if image.is_ihc})
    for name in state.study.markers.keys() - markers if state.trained is None else ():
        raise InputError(
            f"[markers] names '{name}', which is the stain of no image. {suggestion(name, markers)}"
        )
    return state


def classify_cells(state: State) -> State:
    sections = [section for section in state.usable if section.cells]
    pictured = (
        s.image for s in sections if s.image.slide and (state.reads_slides or (s.cells and s.cells.ours))
    )
    read = {name: scan for name, scan in scans(state.runner, pictured).items() if isinstance(scan, Scan)}
    if doubts := [f"{name} ({'; '.join(s.colours.notes)})" for name, s in read.items() if s.colours.notes]:
        state = state.noting(f"A standard stain vector stands in for the estimate on {listing(doubts, 4)}.")
    state = learn_classifiers(state, read)
    rules = {
        image.stain: _rule(image, state) for image in {s.image.stain: s.image for s in sections}.values()
    }
    tasks = {
        s.key: partial(
            _classify,
            state.runner.cache,
            s.cells,
            rule,
            read.get(s.image.name),
            s.image.pixel_size_um,
            s.window,
            s.key,
        )
        for s in sections
        if s.cells and ((rule := rules[s.image.stain]).classifier or rule.thresholds or s.cells.ours)
    }
    found = state.runner.run("Classifying cells", tasks)
    for stain in rules:  # what is refused for all of a stain is a mistake in the study
        own = [found[s.key] for s in sections if s.image.stain == stain and s.key in found]
        if own and all(isinstance(one, Failure) and not one.crashed for one in own):
            raise InputError(cast(Failure, own[0]).message)
    by_default = {stain: rule.classifier for stain, rule in rules.items() if rule.by_shape_without_pixels}
    if by_default:
        by_shape = any(isinstance(one, _Classed) and one.by_shape for one in found.values())
        how = "rule of nuclear shape" if by_shape else "classifier"
        state = state.noting(
            f"Cell types on H&E come from qpbridge's default {how}. Review them in QuPath, or teach it your "
            "own with `learn` under [cells]."
        )
    used = {stain: rule.classifier.value.to_dict() for stain, rule in rules.items() if rule.classifier}
    return state.settling(classifiers=used).changed(_classed(s, found.get(s.key)) for s in sections)


def _rule(image: Image, state: State) -> _Rule:
    stain, marker = image.stain, state.study.marker(image.stain)
    settings = state.study.classing(stain, ihc=image.is_ihc)
    cells = [s.cells for s in state.usable if s.cells and s.image.stain == stain]
    users = pd.Series(
        [name for one in cells if one.detected_by_user for name in one.classes if name], dtype="str"
    )
    classed = (positivity(users) if image.is_ihc else users).notna().any()
    stored = (state.trained or state.settled).classifiers.get(stain)
    if settings.learn and stored:
        return _Rule(image.is_ihc, _known(stored))
    if settings.classifier and not classed and any(one.detected_by_user for one in cells):
        raise InputError(
            f"The cells of {image.name} are your own and have no class, and a run applies "
            f"'{settings.classifier}' only to cells that it detects. "
            "Run the script apply_classifier in QuPath."
        )
    # Nothing says that the user's cells on an unnamed stain are H&E.
    if settings.classifier or classed or not (stain or any(one.ours for one in cells)):
        return _Rule(image.is_ihc)
    if image.is_ihc:
        return _Rule(True, None, marker.threshold, marker.compartment)
    return _Rule(
        False, _known(stored or segmentation.he_classifier().to_dict()), by_shape_without_pixels=True
    )


def _known(classifier: dict[str, Any]) -> Known[CellClassifier]:
    return Known(CellClassifier.from_dict(classifier), classifier)


def _classed(section: Section, found: _Classed | Failure | None) -> Section:
    if isinstance(found, Failure):
        return replace(section, cells=None).failed("cells could not be classed", found.message)
    if found:
        section = replace(section, cells=found.cells, cell_values=(found.given,) if found.given else ())
    if section.image.is_ihc and section.cells:
        section = replace(section, values={**section.values, **ihc_scores(section.cells.classes)})
    return section


def _classify(
    cache: Cache,
    cells: Cells,
    rule: _Rule,
    scan: Scan | None,
    pixel_size_um: float,
    window: shapely.Geometry,
    key: tuple[str, str],
) -> _Classed:
    table, found, by_shape = cells.table.load(), None, rule.by_shape_without_pixels and scan is None
    if by_shape:
        nuclei = nuclei_um(table, pixel_size_um)
        found = np.where(shapely.is_geometry(nuclei), segmentation.classify_by_shape(nuclei), np.array(None))
    elif rule.classifier:
        found = rule.classifier.value.predict(cell_descriptors(table, scan))
    elif rule.thresholds:
        name = segmentation.dab_column(rule.compartment)
        table[name] = _dab(table, rule.compartment, scan)
        found = dab_classes(table[name], rule.thresholds)
    given = None
    if found is not None:
        labels = table["classification"] if by_shape else users_labels(table)
        table["classification"] = _combined(labels, pd.Series(found, table.index, "str"), is_ihc=rule.is_ihc)
        if not cells.ours:
            given = cache.put(table.loc[labels.isna(), ["object_id", "classification"]])
    if cells.ours:
        table = claim(table.assign(parent_id=None), repr(key))
    stored = Cells.stored(cache, table, window, by_user=cells.detected_by_user, ours=cells.ours)
    return _Classed(stored, given, by_shape)


def _combined(labels: pd.Series, found: pd.Series, *, is_ihc: bool) -> pd.Series:
    """The user's class wins. On IHC, one that is only a cell type gains our call, as in `Tumor: Positive`."""
    if is_ihc:
        labels = labels.mask(positivity(labels).isna() & found.notna(), labels + ": " + found)
    return labels.fillna(found)


def _dab(cells: gpd.GeoDataFrame, compartment: Compartment, scan: Scan | None) -> pd.Series:
    """As QuPath's watershed or StarDist measured it, else from the slide."""
    ours = segmentation.dab_column(compartment)
    names = [
        ours,
        f"DAB: {compartment.capitalize()}: Mean",
        *(["DAB: Mean"] if compartment == "nucleus" else []),
    ]
    if name := next((name for name in names if name in cells), None):
        return cells[name]
    if scan is None:
        raise InputError(
            f"The cells of an IHC image are not classed as positive or negative, and lack '{ours}'. "
            "Class them in QuPath, or correct the image's stain."
        )
    return stain_intensities(cells, scan)[ours]
