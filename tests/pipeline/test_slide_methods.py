"""The four whole-slide methods, from simulated slides to results and on to new slides."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from slide_studies import change, copied, small_study

from qpanalysis.slide_simulation import Histology, simulate_slide
from qpbridge.demo.slides import write_pyramid
from qpbridge.objects.geojson import read_geojson, write_geojson
from qpbridge.objects.table import object_table
from qpbridge.pipeline.run import run_study


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Each method's small study, run once, with its state."""
    found = {}

    def run(method):
        if method not in found:
            path = small_study(method, tmp_path_factory.mktemp(method))
            found[method] = path, run_study(path, write_back=False).state
        return found[method]

    return run


def table(path, name, **options):
    return pd.read_csv(path.parent / "results" / f"{name}.csv", **options)


def new_slide(folder, name, atypia, seed=99):
    folder.mkdir(exist_ok=True)
    slide = simulate_slide(Histology(atypia=atypia, tumour_share=0.8), 768, 1.0, seed)
    write_pyramid(folder / f"{name}.tif", slide.image, 1.0)
    drawn = {"object_type": "annotation", "classification": "Tumor", "outline": [slide.tumour]}
    write_geojson(object_table(drawn), folder / f"{name}.geojson")


def test_xu_finds_the_tumour_and_weighs_its_exemplars(ran):
    path, _ = ran("xu2019")
    assert table(path, "tumour_detector")["accuracy"].item() > 0.8
    tiles = read_geojson(path.parent / "results/objects/SIM-001.tif.geojson")
    tumour = read_geojson(path.parent / "slides/SIM-001.geojson")["outline"].item()
    inside = tiles.intersection(tumour).area / tiles.area
    called = tiles["classification"].str.startswith("Tumor")
    assert called[inside > 0.9].mean() > 0.8 > 0.2 > called[inside < 0.1].mean()
    assert tiles["qpbridge: exemplar weight"].sum() == called.sum()
    compared = ["this model", "no_detection", "no_normalisation", "no_clustering", "lbp"]
    assert table(path, "comparison")["model"].tolist() == compared
    assert table(path, "feature_curve")["count"].tolist() == [1, 2]


def test_no_slide_is_scored_by_a_detector_that_saw_its_annotations(ran, tmp_path):
    path, before = ran("xu2019")
    path = copied(path, tmp_path)
    wrong = {"object_type": "annotation", "classification": "Tumor", "outline": [shapely.box(0, 0, 384, 768)]}
    write_geojson(object_table(wrong), path.parent / "slides/SIM-001.geojson")
    change(path, model={"compare": False})
    after = run_study(path).state
    old, new = (
        np.array([s.scores["tumour"].fingerprint for s in state.sections]) for state in (before, after)
    )
    assert (old == new).tolist() == [True] + [False] * 15


def test_yin_compares_classifiers_and_patterns_and_draws_its_masks(ran):
    path, _ = ran("yin2020")
    compared = table(path, "comparison", index_col="model")["auc"]
    assert len(compared) == 11
    assert compared["logistic regression"] > 0.8
    assert table(path, "predictions").groupby("patient").size().eq(2).all()
    assert table(path, "scores").groupby("patient")["fold"].nunique().eq(1).all()
    drawn = read_geojson(path.parent / "results/objects/SIM-001_field1.png.geojson")
    assert sorted(drawn["name"]) == ["Cracks", "Nests", "Stroma"]
    assert (path.parent / "results/figures/k-means.svg").is_file()


@pytest.mark.parametrize("method", ["harmon2020", "eminaga2023"])
def test_no_network_scores_a_patient_that_it_saw_or_that_its_fold_tests(ran, method):
    path, state = ran(method)
    nested, scores = state.nested, table(path, "scores")
    assert len(nested.trainings) == 3 + 3 + 1
    assert all(region not in nested.trainings[number] for region, number in nested.overall.items())
    for fold, assigned in enumerate(nested.by_fold):
        tested = set(scores.loc[scores["fold"] == fold, "region"])
        for region, number in assigned.items():
            assert not {region, *tested} & set(nested.trainings[number])


def test_harmon_has_716_features_three_models_and_maps_for_qupath(ran):
    path, state = ran("harmon2020")
    assert state.features.filter(regex=r"^maps\.").shape == (18, 716)
    compared = table(path, "comparison", index_col="model")
    assert compared.index.tolist() == ["this model", "clinical", "combined", "share of patches"]
    assert compared["delong_p"].drop("clinical").between(0, 1).all()
    tiles = read_geojson(path.parent / "results/objects/SIM-001.tif.geojson")
    drawn = read_geojson(path.parent / "slides/SIM-001.geojson").set_index("classification")["outline"]
    assert tiles.centroid.within(drawn["Tumor"].buffer(1)).all()
    assert tiles["qpbridge: probability, mean"].mean() == pytest.approx(
        state.features["maps.summary.mean.mean"].iloc[0], abs=1e-5
    )
    found, truly = (
        tiles["qpbridge: probability, lymphocytes"] > 0.5,
        tiles.centroid.within(drawn["Lymphocytes"]),
    )
    assert (found == truly).mean() > 0.85


def test_eminaga_calls_high_risk_above_zero_and_follows_survival(ran):
    path, state = ran("eminaga2023")
    scores = table(path, "scores", index_col="region")
    for fold, features in enumerate(state.by_fold):
        own = scores[scores["fold"] == fold]
        assert ((own["probability"] >= 0.5) == (features.loc[own.index, "risk.score"] > 0)).all()
    assert table(path, "learning_curves")["validation_c_index"].between(0, 1).any()
    others = json.loads((path.parent / "results/other_survival.json").read_text())["analyses"]
    assert list(others) == ["unadjusted", "by Stage"]
    assert table(path, "screen")["signature"].tolist() == ["Subtype", "FGFR3"]


@pytest.mark.parametrize("method", ["xu2019", "harmon2020", "eminaga2023"])
def test_a_saved_model_predicts_one_new_patient_as_it_does_among_others(cli, ran, tmp_path, method):
    path, _ = ran(method)
    model = shutil.copytree(path.parent / "results/model", tmp_path / "model")
    assert {file.suffix for file in model.iterdir()} <= {".json", ".safetensors"}
    new_slide(tmp_path / "new", "A", 0.8)
    cli("predict", model, tmp_path / "new", "--out", tmp_path / "alone")
    for suffix in (".tif", ".geojson"):
        for file in path.parent.glob(f"slides/SIM-001{suffix}"):
            shutil.copy(file, tmp_path / "new")
    cli("predict", model, tmp_path / "new", "--out", tmp_path / "both")
    alone, both = (pd.read_csv(tmp_path / name / "predictions.csv") for name in ("alone", "both"))
    assert 0 < alone["probability"].item() == pytest.approx(both["probability"][0])
    assert both["in_training"].tolist() == [False, True]


def test_a_corrupt_slide_loses_its_patient_and_no_other(cli, ran, tmp_path):
    path = copied(ran("xu2019")[0], tmp_path)
    slide = path.parent / "slides/SIM-016.tif"
    slide.write_bytes(slide.read_bytes()[:200])
    assert "FAILED SIM-016.tif" in cli("run", path, status=1)
    assert len(table(path, "predictions")) == 15


def test_an_external_cohort_trains_no_network(ran, tmp_path):
    path = copied(ran("harmon2020")[0], tmp_path)
    images, patients = pd.read_csv(path.parent / "images.csv"), pd.read_csv(path.parent / "clinical.csv")
    images["cohort"] = np.where(
        patients.groupby("Nodes").cumcount(ascending=False) < 3, "test", "development"
    )
    images.to_csv(path.parent / "images.csv", index=False)
    change(path, model={"external": ["test"], "predictors": ["Age"]}, training={"epochs": 2})
    nested = run_study(path).state.nested
    tested = images.loc[images["cohort"] == "test", "image"]
    assert not any(training.isin(tested).any() for training in nested.trainings)
    assert nested.overall[tested].eq(nested.final).all()
    assert table(path, "external_comparison")["model"].tolist() == ["this model", "clinical", "combined"]
    assert table(path, "external_predictions")["combined_probability"].between(0, 1).all()


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("yin2020", {"tumour": {"learn": ["Tumor"]}}, "[tumour] is for xu2019"),
        ("xu2019", {"tumour": {"learn": ["Tumour"]}}, "which no annotation has"),
        ("harmon2020", {"model": {"permutations": 9}}, "train every network again"),
        ("harmon2020", {"model": {"scheme": "leave_one_out"}}, "folds of patients"),
        ("eminaga2023", {"training": {"epoch": 3}}, "no setting 'epoch'"),
    ],
)
def test_check_refuses_what_cannot_run(cli, ran, tmp_path, method, changes, message):
    path = copied(ran(method)[0], tmp_path)
    change(path, **changes)
    assert message in cli("check", path, status=2)


def test_without_pytorch_the_command_to_install_it_comes_before_any_work(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert "pip install" in cli("demo", "--method", "harmon2020", "--out", tmp_path / "demo", status=2)
    assert not (tmp_path / "demo").exists()


@pytest.mark.slow
def test_lymphocytes_can_come_from_typed_cells_and_the_backbone_can_be_tuned(cli, ran, tmp_path):
    path = copied(ran("harmon2020")[0], tmp_path)
    counted = {"learn": [], "cells": ["Tumor", "Stroma", "Immune"], "least_cells": 1}
    change(path, lymphocytes=counted, backbone={"fine_tune": True}, training={"epochs": 1})
    cli("run", path)
    shown = read_geojson(path.parent / "results/objects/SIM-001.tif.geojson")[
        "qpbridge: probability, lymphocytes"
    ]
    assert (shown / 2 / (1 - shown)).sum() == pytest.approx(table(path, "sections")["cells"][0], rel=0.05)
    new_slide(tmp_path / "new", "A", 0.8)
    assert "for 1 of 1" in cli(
        "predict", path.parent / "results/model", tmp_path / "new", "--out", tmp_path / "out"
    )


@pytest.mark.slow
def test_a_searched_architecture_is_the_one_that_predicts(cli, ran, edit, tmp_path):
    path = copied(ran("eminaga2023")[0], tmp_path)
    edit(path, "# [search]", "[search]")
    change(path, search={"budget": 2}, training={"epochs": 1})
    cli("run", path, "--no-write-back")
    saved = json.loads((path.parent / "results/model/model.json").read_text())["recipe"]["settled"][
        "networks"
    ]
    best = table(path, "architecture_search").drop(columns="balanced_accuracy").iloc[0]
    assert best.to_dict().items() <= saved["tiles"].items()
    new_slide(tmp_path / "new", "A", 0.8)
    assert "for 1 of 1" in cli(
        "predict", path.parent / "results/model", tmp_path / "new", "--out", tmp_path / "out"
    )
