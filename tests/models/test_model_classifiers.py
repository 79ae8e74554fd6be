import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, NuSVC
from sklearn.utils.class_weight import compute_sample_weight

from qpanalysis.errors import AnalysisError
from qpanalysis.models import CLASSIFIERS, Cohort, Model, Plan, fit_model, simulate_cohort
from qpanalysis.models.calibration import platt
from qpanalysis.models.deciders import Pnn

COHORT = simulate_cohort(0, patients=30, rows=60, features=12, effect=0.7)
COHORT.values[::7, :3] = np.nan
NEW = simulate_cohort(1, patients=20, rows=20, features=12).values
NEW[::5, 1] = np.nan
KERNELS = {"rbf": "rbf", "linear": "linear", "polynomial": "poly", "sigmoid": "sigmoid"}
PEERS = {
    **{f"svm_{ours}": SVC(kernel=theirs, gamma="auto") for ours, theirs in KERNELS.items()},
    **{f"nu_svm_{ours}": NuSVC(kernel=theirs, gamma="auto") for ours, theirs in KERNELS.items()},
    "logistic": LogisticRegression(),
    "forest": RandomForestClassifier(random_state=0),
    "adaboost": AdaBoostClassifier(random_state=0),
    "perceptron": MLPClassifier(random_state=0),
}
SAVED = {
    "version": 1,
    "candidate": {"classifier": "svm_rbf", "feature_count": 1, "settings": {"c": 1, "gamma": 1}},
    "reduction": {"columns": [1], "mean": [10.0], "scale": [2.0], "components": None},
    "kind": "svm",
    "decider": {
        "kernel": "rbf",
        "gamma": 1.0,
        "degree": 3,
        "support_vectors": [[1.0], [-1.0]],
        "weights": [1.0, -1.0],
        "intercept": 0.5,
    },
    "slope": 2.0,
    "offset": -1.0,
    "ranges": [[8.0], [12.0]],
}


def reopened(model):
    return Model.from_data(json.loads(json.dumps(model.to_data(), allow_nan=False)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if name not in ("adaboost_m1", "score")])
def test_saved_classifiers_decide_as_scikit_learn_does(name):
    fitted = fit_model(COHORT, Plan(5, folds=2, classifier=name))
    model = reopened(fitted)
    assert model.probability(NEW) == pytest.approx(fitted.probability(NEW))
    if name == "pnn":
        return
    steps = make_pipeline(SimpleImputer(), StandardScaler())
    inputs, new = steps.fit_transform(COHORT.values[:, model.columns]), steps.transform(NEW[:, model.columns])
    peer = PEERS[name].fit(inputs, COHORT.positive, compute_sample_weight("balanced", COHORT.positive))
    decisions = model.decide(NEW)
    if name == "forest":
        assert (decisions + 1) / 2 == pytest.approx(peer.predict_proba(new)[:, 1])
    elif name == "perceptron":
        assert expit(decisions) == pytest.approx(peer.predict_proba(new)[:, 1])
    else:
        scale = 2 if name == "adaboost" else 1
        assert decisions * scale == pytest.approx(peer.decision_function(new), abs=5e-3)


def test_pnn_test_vector():
    network = Pnn(np.array([[0.0], [1], [3]]), np.array([False, False, True]), 1)
    assert expit(network(np.array([[2.0]]))) == pytest.approx(0.6558, abs=5e-5)


@pytest.mark.parametrize("features", [12, 90])
def test_principal_components_are_scikit_learns(features):
    cohort = simulate_cohort(0, patients=30, rows=60, features=features)
    values = cohort.values * np.arange(1, features + 1)
    model = reopened(fit_model(replace(cohort, values=values), Plan(4, selector="pca")))
    peer = make_pipeline(PCA(4, svd_solver="full"), StandardScaler()).fit(values)
    assert np.abs(model.reduction(values + 1)) == pytest.approx(np.abs(peer.transform(values + 1)))


def test_format_1_keeps_its_meaning():
    model = Model.from_data(SAVED)
    assert model.probability(np.array([[0, 12.0]])) == pytest.approx(expit(2 * (1.5 - np.exp(-4)) - 1))
    assert model.to_data() == SAVED | {"decider": SAVED["decider"] | {"offset": 0}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SAVED | {"version": 2}, "later release"),
        (SAVED | {"kind": "eval"}, "damaged"),
        (SAVED | {"decider": SAVED["decider"] | {"weights": [1.0]}}, "damaged"),
        (SAVED | {"decider": SAVED["decider"] | {"kernel": "rfb"}}, "damaged"),
        ([], "damaged"),
    ],
)
def test_unreadable_models_are_explained(data, message):
    with pytest.raises(AnalysisError, match=message):
        Model.from_data(data)


def test_new_rows_outside_the_training_range_are_listed():
    model = Model.from_data(SAVED)
    features = pd.DataFrame({"unused": 1e9, "area": [8, 12.5, np.nan]}, list("abc"))
    assert model.outside_training(features)[["row", "feature", "high"]].to_numpy().tolist() == [
        ["b", "area", 12],
        ["c", "area", 12],
    ]
    assert np.isnan(model.probability(features.to_numpy())).tolist() == [False, False, True]


def test_a_model_knows_its_training_range():
    model = fit_model(COHORT, Plan())
    assert model.outside_training(pd.DataFrame(COHORT.values))["value"].isna().all()
    assert len(model.outside_training(pd.DataFrame(COHORT.values + 100))) == 60 * 10


def test_calibration_never_reverses_a_ranking():
    decisions = np.linspace(-1, 1, 40)
    assert platt(decisions, decisions < 0, cut_at_zero=False)[0] > 0
    assert platt(decisions, decisions > 0.5, cut_at_zero=True)[1] == 0


@pytest.mark.parametrize("name", ["nu_svm_linear", "adaboost"])
def test_with_nothing_to_learn_every_row_ties(name):
    cohort = Cohort((np.arange(16.0) % 2)[:, None], np.arange(16) < 8, np.arange(16))
    model = fit_model(cohort, Plan(folds=2, classifier=name))
    assert np.ptp(model.decide(cohort.values)) == 0


def test_an_infeasible_nu_is_explained():
    with pytest.raises(AnalysisError, match="balance the classes"):
        fit_model(COHORT, Plan(classifier="nu_svm_rbf", settings={"nu": 0.95}, balanced=False))
