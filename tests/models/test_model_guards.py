import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from qpanalysis.errors import AnalysisError
from qpanalysis.models import (
    Cohort,
    Plan,
    auc_difference,
    batch_effect,
    check_predictors,
    compare_models,
    cross_validate,
    encode_predictors,
    held_out_decisions,
    leading_features,
    overall_auc,
    permuted_aucs,
    predictor_levels,
    rivals,
    selection_stability,
    simulate_cohort,
)

QUICK = Plan(repeats=1)


def test_a_batch_effect_earns_no_credit():
    cohort = simulate_cohort(0, patients=90, rows=120, features=15)
    generator = np.random.default_rng(0)
    batch = np.where(generator.random(90)[cohort.patient] < 0.8, 2 * cohort.positive, cohort.patient % 3)
    cohort = replace(cohort, values=cohort.values + 2 * batch[:, None])
    observed = overall_auc(held_out_decisions(cohort, QUICK))
    assert permuted_aucs(cohort, QUICK, range(9)).max() < observed
    assert permuted_aucs(replace(cohort, batch=batch), QUICK, range(9)).max() > observed
    effect = batch_effect(cohort, QUICK, pd.Series(batch))
    assert effect["auc_alone"] > 0.85 > 0.7 > effect["auc_held_out"]
    assert effect["p"] < 1e-6
    assert sum(each["positives"] + each["negatives"] for each in effect["batches"]) == 90


def test_batches_that_cannot_be_held_out_are_undefined():
    cohort = simulate_cohort(0, features=5)
    confounded, single = (
        batch_effect(cohort, QUICK, pd.Series(labels)) for labels in (cohort.positive, [None] * 142)
    )
    assert (confounded["auc_alone"], confounded["auc_held_out"]) == (1, None)
    assert (single["auc_alone"], single["auc_held_out"], single["p"]) == (0.5, None, None)
    json.dumps([confounded, single], allow_nan=False)


POSITIVE = pd.Series(np.arange(40) >= 20)
PATIENTS = pd.Series(range(40))


@pytest.mark.parametrize(
    ("column", "how"),
    [
        (np.arange(40.0), "threshold"),
        (np.repeat(["ypT0", "ypT1", "ypT2", "ypT3"], 10), "one outcome"),
        (np.repeat([0, 6, 2, 3], 10), "one outcome"),
        (np.where(POSITIVE, np.arange(40), np.nan), "filled in"),
    ],
)
def test_the_outcome_in_disguise_stops_the_run(column, how):
    clinical = pd.DataFrame({"stage": column})
    with pytest.raises(AnalysisError, match=f"'stage' alone determines.*{how}"):
        check_predictors(clinical, POSITIVE, PATIENTS)
    check_predictors(clinical, POSITIVE, PATIENTS, allowed=["stage"])


def test_values_repeated_on_a_patients_cores_do_not_stop_the_run():
    rows = np.repeat(np.arange(40), 4)
    clinical = pd.DataFrame(
        {"age": np.random.default_rng(0).normal(60, 9, 40)[rows], "sex": np.array(list("FM"))[rows % 2]}
    )
    assert check_predictors(clinical, pd.Series(rows >= 20), pd.Series(rows)) is None


@pytest.mark.data
def test_mi_clinical_table(data):
    table = pd.read_csv(data / "mi2021/clinicopathologic.csv")
    check_predictors(table.iloc[:, 2:17], table.iloc[:, 17], table["Case"])
    with pytest.raises(AnalysisError, match="PATHOLOGY T-STAGE"):
        check_predictors(table.iloc[:, 18:], table.iloc[:, 17], table["Case"])


def test_levels_are_encoded_as_in_training():
    levels = predictor_levels(pd.DataFrame({"age": [50, 60], "sex": ["M", "F"]}))
    encoded = encode_predictors(pd.DataFrame({"age": [1, 2], "sex": ["M", None]}), levels)
    pd.testing.assert_frame_equal(
        encoded, pd.DataFrame({"age": [1.0, 2], "sex=F": [0, np.nan], "sex=M": [1, np.nan]})
    )
    with pytest.raises(AnalysisError, match="'male', and training had only F, M"):
        encode_predictors(pd.DataFrame({"sex": ["male"]}), levels)


def test_strategies_are_mis():
    found = rivals(["populations", "clustering", "morphology", "texture", "ihc", "clinical"], QUICK)
    assert {
        name: (r.columns.tolist(), r.plan.feature_count) for name, r in found.items() if "strategy" in name
    } == {
        "strategy I": ([1, 2, 3], 30),
        "strategy II": ([0, 1, 2, 3], 40),
        "strategy III": ([1, 2, 3, 4], 40),
        "strategy IV": ([0, 1, 2, 3, 4], 45),
        "strategy V": ([1, 2, 3, 5], 30),
    }
    assert found["clinical"].plan.selector == "none"


def test_families_are_compared_on_the_same_splits():
    cohort = simulate_cohort(0, features=15, effect=2)
    families = ["ihc"] * 5 + ["texture"] * 5 + ["clinical"] * 5
    scores = {name: rival.scores(cohort) for name, rival in rivals(families, Plan(repeats=2)).items()}
    table = compare_models(scores).set_index("model")
    assert table.index.tolist() == ["clinical", "ihc", "texture"]
    assert table.loc["ihc", "difference"] == pytest.approx(
        table.loc["ihc", "auc"] - table.loc["clinical", "auc"]
    )
    assert table.loc["ihc", "difference_p"] < 0.05 < table.loc["texture", "difference_p"]
    with pytest.raises(AnalysisError, match="different splits"):
        auc_difference(scores["ihc"], held_out_decisions(cohort, Plan(repeats=2, seed=1)))


def test_stability_is_1_for_agreement_and_0_for_chance():
    generator = np.random.default_rng(0)
    choices = pd.DataFrame({"repeat": 0, "fold": np.repeat(range(200), 5), "column": np.tile(range(5), 200)})
    drawn = np.concatenate([generator.permutation(30)[:5] for _ in range(200)])
    assert selection_stability(choices, 30) == 1
    assert selection_stability(choices.assign(column=drawn), 30) == pytest.approx(0, abs=0.01)
    assert selection_stability(choices, 5) is None


def test_leading_features_are_compared_by_patient():
    cohort = simulate_cohort(0, features=40, effect=1.5)
    leading = leading_features(cohort, cross_validate(cohort, QUICK)[1], range(40), 5)
    means = pd.DataFrame(cohort.values).groupby([cohort.positive, cohort.patient]).mean()
    p = stats.ttest_ind(means.xs(True), means.xs(False), equal_var=False).pvalue
    assert set(leading["feature"]) == set(range(5))
    assert leading["p"].to_numpy() == pytest.approx(p[leading["feature"]])
    assert leading["q"].to_numpy() == pytest.approx(stats.false_discovery_control(p)[leading["feature"]])


def test_patients_in_both_classes_are_paired():
    values = np.random.default_rng(0).normal(size=(20, 1))
    cohort = Cohort(values, np.arange(20) < 10, np.arange(20) % 10, np.arange(20))
    leading = leading_features(cohort, pd.DataFrame({"repeat": [0], "fold": 0, "column": 0}), ["a"])
    assert leading["p"][0] == pytest.approx(stats.ttest_rel(values[:10, 0], values[10:, 0]).pvalue)
