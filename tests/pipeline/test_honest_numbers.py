"""Simulated ways in which a validation could say more than it knows."""

import json

import numpy as np
import pandas as pd
import pytest
from slide_studies import change, small_study

from qpbridge.modelling.dataset import Dataset
from qpbridge.modelling.validation import validate
from qpbridge.modelling.verdict import verdict
from qpbridge.outputs import IDENTITY
from qpbridge.pipeline.run import run_study
from qpbridge.pipeline.runner import scratch_runner
from qpbridge.study.model_settings import ModelSettings
from qpbridge.study.outcome import Outcome

OUTCOME = Outcome("y", "no", "yes", {}, None, [], "")
QUICK = {"permutations": 0, "repeats": 1}


def noise(count, features):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(count, len(features))), columns=features)
    return table, pd.DataFrame({"patient": range(count), "outcome": ["no", "yes"] * (count // 2)})


def modelled(cli, table, folder, status=0):
    table.to_csv(folder / "t.csv", index=False)
    options = "--target outcome --patient patient --permutations 0 --repeats 1 --workers 1"
    return cli("model", folder / "t.csv", *options.split(), "--out", folder / "out", status=status)


def test_who_has_no_features_is_not_what_the_model_learns(cli, tmp_path):
    features, rows = noise(120, [f"f{n}" for n in range(20)])
    features[1:60:2] = np.nan
    assert "none of the model's features: 30." in modelled(cli, features.join(rows), tmp_path)
    found = json.loads((tmp_path / "out/metrics.json").read_text())
    modelled(cli, features.join(rows).dropna(), tmp_path)
    assert found == json.loads((tmp_path / "out/metrics.json").read_text()) | {"unmeasured_rows": 30}
    features[1:116:2] = np.nan
    assert "without the 58 rows that have no features" in modelled(cli, features.join(rows), tmp_path, 2)


def test_a_networks_features_come_with_a_warning(cli, tmp_path):
    features, rows = noise(20, ["risk.score"])
    assert "Networks learned" in modelled(
        cli, features.assign(**dict.fromkeys(IDENTITY, "a") | {**rows}), tmp_path
    )


@pytest.fixture(scope="module")
def nested():
    """A ready-made score that the first patient lacks, at two sites that differ in outcome."""
    features, rows = noise(40, ["risk.score"])
    features.iloc[0] = np.nan
    sites = pd.DataFrame({"site": np.where((rows["outcome"] == "yes") | (rows.index < 6), "A", "B")})
    data = Dataset(features, rows, rows[[]], sites, (features,) * 5)
    settings = ModelSettings(selector="raw", classifier=["score"], cut_at_zero=True, compare=False, **QUICK)
    with scratch_runner(1) as runner:
        return data, validate(data, OUTCOME, settings, runner, {"new": data.take(rows.index < 20)})


def test_a_patient_with_no_score_has_no_call_in_validation_or_from_the_saved_model(nested):
    data, validation = nested
    pd.testing.assert_series_equal(
        validation.predictions["predicted"], validation.saved.predict(data)["predicted"]
    )
    assert (validation.metrics["scored"], validation.metrics["external"]["new"]["scored"]) == (39, 19)
    assert sum("none of the model's features: 1." in sentence for sentence in verdict(validation)) == 2
    assert validation.metrics["fitted"] == "score, 1 feature"


def test_batches_that_networks_saw_are_not_said_to_be_inseparable(nested):
    [said] = [sentence for sentence in verdict(nested[1]) if "differ by site" in sentence]
    assert 'scheme = "sites"' in said


@pytest.mark.slow
@pytest.mark.parametrize("method", ["harmon2020", "eminaga2023"])
def test_a_test_sets_outcomes_change_no_score_and_predict_repeats_them(cli, tmp_path, method):
    path = small_study(method, tmp_path)
    patients = pd.read_csv(file := path.parent / "clinical.csv")
    outcome = "Nodes" if method == "harmon2020" else "Status"
    # The last, since a patient with annotated lymphocytes gets a detector that never saw them.
    tested = patients.groupby(outcome).cumcount(ascending=False) < 3
    patients["Use"] = np.where(tested, "test", "train")
    change(path, model={"scheme": "fixed", "assignment": "Use", "folds": 2}, training={"epochs": 2})
    found = []
    for shift in (0, 1):
        patients.loc[tested, outcome] = np.roll(patients.loc[tested, outcome], shift)
        patients.to_csv(file, index=False)
        found.append(
            run_study(path, workers=1, write_back=False).state.validation.predictions.dropna(
                subset="probability"
            )
        )
    assert not found[0]["outcome"].equals(found[1]["outcome"])
    cli("predict", path.parent / "results/model", path, "--out", tmp_path / "new", "--workers", 1)
    found.append(pd.read_csv(tmp_path / "new/predictions.csv", index_col="region").loc[found[0].index])
    for other in found[1:]:
        assert other.filter(like="probability").to_numpy() == pytest.approx(
            found[0].filter(like="probability").to_numpy()
        )
