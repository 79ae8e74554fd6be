import numpy as np
import pytest

from qpanalysis import risk
from qpanalysis.errors import AnalysisError
from qpanalysis.risk import Reference

SCORES = np.array([0, 0.15, 0.15, 0.45, 0.45, 0.45, 0.45, 1])
REFERENCE = Reference((5, 2), median=0.1, mean=0.2, sd=0.4, centres=(0.45, 0.15))


@pytest.mark.parametrize("scores", [SCORES, 0.3 + SCORES / 5])
def test_the_test_vector_wherever_its_range_lies(scores):
    assert risk.histogram(scores).tolist() == [0.25, 0.5, 0, 0, 1, 0, 0, 0, 0, 0.25]
    assert risk.raw_score(risk.histogram(scores)) == 0.5


def test_bins_are_numpys():
    scores = np.random.default_rng(0).beta(2, 5, 500)
    counts, edges = np.histogram(scores, 10)
    assert risk.histogram(scores) == pytest.approx(counts / counts.max())
    assert risk.bin_centres(scores) == pytest.approx((edges[1:] + edges[:-1]) / 2)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_score_on_an_edge_starts_the_upper_bin(kind):
    assert risk.bin_numbers((np.arange(11) / 10).astype(kind)).tolist() == [*range(1, 11), 10]


@pytest.mark.parametrize("scores", [[], [0.3], [0.3, 0.3], [0.1, 0.2, np.nan]])
def test_scores_with_no_range_give_nothing(scores):
    assert np.isnan(risk.raw_score(risk.histogram(np.array(scores))))
    assert np.isnan(risk.bin_centres(np.array(scores))).all()


@pytest.mark.parametrize(
    ("centre", "rule", "threshold"),
    [  # the new cohort's median is 0.3, and its mean 0.4
        ("reference", "median", 0.1),
        ("cohort", "median", 0.3),
        ("reference", "mean_plus_sd", 0.2 + 1.05 * 0.4),
        ("cohort", "mean_plus_sd", 0.4 + 1.05 * 0.4),
        ("reference", "literal", 0.1 + 0.2 + 1.05 * 0.4),
        ("cohort", "literal", 0.3 + 0.2 + 1.05 * 0.4 + (0.2 - 0.4)),
    ],
)
def test_the_threshold_rules(centre, rule, threshold):
    raw = np.array([0, 0.3, 0.9, np.nan])
    assert risk.above_threshold(raw, REFERENCE, centre, rule) == pytest.approx(raw - threshold, nan_ok=True)


def test_one_patient_needs_the_reference():
    assert risk.above_threshold(np.array([0.1]), REFERENCE) == 0
    with pytest.raises(AnalysisError, match="no cohort"):
        risk.above_threshold(np.array([0.1]), REFERENCE, "cohort")


def test_the_planted_bins_are_chosen():
    generator, positive = np.random.default_rng(0), np.arange(200) < 80
    histograms = generator.random((200, 10)) / 2
    histograms[positive, 7] += 0.3
    histograms[~positive, 2] += 0.3
    histograms[0] = np.nan
    assert risk.choose_bins(histograms, positive) == (8, 3)
    assert risk.choose_bins(histograms, positive | True) == risk.PAPERS_BINS


def test_the_reference_and_drift_leave_out_patients_with_no_score():
    patients = [SCORES, SCORES[:-3] / 0.45, *[np.full(4, 0.9)] * 3]
    histograms, centres = (np.array([*map(f, patients)]) for f in (risk.histogram, risk.bin_centres))
    reference = Reference.of(histograms, centres, (5, 2))
    assert (reference.median, reference.sd, *reference.centres) == pytest.approx(
        (0.25, 0.125**0.5, 0.45, 0.15)
    )
    assert not risk.drift(centres, reference)["drifted"].any()
    assert risk.drift(centres / 2, reference)["drifted"].tolist() == [True, False]
    with pytest.raises(AnalysisError, match="one score"):
        Reference.of(histograms[1:], centres[1:], (5, 2))


@pytest.mark.parametrize("bins", [(0, 2), (5, 11), (3, 3)])
def test_impossible_bins_are_refused(bins):
    with pytest.raises(AnalysisError, match="from 1 to 10"):
        risk.raw_score(np.ones(10), bins)
