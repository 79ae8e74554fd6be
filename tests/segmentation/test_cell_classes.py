import json

import numpy as np
import pandas as pd
import pytest
import shapely
from pictures import HE, section
from scipy import stats
from scipy.spatial import KDTree
from sklearn.metrics import balanced_accuracy_score

from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation import (
    CellClassifier,
    MarkedField,
    cell_features,
    check_segmentation,
    find_nuclei,
    he_classifier,
    held_out_accuracy,
    label_cells,
    match_marks,
    train_cell_classifier,
)
from qpanalysis.shapes import centres


def simulated_cells(seed):
    cut, picture, truth = section(seed=seed)
    nuclei = find_nuclei(picture, picture.outline, HE, "he", 0.5)
    classes = np.array(cut.classes, object)[KDTree(truth).query(centres(nuclei.nucleus))[1]]
    return shapely.transform(nuclei.nucleus, lambda xy: xy / 2), nuclei.intensities, classes


def discs(*xs):
    return shapely.buffer(shapely.points(np.array(xs, float), 0), 3)


def test_the_shipped_classifier_types_simulated_cells():
    def classify_he(*cells):
        return he_classifier().predict(cell_features(*cells))

    nuclei, intensities, classes = simulated_cells(1)
    assert balanced_accuracy_score(classes, classify_he(nuclei, intensities)) > 0.85
    assert len(classify_he(nuclei[:0], intensities[:0])) == 0
    assert classify_he(np.array([nuclei[0], None]), intensities[:2]).tolist()[1] is None


@pytest.mark.parametrize("wanted", [["Tumor", "Immune", "Stroma"], ["Tumor", "Immune"]])
def test_five_cells_a_class_type_another_core_after_a_trip_through_json(wanted):
    *cells, classes = simulated_cells(1)
    labels = np.full(len(classes), None)
    for name in wanted:
        labels[np.random.default_rng(0).choice(np.flatnonzero(classes == name), 5, replace=False)] = name
    stored = json.dumps(train_cell_classifier(cell_features(*cells), labels).to_dict())
    *cells, classes = simulated_cells(2)
    predicted = CellClassifier.from_dict(json.loads(stored)).predict(cell_features(*cells))
    assert np.mean((predicted == classes)[np.isin(classes, wanted)]) > 0.85


def test_accuracy_gains_nothing_from_recognising_patients():
    generator = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 10)
    features = pd.DataFrame(generator.normal(size=(40, 60))[patients]).add_prefix("f")
    labels = np.where(patients % 2, "a", "b")
    assert np.mean(train_cell_classifier(features, labels).predict(features) == labels) > 0.95
    held_out = held_out_accuracy(features, labels, patients)
    assert held_out.balanced_accuracy < 0.7
    assert held_out.confusion.sum(axis=1).tolist() == [200, 200]


def test_too_few_labels_and_unreadable_classifiers_are_explained():
    features = pd.DataFrame({"f": np.arange(6.0)})
    with pytest.raises(AnalysisError, match="two or more classes"):
        train_cell_classifier(features, ["a"] * 5 + [None])
    with pytest.raises(AnalysisError, match="two patients"):
        held_out_accuracy(features, list("aaabbb"), ["p"] * 6)
    classifier = train_cell_classifier(features, list("aaabbb"))
    with pytest.raises(AnalysisError, match="needs 'f'"):
        classifier.predict(features.add_prefix("other"))
    for change in ({"format": 2}, {"weights": [1]}, {"means": [None]}):
        with pytest.raises(AnalysisError, match="train it again"):
            CellClassifier.from_dict(classifier.to_dict() | change)


def test_points_overrule_small_areas_which_overrule_large_ones():
    marks = np.array([shapely.box(-5, -5, 25, 5), shapely.MultiPoint([(21, 0)]), shapely.box(5, -5, 25, 5)])
    labels = label_cells(discs(0, 10, 20, 40), marks, ["large", "point", "small"])
    assert labels.tolist() == ["large", "small", "point", None]


def test_marks_pair_one_to_one_and_as_many_as_can_be():
    assert match_marks(shapely.points([3.4, 0, 0.1, 50], 0), discs(0, 7)).tolist() == [1, 0, -1, -1]
    assert match_marks(discs(1, 13), discs(0, 10)).tolist() == [0, -1]
    assert match_marks(discs(1), discs()).tolist() == [-1]


def test_the_segmentation_check_by_hand():
    outline = shapely.box(-5, -5, 45, 5)
    fields = {
        "a": MarkedField(
            outline, np.array([shapely.MultiPoint([(0, 0), (10, 0), (20, 0)])]), discs(0, 10, 90)
        ),
        "b": MarkedField(outline, shapely.points([0, 10, 20, 44], 0), discs(0, 10, 20, 30, 46)),
        "c": MarkedField(outline, discs(), discs()),
    }
    check = check_segmentation(fields)
    assert check.fields.iloc[:, :3].to_numpy().tolist() == [[3, 2, 2], [4, 5, 4], [0, 0, 0]]
    assert (check.precision, check.recall, check.f1) == pytest.approx([6 / 7] * 3)
    assert check.pearson == pytest.approx(stats.pearsonr([3, 4, 0], [2, 5, 0]).statistic)
    assert np.isnan(check.fields.loc["c", "recall"])
    assert np.isnan(check_segmentation({"a": fields["a"]}).pearson)
