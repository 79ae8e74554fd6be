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
    assert model(table[::-1], "--features", "signal,f1")["auc"] == pytest.approx(found["auc"], abs=0.01)
    assert model(table, "--ignore", "signal")["features"] == 12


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
