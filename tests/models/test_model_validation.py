from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from qpanalysis.errors import AnalysisError
from qpanalysis.models import (
    Cohort,
    Plan,
    auc_interval,
    calibration_curve,
    count_fits,
    cross_validate,
    fit_model,
    held_out_decisions,
    mean_roc,
    overall_auc,
    overall_interval,
    permuted_aucs,
    simulate_cohort,
    summarise,
    training,
    validate_external,
)
from qpanalysis.models.splits import outer_folds, shuffled
from qpanalysis.statistics import delong

QUICK = Plan(repeats=1)
SCHEMES = ["folds", "leave_one_out", "sites", "fixed"]


def small(seed=0, effect=1.0):
    cohort = simulate_cohort(seed, patients=36, rows=80, features=20, effect=effect)
    return replace(cohort, site=cohort.patient % 4, role=cohort.patient % 3)


def with_specimens(seed):
    cohort = simulate_cohort(seed, patients=20, rows=90, features=8)
    generator = np.random.default_rng(seed)
    specimen = np.unique(cohort.patient * 3 + generator.integers(3, size=90), return_inverse=True)[1]
    positive = (generator.random(90) < 0.3)[specimen]
    return replace(
        cohort, positive=positive, specimen=specimen, batch=generator.integers(2, size=90)[specimen]
    )


def test_selecting_before_splitting_would_leak():
    honest, leaky = [], []
    for seed in range(6):
        cohort = simulate_cohort(seed)
        chosen = replace(cohort, values=cohort.values[:, fit_model(cohort, QUICK).columns])
        honest.append(overall_auc(held_out_decisions(cohort, QUICK)))
        leaky.append(overall_auc(held_out_decisions(chosen, QUICK)))
    assert abs(np.mean(honest) - 0.5) < 0.1
    assert np.mean(leaky) > 0.85


def test_a_planted_effect_is_found():
    cohort = simulate_cohort(0, features=300, effect=1.5)
    metrics = summarise(cross_validate(cohort, QUICK)[0], permuted_aucs(cohort, QUICK, range(19)))
    assert metrics["auc_ci"][0] > 0.6
    assert metrics["permutation_p"] == 0.05
    assert set(range(5)) <= set(fit_model(cohort, QUICK).columns)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_patient_is_on_both_sides(scheme):
    cohort = replace(small(), site=np.arange(80) // 9)  # some patients span two sites
    folds = outer_folds(cohort, Plan(scheme=scheme))
    for fold in folds:
        assert not set(cohort.patient[fold.train]) & set(cohort.patient[fold.test])
        assert scheme != "sites" or not set(cohort.site[fold.train]) & set(cohort.site[fold.test])
    tested = sum(fold.test for fold in folds if fold.repeat == 0)
    assert (tested == (cohort.role == 2 if scheme == "fixed" else 1)).all()


@pytest.mark.parametrize("scheme", ["sites", "fixed"])
def test_held_out_rows_teach_nothing(scheme):
    cohort = small()
    plan = Plan(scheme=scheme, feature_count=(2, 6), classifier=("svm_rbf", "pnn"), folds=4)
    test = outer_folds(cohort, plan)[0].test
    others = test & (cohort.patient != cohort.patient[test][0])
    changed = replace(
        cohort, values=np.where(others[:, None], 1e3, cohort.values), positive=cohort.positive ^ others
    )
    before, after = (
        cross_validate(c, plan)[0].query("fold == 0 and group == group.min()") for c in (cohort, changed)
    )
    pd.testing.assert_frame_equal(before, after)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_permutations_run_the_same_validation(scheme):
    cohort, plan = small(), Plan(scheme=scheme, repeats=1, folds=4)
    scores = cross_validate(shuffled(cohort, plan, 1), plan)[0]
    both = permuted_aucs(cohort, plan, [0, 1])
    assert both[1] == permuted_aucs(cohort, plan, [1])[0] == summarise(scores)["auc"] != both[0]
    assert np.trapezoid(*mean_roc(scores)[::-1]) == pytest.approx(both[1], abs=2e-3)


def test_metrics_can_be_recomputed_from_the_scores():
    scores = cross_validate(small(), Plan(repeats=2))[0]
    patients = scores.groupby(["repeat", "fold", "unit"])[["positive", "decision", "probability"]].mean()
    aucs = [
        roc_auc_score(fold["positive"], fold["decision"]) for _, fold in patients.groupby(["repeat", "fold"])
    ]
    metrics = summarise(scores)
    assert metrics["auc"] == pytest.approx(np.mean(aucs))
    assert metrics["accuracy"] == pytest.approx(
        (patients["probability"].round() == patients["positive"]).mean()
    )
    assert metrics["majority_accuracy"] == pytest.approx(22 / 36)
    assert metrics["brier"] < metrics["prevalence_brier"]
    assert calibration_curve(scores, 4)["observed"].mean() == pytest.approx(22 / 36)


@pytest.mark.parametrize("seed", range(10))
def test_specimens_are_scored_but_patients_are_split_and_shuffled(seed):
    cohort = with_specimens(seed)
    for fold in outer_folds(cohort, QUICK):
        assert not set(cohort.patient[fold.train]) & set(cohort.patient[fold.test])
        assert len(set(cohort.positive[fold.test])) == 2

    def histories(c):
        rows = pd.DataFrame(
            {"patient": c.patient, "specimen": c.specimen, "batch": c.batch, "positive": c.positive}
        )
        rows = rows.drop_duplicates().groupby("patient")
        return sorted(sorted(zip(each["batch"], each["positive"], strict=True)) for _, each in rows)

    assert histories(shuffled(cohort, QUICK, 0)) == histories(cohort)


def test_specimens_do_not_narrow_the_interval():
    cohort = with_specimens(0)
    metrics = summarise(cross_validate(cohort, QUICK)[0])
    patients = [len(set(cohort.patient[cohort.positive == outcome])) for outcome in (True, False)]
    assert metrics["scored"] == len(set(cohort.specimen))
    assert metrics["auc_ci"] == list(auc_interval(metrics["auc"], *patients, 2**0.5))


def test_the_interval_covers_chance_when_nothing_is_there():
    cohorts = (simulate_cohort(seed, patients=30, rows=60, features=30, shared=0.8) for seed in range(60))
    intervals = np.array([overall_interval(held_out_decisions(cohort, QUICK)) for cohort in cohorts])
    assert np.mean((intervals[:, 0] <= 0.5) & (intervals[:, 1] >= 0.5)) >= 0.9


def test_noisier_schemes_get_wider_intervals():
    plans = Plan(repeats=5), QUICK, Plan(scheme="leave_one_out")
    lows = [overall_interval(held_out_decisions(small(effect=6), plan))[0] for plan in plans]
    assert 1 > lows[0] > lows[1] > lows[2] > 0.5


def test_a_test_set_and_an_external_cohort_get_delongs_interval():
    cohort, plan = small(effect=0.6), Plan(scheme="fixed")
    test = cohort.rows(cohort.role == 2)
    model = fit_model(cohort, plan)
    patients = (
        pd.DataFrame({"decision": model.decide(test.values), "positive": test.positive})
        .groupby(test.patient)
        .mean()
    )
    metrics = summarise(validate_external(model, test))
    assert metrics == summarise(cross_validate(cohort, plan)[0])
    assert metrics["auc_ci"] == pytest.approx(delong(patients["decision"], patients["positive"]).ci)


def test_a_perfect_test_set_still_has_an_interval():
    metrics = summarise(cross_validate(small(effect=6), Plan(scheme="fixed"))[0])
    assert metrics["auc"] == 1
    assert metrics["auc_ci"][0] < 0.8
    assert metrics["calibration_slope"] is None


def test_inner_folds_choose_the_classifier_that_can_work():
    values = np.random.default_rng(0).normal(size=(90, 2))
    cohort = Cohort(values, values.prod(axis=1) > 0, np.arange(90))
    choices = cross_validate(cohort, Plan(repeats=1, folds=3, classifier=("svm_linear", "svm_rbf")))[1]
    assert choices["candidate"].str.startswith("svm_rbf").all()


@pytest.mark.parametrize("plan", [QUICK, Plan(repeats=1, folds=3, feature_count=(2, 4))])
def test_the_stated_cost_is_the_real_one(plan, monkeypatch):
    fits, real = [], training.Examples
    monkeypatch.setattr(training, "Examples", lambda *parts: fits.append(1) or real(*parts))
    cross_validate(small(), plan)
    permuted_aucs(small(), plan, range(2))
    assert len(fits) == count_fits(small(), plan, 2)


def test_the_smallest_cohort_runs():
    cohort = Cohort(np.random.default_rng(0).normal(size=(6, 4)), np.arange(6) < 3, np.arange(6))
    assert summarise(cross_validate(cohort, Plan(repeats=1, feature_count=(1, 2)))[0])["folds"] == 3


def test_outcomes_are_joined_by_index():
    features = pd.DataFrame({"a": [1, 2, 3, 4, 5, np.inf]}, list("uvwxyz"))
    positive = pd.Series([1, 1, 1, 0, 0, 0], list("zyxwvu"))
    batches = pd.DataFrame({"block": [1, 1, 2, 2, None, None], "scanner": list("ababaa")}, features.index)
    cohort = Cohort.of(features, positive, features.index.to_series(), batches=batches)
    assert cohort.positive.tolist() == [False] * 3 + [True] * 3
    assert np.isnan(cohort.values[5, 0])
    assert len(set(cohort.batch)) == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positive": [1] * 8}, "8 patients in the positive class and 0"),
        ({"positive": list("01010101")}, "true or false"),
        ({"patients": list("aabcdefg")}, "patient a has rows with different outcomes"),
        ({"patients": [None, *"abcdefg"]}, "every row needs a patient"),
        ({"roles": ["train"] * 7 + ["holdout"]}, "'holdout' is not an assignment"),
        ({"patients": list("abcdefgb"), "roles": ["Train"] * 7 + ["test"]}, "patient b is in more than one"),
    ],
)
def test_bad_cohorts_are_explained(change, message):
    columns = {"positive": [0, 1] * 4, "patients": list("abcdefgh")} | change
    with pytest.raises(AnalysisError, match=message):
        Cohort.of(
            pd.DataFrame({"a": range(8)}), **{name: pd.Series(value) for name, value in columns.items()}
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classifier": "svm"}, "choose from svm_rbf"),
        ({"settings": {"trees": 5}}, "not a setting of svm_rbf"),
        ({"settings": {"c": [1, 0]}}, "above 0"),
        ({"feature_count": 2.5}, "whole"),
        ({"folds": 1}, "2 or more folds"),
        ({"scheme": "sites", "split": "row"}, "always splits patients"),
    ],
)
def test_bad_plans_are_explained(settings, message):
    with pytest.raises(AnalysisError, match=message):
        Plan(**settings)


def test_sites_that_cannot_be_scored_are_explained():
    cohort = small()
    with pytest.raises(AnalysisError, match="left to train on"):
        cross_validate(replace(cohort, site=cohort.positive.astype(int)), Plan(scheme="sites"))
    with pytest.raises(AnalysisError, match="no AUC"):
        cross_validate(replace(cohort, site=cohort.positive * 2 + cohort.patient % 2), Plan(scheme="sites"))


@pytest.mark.data
def test_mi_table_shows_the_leak(data):
    table = pd.read_csv(data / "mi2021/category5_model_table.csv").query("in_paper == 1")
    cohort = Cohort.of(table.iloc[:, 5:], table["nonresponder"], table["Case"])
    row, patient = (
        overall_auc(held_out_decisions(cohort, Plan(split=split))) for split in ("row", "patient")
    )
    assert 0.66 <= row <= 0.8
    assert 0.1 <= row - patient <= 0.2


@pytest.mark.data
def test_xu_classifier(data):
    slides = np.load(data / "xu2019/slide_features_xception.npz")
    kept = slides["tmb_class"] != "Mid"
    cohort = Cohort(
        slides["features"][kept].astype(float), slides["tmb_class"][kept] == "High", np.arange(251)
    )
    scores = held_out_decisions(cohort, Plan(100, scheme="leave_one_out", selector="pca", balanced=False))
    assert ((scores["decision"] > 0) == scores["positive"]).sum() == 182
    assert overall_auc(scores) == pytest.approx(0.7605, abs=1e-4)
