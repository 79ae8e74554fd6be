import json

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qpanalysis.models import (
    Cohort,
    Model,
    Plan,
    cross_validate,
    fit_model,
    mean_roc,
    permuted_aucs,
    summarise,
)


def cohort(seed=0, features=60):
    g = np.random.default_rng(seed)
    patient = np.arange(120) % 40
    values = g.normal(size=(40, features))[patient] + 0.5 * g.normal(size=(120, features))
    return Cohort(values, patient < 15, patient)


def test_model_equals_scikit_learn_and_survives_json():
    c = cohort()
    model = fit_model(c, Plan())
    x = c.values[:, model.columns]
    peer = make_pipeline(StandardScaler(), SVC(class_weight="balanced")).fit(x, c.positive)
    assert model.svm.decide(c.values) == pytest.approx(peer.decision_function(x), abs=5e-3)
    again = Model.from_data(json.loads(json.dumps(model.to_data())))
    assert again.probability(c.values) == pytest.approx(model.probability(c.values))


def test_same_choice_as_the_package():
    from mrmr import mrmr_classif

    c = cohort()
    theirs = mrmr_classif(pd.DataFrame(c.values), pd.Series(c.positive), 10, n_jobs=1, show_progress=False)
    assert fit_model(c, Plan()).columns.tolist() == theirs


def test_selecting_before_splitting_would_leak():
    honest, leaky = [], []
    for seed in range(4):
        c, plan = cohort(seed, 1000), Plan(repeats=1)
        chosen = Cohort(c.values[:, fit_model(c, plan).columns], c.positive, c.patient)
        honest.append(summarise(cross_validate(c, plan)[0], np.array([]))["auc"])
        leaky.append(summarise(cross_validate(chosen, plan)[0], np.array([]))["auc"])
    assert np.mean(honest) < 0.62 and np.mean(leaky) > 0.85


@pytest.mark.data
def test_mi_table_shows_the_leak(data):
    t = pd.read_csv(data / "mi2021/category5_model_table.csv").query("in_paper == 1")
    c = Cohort.of(t.iloc[:, 5:], t["nonresponder"], t["Case"])
    row, patient = (
        summarise(cross_validate(c, Plan(split=s))[0], permuted_aucs(c, Plan(split=s), range(2)))
        for s in ("row", "patient")
    )
    assert 0.66 <= row["auc"] <= 0.8 and 0.09 <= row["auc"] - patient["auc"] <= 0.22
    assert np.trapezoid(*mean_roc(s := cross_validate(c, Plan(repeats=1))[0])[::-1]) == pytest.approx(
        summarise(s, np.array([]))["auc"], abs=2e-3
    )
