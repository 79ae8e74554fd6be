"""Cell classifiers, learned from a few annotations, points or corrected cells."""

from collections.abc import Mapping, Sequence
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpanalysis import segmentation
from qpanalysis.arrays import Shapes
from qpanalysis.errors import AnalysisError
from qpbridge.errors import InputError, listing
from qpbridge.objects.classes import has_class, positivity
from qpbridge.objects.micrometres import in_um, nuclei_of, nuclei_um
from qpbridge.objects.ownership import users_labels
from qpbridge.pipeline.annotations import Annotations
from qpbridge.pipeline.cache import Cache, Table
from qpbridge.pipeline.colours import Scan
from qpbridge.pipeline.state import State
from qpbridge.sentences import Fact

_CYTOPLASM_UM = 3.0
_CALLS = ["Positive", "Negative"]
_MOST_EXAMPLES = 1000  # of one class in one section


def learn_classifiers(state: State, scans: Mapping[str, Scan]) -> State:
    """For each stain that asks for one. A saved model brings its own."""
    annotations, classifiers, accuracies = Annotations(state), {}, {}
    for image in {section.image.stain: section.image for section in state.usable}.values():
        stain, learn = image.stain, state.study.classing(image.stain, ihc=image.is_ihc).learn
        if not learn or state.trained:
            continue
        names, where = learn if isinstance(learn, list) else _CALLS, stain or "these slides"
        features, labels, patients = _examples(state, stain, names, annotations, scans)
        if absent := [name for name in names if name not in set(labels)]:
            raise InputError(
                f"No cell on {where} is labelled {listing(absent)}. In QuPath, draw a few annotations or "
                "points of each class over such cells."
            )
        try:
            classifiers[stain] = segmentation.train_cell_classifier(features, labels).to_dict()
        except AnalysisError as error:
            raise InputError(f"The cell classifier for {where} cannot be learned: {error}.") from error
        try:
            found = accuracies[stain] = segmentation.held_out_accuracy(features, labels, patients)
            how_good = f"balanced accuracy is {found.balanced_accuracy:.0%} in held-out patients"
        except AnalysisError as error:
            how_good = f"its accuracy is unknown: {error}"
        note = f"Cell classes on {where} were learned from {len(labels)} labelled cells; {how_good}."
        state = state.noting(Fact(note) if stain in accuracies else note)
    return state.settling(classifiers=classifiers).showing(cell_accuracy=accuracies)


def cell_descriptors(cells: gpd.GeoDataFrame, scan: Scan | None) -> pd.DataFrame:
    if scan is None:
        raise InputError(
            "A cell classifier needs the slides. Let the study read them, or class the cells in QuPath."
        )
    return segmentation.cell_features(nuclei_um(cells, scan.pixel_size_um), stain_intensities(cells, scan))


def stain_intensities(cells: gpd.GeoDataFrame, scan: Scan) -> pd.DataFrame:
    """Measured the built-in engine's way, whoever found the cells."""
    colours, um = scan.colours, scan.pixel_size_um
    names = segmentation.intensity_names(colours.kind)
    if set(names) <= set(cells) and cells[names[0]].notna().all():
        return pd.DataFrame(cells[names])
    nuclei, outlines = nuclei_of(cells), cells["outline"].to_numpy()
    if (bare := (cells["object_type"] == "detection").to_numpy()).any():
        outlines = np.where(bare, segmentation.grow_cells(nuclei, _CYTOPLASM_UM / um), outlines)
    return segmentation.measure_stains(scan.file.open(), nuclei, outlines, colours.stains, colours.kind, um)


def _examples(
    state: State, stain: str, names: Sequence[str], annotations: Annotations, scans: Mapping[str, Scan]
) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """The labelled cells' descriptors, labels and patients."""
    tasks = {}
    for s in state.teachers:
        if s.cells and s.image.stain == stain:
            marks = annotations.near(s.image.name, s.reach, names)
            if len(marks) or not s.cells.ours:
                drawn = [*marks["outline"]], marks["classification"].tolist()
                tasks[s.key, state.whose(s)] = partial(
                    _labelled, state.runner.cache, s.cells.table, scans.get(s.image.name), *drawn, names
                )
    found = state.runner.run_or_stop("Reading labels", tasks)
    tables = [table.load().assign(patient=patient) for (_, patient), table in found.items() if table]
    examples = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["label", "patient"])
    return examples.drop(columns=["label", "patient"]), examples["label"], examples["patient"]


def _labelled(
    cache: Cache,
    table: Table,
    scan: Scan | None,
    marks: Sequence[shapely.Geometry],
    classes: Sequence[str],
    names: Sequence[str],
) -> Table | None:
    cells, um = table.load(), scan.pixel_size_um if scan else 1.0
    shapes: Shapes = in_um(np.array(marks, object), um)
    drawn = pd.Series(segmentation.label_cells(nuclei_um(cells, um), shapes, classes), dtype="str")
    given, labels = users_labels(cells).fillna(drawn), pd.Series(None, cells.index, "str")
    for name in sorted(names, key=lambda name: name.count(":")):
        labels[has_class(given, [name])] = name
    if names == _CALLS:
        labels = positivity(given).map({True: "Positive", False: "Negative"}).astype("str")
    if labels.isna().all():
        return None
    examples = cell_descriptors(cells, scan).assign(label=labels).dropna(subset="label")
    return cache.put(examples.sample(frac=1, random_state=0).groupby("label").head(_MOST_EXAMPLES))
