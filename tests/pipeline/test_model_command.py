import json

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def model(cli, tmp_path):
    def run(table, *options, target="y", patient="id", status=0):
        if isinstance(table, pd.DataFrame):
            table.to_csv(table := tmp_path / "t.csv", index=False)
        common = "--target", target, "--patient", patient, "--out", tmp_path / "out", "--workers", 1
        printed = cli("model", table, *common, "--permutations", 0, *options, status=status)
        return printed if status else json.loads((tmp_path / "out" / "metrics.json").read_text())

    return run


@pytest.fixture
def fingerprints():
    """Simulated: three near copies of each patient, and an outcome that has nothing to do with them."""
    generator = np.random.default_rng(0)
    values = generator.normal(size=(40, 12)).repeat(3, axis=0) + generator.normal(0, 0.1, (120, 12))
    return (
        pd.DataFrame(values).add_prefix("f").assign(id=np.arange(40).repeat(3), y=np.arange(40).repeat(3) % 2)
    )


def test_splitting_rows_leaks_and_splitting_patients_does_not(model, fingerprints):
    assert model(fingerprints, "--split", "row")["auc"] > 0.9
    honest = model(fingerprints)
    assert honest["auc_ci"][0] < 0.5 < honest["auc_ci"][1]
    assert (honest["patients"], honest["rows"], honest["features"], honest["permutation_p"]) == (
        40,
        120,
        12,
        None,
    )


def test_the_order_of_rows_and_the_choice_of_columns(model, fingerprints):
    table = fingerprints.assign(signal=lambda t: t["f0"] + 5 * t["y"], site="x")
    found = model(table, "--features", "signal,f1", "--permutations", 19)
    assert found["auc"] > 0.9
    assert found["permutation_p"] == 0.05
    assert (again := model(table[::-1], "--features", "signal", "--features", "f1"))["features"] == 2
    assert again["auc"] == pytest.approx(found["auc"], abs=0.01)
    assert model(table, "--ignore", "signal")["features"] == 12


def test_a_row_number_is_no_feature(model, fingerprints, tmp_path):
    fingerprints.sort_values("y", ignore_index=True).assign(n=range(5, 125)).to_csv(tmp_path / "sorted.csv")
    assert model(tmp_path / "sorted.csv")["features"] == 12


def test_a_block_is_a_batch_and_a_copy_of_the_outcome_stops_the_model(model, fingerprints):
    found = model(fingerprints.assign(TMA=fingerprints["id"] // 20))
    assert (found["features"], list(found["batches"])) == (12, ["TMA"])
    table = fingerprints.assign(stage=fingerprints["y"] * 2 + fingerprints["id"] % 4 // 2)
    assert "'stage' alone determines the outcome" in model(table, status=2)
    assert model(table, "--allow", "stage")["auc"] > 0.9


def test_the_baseline_holds_numbers_and_text(model, fingerprints, tmp_path):
    table = fingerprints.assign(age=fingerprints["id"] % 7, sex=np.where(fingerprints["id"] % 3, "F", "M"))
    assert model(table, "--baseline", "age,sex", "--repeats", 2)["features"] == 15
    assert pd.read_csv(tmp_path / "out" / "comparison.csv")["model"].tolist() == [
        "this model",
        "clinical",
        "other",
    ]
    assert model(table, "--where", "age=1", "--where", "age=2")["patients"] == 12


def test_one_commands_results_are_safe_from_another(model, cli, fingerprints, tmp_path):
    model(fingerprints)
    options = "--time", "id", "--event", "y", "--out", tmp_path / "out"
    assert "holds the results of `model`" in cli("survival", tmp_path / "t.csv", *options, status=2)
    assert "is an earlier result" in model(tmp_path / "out" / "predictions.csv", status=2)


def test_predict_knows_its_training_rows_and_only_those(model, cli, fingerprints, tmp_path):
    def in_training(table):
        table.to_csv(tmp_path / "new.csv", index=False)
        cli("predict", tmp_path / "out", tmp_path / "new.csv", "--out", tmp_path / "new")
        return pd.read_csv(tmp_path / "new" / "predictions.csv")["in_training"]

    model(fingerprints, "--feature-count", 4)
    used = pd.read_csv(tmp_path / "out" / "chosen_features.csv").query("final")["feature"]
    assert in_training(fingerprints[[*used, "y"]].assign(id=fingerprints["id"] + 100)).all()
    assert len(in_training(fingerprints[:1].assign(**{used.iloc[0]: None}, y="pending"))) == 1

    coarse = fingerprints[["f0", "f1", "id", "y"]].round()
    model(coarse)
    assert in_training(coarse).all()
    assert not in_training(coarse.assign(id=coarse["id"] + 100)).any()


def test_a_studys_features_give_the_studys_result(model, small_study):
    found = model(small_study / "results" / "features.csv", target="outcome", patient="patient")
    expected = json.loads((small_study / "results" / "metrics.json").read_text())
    assert all(found[name] == expected[name] for name in ("patients", "rows", "features", "positive_class"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": 1}, (), "one class only"),
        ({"y": np.arange(120) % 2}, (), "different outcomes"),
        ({"f3": ["1.2.3"] + ["1"] * 119}, (), "'1.2.3' in row 2 is not a number"),
        ({}, ("--ignore", "f99"), "no column 'f99'"),
        ({}, ("--features", "y,f1"), "cannot be a feature"),
    ],
)
def test_bad_input(model, fingerprints, change, options, message):
    assert message in model(fingerprints.assign(**change), *options, status=2)


@pytest.mark.data
def test_the_leak_in_the_papers_own_table(model, data):
    table, options = (
        data / "mi2021" / "category5_model_table.csv",
        ("--where", "in_paper=1", "--ignore", "TMA"),
    )
    by_row, by_patient = (
        model(table, *options, "--split", split, target="nonresponder", patient="Case")
        for split in ("row", "patient")
    )
    assert (by_row["rows"], by_row["patients"], by_row["features"]) == (142, 52, 18)
    assert 0.66 <= by_row["auc"] <= 0.80
    assert 0.09 <= by_row["auc"] - by_patient["auc"] <= 0.25
