"""Simulated cell tables, in which the share of immune cells follows the outcome."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

STUDY = """sources = "{cells}"
{top}
[cell_table]
region = "field"
patient = "case"
x = "x"
y = "y"
classification = "type"
units = "um"
field_size = [200, 200]
[features]
sets = "populations"
[[clinical]]
file = "clinical.csv"
patient = "Patient"
{clinical}
[outcome]
column = "Response"
[model]
permutations = 0
repeats = 2
feature_count = 3
"""


def cells_of(patients, seed):
    generator = np.random.default_rng(seed)
    table = patients.loc[patients.index.repeat(80)]
    immune = generator.random(len(table)) < np.where(table["Response"] == "yes", 0.45, 0.3)
    x, y = generator.uniform(0, 200, (2, len(table)))
    columns = {"field": table["Case"], "case": table["Case"], "x": x, "y": y}
    return pd.DataFrame(columns | {"type": np.where(immune, "Immune", "Tumor")})


@pytest.fixture
def patients():
    generator, number = np.random.default_rng(0), np.arange(40)
    names = [f"P{n:02}" for n in number]
    return pd.DataFrame(
        {
            "Patient": names,
            "Case": names,
            "Response": np.where(number % 2, "yes", "no"),
            "Age": generator.integers(50, 80, 40),
            "Sex": generator.choice(["F", "M"], 40),
            "Site": np.where(number < 20, "North", "South"),
            "Months": generator.exponential(np.where(number % 2, 80, 15)).round(1),
            "Status": generator.choice(["Dead", "Alive"], 40, p=[0.8, 0.2]),
        }
    )


@pytest.fixture
def run(cli, tmp_path):
    def run(patients, model="", top="", clinical="", cells=None, status=0):
        patients.to_csv(tmp_path / "clinical.csv", index=False)
        (cells_of(patients, 1) if cells is None else cells).to_csv(tmp_path / "cells.csv", index=False)
        (tmp_path / "study.toml").write_text(
            STUDY.format(cells="cells.csv", top=top, clinical=clinical) + model
        )
        printed = cli("run", tmp_path / "study.toml", "--workers", 1, status=status)
        return printed if status else json.loads((tmp_path / "results" / "metrics.json").read_text())

    return run


def cohorts(tmp_path, patients):
    patients[["Case", "Site"]].set_axis(["image", "cohort"], axis=1).to_csv(
        tmp_path / "images.csv", index=False
    )
    return 'image_table = "images.csv"'


def test_an_external_cohort_trains_nothing_and_is_scored_by_the_saved_model(run, patients, tmp_path):
    metrics = run(patients, 'external = "South"', cohorts(tmp_path, patients))
    model = (tmp_path / "results" / "model" / "model.json").read_text()
    tested = pd.read_csv(tmp_path / "results" / "external_predictions.csv")
    assert (metrics["patients"], list(tested["patient"])) == (20, list(patients["Patient"][20:]))
    expected = roc_auc_score(tested["outcome"] == "yes", tested["probability"])
    assert metrics["external"]["South"]["auc"] == pytest.approx(expected) and expected > 0.8

    flipped = patients.assign(Response=[*patients["Response"][:20], *patients["Response"][20:][::-1]])
    again = run(flipped, 'external = "South"', 'image_table = "images.csv"', cells=cells_of(patients, 1))
    assert (tmp_path / "results" / "model" / "model.json").read_text() == model
    assert again["external"]["South"]["auc"] == pytest.approx(1 - expected)


def test_specimens_are_scored_and_their_patients_are_kept_together(run, patients, tmp_path):
    patients["Patient"] = [f"Q{n // 2}" for n in range(40)]
    metrics = run(patients, clinical='specimen = "Case"')
    assert (metrics["patients"], metrics["specimens"], metrics["scored"]) == (20, 40, 40)
    scores = pd.read_csv(tmp_path / "results" / "scores.csv")
    assert (scores.groupby(["repeat", "patient"])["fold"].nunique() == 1).all()
    patients["Site"] = np.where(np.arange(40) < 21, "North", "South")
    printed = run(patients, 'external = "South"', cohorts(tmp_path, patients), 'specimen = "Case"', status=2)
    assert "Patients Q10 are in the training cohort and in an external one" in printed


def test_clinical_columns_are_predictors_only_when_named(run, patients, tmp_path):
    plain = run(patients)
    assert "Age" not in (tmp_path / "results" / "model" / "model.json").read_text()
    assert run(patients, 'predictors = ["Age", "Sex"]')["features"] == plain["features"] + 3
    compared = pd.read_csv(tmp_path / "results" / "comparison.csv", index_col="model")
    assert compared.loc["this model", "difference"] == pytest.approx(
        compared.loc["this model", "auc"] - compared.loc["clinical", "auc"]
    )
    assert "Did you mean 'populations'" in run(patients, 'families = "population"', status=2)
    patients["Stage"] = patients["Response"].map({"yes": "T0", "no": "T3"})
    assert "'Stage' alone determines the outcome" in run(patients, 'predictors = "Stage"', status=2)
    assert run(patients, 'predictors = "Stage"\nallow_predictors = "Stage"')["auc"] > 0.95


def test_a_site_that_explains_the_outcome_is_shown_and_earns_no_credit(run, patients, tmp_path, edit, cli):
    patients["Site"] = patients["Response"].map({"yes": "North", "no": "South"})
    run(patients, 'batches = "Site"')
    edit(tmp_path / "study.toml", "permutations = 0", "permutations = 4")
    assert "Outcomes differ by Site" in cli("run", tmp_path / "study.toml", "--workers", 1)
    metrics = json.loads((tmp_path / "results" / "metrics.json").read_text())
    assert (metrics["batches"]["Site"]["auc_alone"], metrics["permutation_p"]) == (1, 1)


def test_only_the_test_set_of_a_fixed_assignment_has_predictions(run, patients, tmp_path):
    patients["Use"] = np.where(np.arange(40) < 28, "train", "test")
    assert run(patients, 'scheme = "fixed"\nassignment = "Use"')["scored"] == 12
    predictions = pd.read_csv(tmp_path / "results" / "predictions.csv")
    assert predictions["predicted"].notna().tolist() == (patients["Use"] == "test").tolist()


def test_survival_by_predicted_class_table_one_and_those_who_were_lost(run, patients, tmp_path, cli):
    cells = cells_of(patients[:36], 1)
    run(
        patients,
        '[survival]\ntime = "Months"\nevent = "Status"',
        'characteristics = ["Age", "Sex"]',
        cells=cells,
    )
    results = tmp_path / "results"
    found = json.loads((results / "survival.json").read_text())
    called = pd.read_csv(results / "predictions.csv").merge(patients, left_on="patient", right_on="Patient")
    called.to_csv(tmp_path / "called.csv", index=False)
    options = "--time", "Months", "--event", "Status", "--group", "patient_predicted", "--patient", "patient"
    cli("survival", tmp_path / "called.csv", *options, "--out", tmp_path / "alone")
    alone = json.loads((tmp_path / "alone" / "survival.json").read_text())
    assert found["logrank_p"] == pytest.approx(alone["logrank_p"]) and found["logrank_p"] < 0.05
    assert found["cox"][0]["hazard_ratio"] == pytest.approx(alone["cox"][0]["hazard_ratio"])
    assert pd.read_csv(results / "table1.csv").iloc[0].tolist()[2:5] == ["36", "18", "18"]


def test_predict_repeats_the_external_validation_from_a_study_or_a_table(run, patients, tmp_path, cli):
    metrics = run(patients, 'external = "South"\npredictors = "Age"', cohorts(tmp_path, patients))
    results = tmp_path / "results"
    expected = pd.read_csv(results / "external_predictions.csv")["probability"].tolist()
    for source in (
        [tmp_path / "study.toml"],
        [results / "features.csv", "--clinical", tmp_path / "clinical.csv"],
    ):
        printed = cli("predict", results / "model", *source, "--out", tmp_path / "new", "--workers", 1)
        found = pd.read_csv(tmp_path / "new" / "predictions.csv")
        assert found["probability"][20:].tolist() == pytest.approx(expected)
        assert found["in_training"].tolist() == [True] * 20 + [False] * 20
        assert "how good the model is: 20." in printed
        scored = json.loads((tmp_path / "new" / "metrics.json").read_text())
        assert (scored["patients"], scored["auc"]) == (20, metrics["external"]["South"]["auc"])


def test_predict_refuses_what_is_absent_and_shows_what_is_out_of_range(run, patients, tmp_path, cli):
    run(patients)
    model, table = tmp_path / "results" / "model", pd.read_csv(tmp_path / "results" / "features.csv")

    def predict(table, status=0):
        table.to_csv(tmp_path / "new.csv", index=False)
        return cli("predict", model, tmp_path / "new.csv", "--out", tmp_path / "new", status=status)

    assert "which the new data lack" in predict(table[["patient"]].assign(other=1), status=2)
    one = table[:1].assign(**dict.fromkeys(table.filter(like="populations"), 1e6))
    assert "In 1 of 1 rows, a feature is missing or outside" in predict(one)
    assert len(pd.read_csv(tmp_path / "new" / "outside_training.csv")) == 3
    assert "would be replaced" in cli("predict", model, tmp_path / "new.csv", "--out", model.parent, status=2)

    saved = json.loads((model / "model.json").read_text())
    saved["recipe"]["settings"]["features"]["sets"] = ["this:s"]
    (model / "model.json").write_text(json.dumps(saved))
    printed = cli("predict", model, tmp_path / "study.toml", "--out", tmp_path / "new", status=2)
    assert "is not part of qpbridge" in printed and "Zen" not in printed
    for change, message in ({"format": 2}, "later format"), ({"outcome": 1}, "not a model"):
        (model / "model.json").write_text(json.dumps(saved | change))
        assert message in predict(one, status=2)
