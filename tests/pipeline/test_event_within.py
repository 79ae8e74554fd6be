"""An event by a set time as the outcome, on simulated cell tables."""

import json

import numpy as np
import pandas as pd
import pytest
from test_study_designs import cells_of

INIT = "--units", "um", "--field-size", "200,200", "--column", "classification=type"
SURVIVAL = "--time", "Months", "--event", "Status"


@pytest.fixture
def patients(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator, number = np.random.default_rng(0), np.arange(60)
    death, last_seen = generator.exponential(np.where(number % 2, 120, 15)), generator.uniform(1, 100, 60)
    table = pd.DataFrame(
        {
            "Case": [f"P{n:02}" for n in number],
            "Response": np.where(number % 2, "yes", "no"),
            "Months": np.minimum(death, last_seen).round(),
            "Status": np.where(death <= last_seen, "Dead", "Alive"),
        }
    )
    table.loc[:3, ["Months", "Status"]] = [[24, "Dead"], [24, "Alive"], [25, "Dead"], [23, "Alive"]]
    table.to_csv("patients.csv", index=False)
    cells_of(table, 1).to_csv("cells.csv", index=False)
    return table.set_index("Case")


def test_patients_censored_early_leave_the_model_but_not_the_curves(cli, patients, tmp_path, edit):
    cli("init", "cells.csv", *INIT, "--clinical", "patients.csv", *SURVIVAL, "--within", 24)
    edit(tmp_path / "study.toml", "# permutations = 199", "permutations = 0\nrepeats = 1\ncompare = false")
    early = patients.query("Status == 'Alive' and Months < 24").index
    assert f"{len(early)} left out, censored too early" in cli("run", "study.toml", "--workers", 1)
    outcomes = pd.read_csv("results/predictions.csv", index_col="patient")["outcome"]
    assert set(outcomes.index) == set(patients.index) - set(early)
    assert set(outcomes.index[outcomes == "yes"]) == set(
        patients.query("Status == 'Dead' and Months <= 24").index
    )
    assert outcomes.reindex(patients.index[:4]).fillna("").tolist() == ["yes", "no", "no", ""]
    survival = json.loads((tmp_path / "results/survival.json").read_text())
    assert (survival["patients"], survival["events"]) == (60, (patients["Status"] == "Dead").sum())
    assert survival["cox"][0]["hazard_ratio"] > 1

    cells_of(patients.reset_index(), 2).to_csv("cells.csv", index=False)
    cli("predict", "results/model", "study.toml", "--out", "new", "--workers", 1)
    assert json.loads((tmp_path / "new/metrics.json").read_text())["patients"] == 60 - len(early)


def test_the_bare_event_is_cautioned_and_its_time_is_no_predictor(cli, patients, tmp_path, edit):
    cli("init", "cells.csv", *INIT, "--clinical", "patients.csv", *SURVIVAL, "--outcome", "Status")
    assert "with no regard to time" in cli("check", "study.toml")
    edit(tmp_path / "study.toml", '# predictors = ["Age", "Sex"]', 'predictors = "Months"')
    assert "'Months' is the outcome, or tells it" in cli("check", "study.toml", status=2)


def test_times_that_only_the_dead_have_are_refused(cli, patients):
    patients.assign(Months=patients["Months"].where(patients["Status"] == "Dead")).to_csv("patients.csv")
    cli("init", "cells.csv", *INIT, "--clinical", "patients.csv", *SURVIVAL, "--within", 24)
    assert "would bias survival" in cli("check", "study.toml", status=2)


def test_init_says_what_is_still_to_fill_in(cli, patients):
    assert "field_size' is missing" in cli("init", "cells.csv", "--units", "um", "--out", "a.toml")
    options = "--clinical", "patients.csv", "--outcome"
    assert "Make two classes" in cli("init", "cells.csv", *INIT, *options, "Months", "--out", "b.toml")
    assert "Before it" not in cli("init", "cells.csv", *INIT, *options, "Response", "--out", "c.toml")
