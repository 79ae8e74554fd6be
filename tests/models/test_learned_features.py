"""Features that networks learn from outcomes, and the clinical and combined models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from qpanalysis import models
from qpanalysis.errors import AnalysisError
from qpanalysis.models import Cohort, Plan
from qpanalysis.models.exploration import information_gain

SCORE = {"selector": "raw", "classifier": "score", "cut_at_zero": True}


def cohort_of(seed, patients=30, effect=0.0):
    generator = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), generator.integers(1, 4, patients))
    positive = (generator.permutation(patients) % 2 == 0)[patient]
    values = generator.normal(size=(len(patient), 1)) + effect * positive[:, None]
    return Cohort(values, positive, patient, site=patient % 4, role=np.array([0, 0, 1, 2, 2])[patient % 5])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "plan", [Plan(repeats=2), Plan(folds=2, repeats=1), Plan(scheme="sites"), Plan(scheme="fixed")], ids=str
)
def test_no_training_holds_the_patient_it_scores_or_its_folds_test_patients(seed, plan):
    cohort = cohort_of(seed)
    nesting = models.nested_splits(cohort, plan)
    seen = [set(cohort.patient[rows]) for rows in nesting.trainings]
    for fold, assigned in zip(nesting.folds, nesting.by_fold, strict=True):
        for patient, number in zip(cohort.patient, assigned, strict=True):
            assert not seen[number] & {patient, *cohort.patient[fold.test]}
    assert not any(patient in seen[n] for patient, n in zip(cohort.patient, nesting.overall, strict=True))
    if plan.scheme == "fixed":
        assert not set().union(*seen) & set(cohort.patient[cohort.role == 2])


def test_five_folds_take_sixteen_networks():
    assert len(models.nested_splits(cohort_of(0), Plan(repeats=1)).trainings) == 16


def test_a_network_that_memorises_its_patients_scores_at_chance():
    plan, honest, leaky = Plan(repeats=1, selector="none", classifier="logistic"), [], []
    for seed in range(12):
        cohort = cohort_of(seed)
        nesting = models.nested_splits(cohort, plan)
        said = np.array(
            [np.where(rows, 9.0 * cohort.positive, cohort.values[:, 0]) for rows in nesting.trainings]
        )
        by_fold = np.take_along_axis(said, nesting.by_fold, axis=0)[..., None]
        for found, own in ((honest, {"by_fold": by_fold}), (leaky, {"values": said[nesting.final][:, None]})):
            found.append(models.overall_auc(models.cross_validate(replace(cohort, **own), plan)[0]))
    assert np.mean(honest) == pytest.approx(0.5, abs=0.1)
    assert np.mean(leaky) == 1


def test_learned_features_cannot_be_shuffled():
    cohort = cohort_of(0)
    with pytest.raises(AnalysisError, match="own folds"):
        models.permuted_aucs(replace(cohort, by_fold=cohort.values[None]), Plan(), [0])


def test_a_ready_made_score_is_positive_only_above_zero_and_is_never_reversed():
    model = models.fit_model(cohort_of(0, effect=-2), Plan(**SCORE))
    assert (model.probability(np.array([[-0.1], [0], [0.1]])) >= 0.5).tolist() == [False, False, True]


def test_information_gain_is_in_bits():
    positive = np.array([True, True, False, False])
    assert information_gain(positive, np.array([0, 0, 1, 1])) == pytest.approx(1)
    assert information_gain(positive, np.array([0, 1, 0, 1])) == pytest.approx(0)


@pytest.mark.r
def test_the_clinical_and_combined_models_match_r(rscript, tmp_path):
    generator, plan = np.random.default_rng(1), Plan(**SCORE)
    positive = generator.random(150) < 0.4
    predictors = pd.DataFrame(
        {
            "age": generator.normal(60 + 6 * positive, 8),
            "noise": generator.normal(size=150),
            "lvi": pd.array(np.where(generator.random(150) < 0.25 + 0.4 * positive, "yes", "no"), "str"),
        }
    )
    predictors.loc[::7, "lvi"] = None
    cohort = Cohort(generator.normal(positive, 1)[:, None], positive, np.arange(150))
    logits = models.fit_combination(cohort, plan, predictors).logits(predictors, cohort.values[:, 0])
    predictors.fillna("unknown").assign(y=positive * 1, score=cohort.values).to_csv(
        tmp_path / "t.csv", index=False
    )
    printed = rscript(
        f"t <- read.csv('{(tmp_path / 't.csv').as_posix()}');"
        "clinical <- step(glm(y ~ age + noise + lvi, binomial, t), trace = 0);"
        "cat(predict(clinical), predict(update(clinical, ~ . + score)))"
    )
    assert np.r_[logits["clinical"], logits["combined"]] == pytest.approx(
        np.array(printed.split(), float), abs=1e-4
    )


def test_two_predictors_may_be_unknown_for_the_same_patients():
    cohort = cohort_of(0, patients=80, effect=1)
    generator, positive = np.random.default_rng(0), cohort.positive
    predictors = pd.DataFrame(
        {name: np.where(generator.random(len(positive)) < 0.2 + 0.6 * positive, "b", "a") for name in "xy"}
    )
    predictors[cohort.patient < 6] = None
    gapless = predictors.fillna({"y": "a"})  # which spans the same models
    ours, expected = (
        models.fit_combination(cohort, Plan(**SCORE), table).logits(table, cohort.values[:, 0])
        for table in (predictors, gapless)
    )
    assert ours["combined"] == pytest.approx(expected["combined"])
    ratios = models.odds_ratios(cohort, predictors, cohort.values[:, 0], ["x", "y"]).query(
        "model == 'combined'"
    )
    assert ratios.loc[ratios["odds_ratio"].isna(), "term"].tolist() == ["y: unknown vs a"]


def test_a_folds_combined_model_is_that_of_its_training_patients():
    cohort, plan = cohort_of(0, effect=1), Plan(repeats=2, classifier="logistic")
    predictors = pd.DataFrame({"age": np.random.default_rng(0).normal(cohort.positive)})
    scores, fold = models.cross_validate(cohort, plan, [7, 2])[0], models.outer_folds(cohort, plan)[7]
    training = cohort.rows(fold.train)
    decisions = models.fit_model(training, plan).decide(cohort.values[fold.test])
    expected = models.fit_combination(training, plan, predictors[fold.train]).logits(
        predictors[fold.test], decisions
    )
    for name, found in models.combined_scores(cohort, plan, predictors, scores).items():
        assert found.query("repeat == 1")["decision"].to_numpy() == pytest.approx(expected[name])


def test_the_rivals_of_a_ready_made_score_learn():
    found = models.rivals(["risk", "risk", "clinical", "clinical"], Plan(**SCORE))
    assert [rival.plan.classifier for rival in found.values()] == ["logistic"] * 2
