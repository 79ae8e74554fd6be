import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import qpbridge
from qpanalysis.errors import AnalysisError
from qpbridge import OutcomeClassifier, PatientFolds

FEATURES = [f"f{n}" for n in range(8)]
QUICK = {"repeats": 1, "permutations": 0, "feature_count": 3, "workers": 1}


def cohort(seed):
    generator = np.random.default_rng(seed)
    patients = np.repeat(np.arange(30), 3)
    values = generator.normal(size=(30, 8))[patients] + generator.normal(size=(90, 8))
    values[:, :2] += 2 * (patients % 2)[:, None]
    table = pd.DataFrame(values, [f"core {n}" for n in range(90)], FEATURES)
    table.iloc[5, 0] = np.nan
    return table.assign(
        patient=[f"{seed}-{n:02}" for n in patients], status=np.where(patients % 2, "relapse", "well")
    )


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    table, out = cohort(0), tmp_path_factory.mktemp("model")
    table.loc["core 3":"core 5", "status"] = None
    roles = {"target": "status", "positive": "relapse", "patient": "patient", "features": FEATURES}
    return table.dropna(subset="status"), qpbridge.validate_model(table, **roles, out=out, **QUICK), out


def test_scikit_learns_checks():
    results = check_estimator(OutcomeClassifier(folds=2), on_fail=None, on_skip=None)
    assert {one["check_name"]: str(one["exception"]) for one in results if one["status"] == "failed"} == {}
    assert sum(one["status"] == "passed" for one in results) > 40


@pytest.mark.parametrize("routed", [True, False])
def test_scikit_learns_cross_validation_gives_the_commands_probabilities(validated, routed):
    table, result, _ = validated
    groups = {"groups": table["patient"]}
    with sklearn.config_context(enable_metadata_routing=routed):
        probability = cross_val_predict(
            OutcomeClassifier(feature_count=3),
            table[FEATURES],
            table["status"] == "relapse",
            cv=PatientFolds(repeats=1),
            method="predict_proba",
            params=groups,
            **({} if routed else groups),
        )
    assert result.predictions.index.equals(table.index)
    np.testing.assert_allclose(probability[:, 1], result.predictions["probability"], atol=1e-6)


def test_a_saved_model_predicts_as_the_command_does_and_scores_the_right_way_up(validated):
    table, _, out = validated
    new, loaded = cohort(1), qpbridge.load_model(out)
    fitted = OutcomeClassifier(feature_count=3).fit(
        table[FEATURES], table["status"] == "relapse", table["patient"]
    )
    called = qpbridge.predict(out, new.iloc[::-1, ::-1]).loc[new.index]
    np.testing.assert_allclose(fitted.predict_proba(new[FEATURES])[:, 1], called["probability"], atol=1e-6)
    np.testing.assert_allclose(loaded.predict_proba(new[FEATURES])[:, 0], called["probability"], atol=1e-6)
    assert loaded.predict(new[FEATURES]).tolist() == called["predicted"].tolist()
    assert get_scorer("roc_auc")(loaded, new[FEATURES], new["status"]) > 0.8
    assert qpbridge.predict(out, table)["in_training"].all()


def test_folds_keep_patients_whole_so_noise_scores_as_chance():
    generator = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 3)
    values = generator.normal(size=(60, 100))[patients] + 0.1 * generator.normal(size=(180, 100))
    folds, outcome = PatientFolds(repeats=2), patients % 2
    for train, test in folds.split(values, outcome, patients):
        assert not set(patients[train]) & set(patients[test])
    honest, leaky = (
        cross_val_score(
            OutcomeClassifier(), values, outcome, groups=groups, cv=folds, scoring="roc_auc"
        ).mean()
        for groups in (patients, np.arange(180))
    )
    assert honest < 0.7 < 0.9 < leaky


def test_mistakes_are_refused():
    table, model = cohort(0), OutcomeClassifier(feature_count=2)
    X, y = table[FEATURES], table["status"]
    with pytest.raises(AnalysisError, match="indexed differently"):
        model.fit(X, y[::-1])
    with pytest.raises(AnalysisError, match="its patient as groups"):
        next(PatientFolds().split(X, y))
    with pytest.raises(AnalysisError, match="none of the features"):
        model.fit(X, y).predict(X * np.nan)
    assert np.isnan(model.predict_proba(X * np.nan)).all()
    roles = {"target": "status", "patient": "patient", "features": FEATURES}
    with pytest.raises(qpbridge.InputError, match="repeats"):
        qpbridge.validate_model(table, **roles, repeets=1)
