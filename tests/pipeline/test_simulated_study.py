import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from qpbridge.pipeline.run import run_study


@pytest.mark.slow
def test_the_demo_finds_its_planted_effect(cli, tmp_path):
    printed = cli("demo", "--out", tmp_path / "demo")
    results = tmp_path / "demo" / "results"
    metrics = json.loads((results / "metrics.json").read_text())
    assert metrics["auc"] >= 0.8
    assert metrics["auc_ci"][0] < metrics["auc"] < metrics["auc_ci"][1]
    assert metrics["permutation_p"] <= 0.05
    assert (metrics["patients"], metrics["rows"], metrics["split"]) == (21, 42, "patient")
    assert "Simulated" in printed
    page = (results / "report.html").read_text("utf-8")
    for part in (
        "Simulated data",
        "Cohort flow",
        "Core map",
        "ROC curve",
        "Features chosen",
        "Cycles is not above 2",
    ):
        assert part in page
    assert (pd.read_csv(results / "sections.csv")["dice"].dropna() > 0.85).mean() > 0.95


def test_the_sample_project_is_small_and_ready_to_run_wherever_it_lies(cli, tmp_path):
    sample = shutil.copytree(Path(__file__).parents[2] / "sample_projects" / "mi2021", tmp_path / "copy")
    assert sum(path.stat().st_size for path in sample.glob("slides/*")) < 9e6
    assert "Places in the arrays: 30, of which 26 are used" in cli("check", sample / "study.toml")


def test_each_core_has_the_patient_of_its_own_block(small_study):
    features = pd.read_csv(small_study / "results" / "features.csv")
    assert len(features) == 16
    for row in features.itertuples():
        grid = pd.read_csv(small_study / "maps" / f"{row.block}.csv", index_col=0)
        assert grid.loc[row.label[0], row.label[2:]] == row.patient
    assert all(name.isascii() for name in features)
    assert {
        "morphology.area_um2.mean",
        "populations.cross_k_area.Tumor.Immune",
        "ihc.cross_k_area.Ki67.P53",
    } < {*features}


def test_the_auc_can_be_recomputed_from_the_saved_scores(small_study):
    scores = pd.read_csv(small_study / "results" / "scores.csv")
    assert (scores.groupby(["repeat", "patient"])["fold"].nunique() == 1).all()
    patients = scores.groupby(["repeat", "fold", "patient", "outcome"], as_index=False)["decision"].mean()
    aucs = [
        roc_auc_score(f["outcome"] == "responder", f["decision"])
        for _, f in patients.groupby(["repeat", "fold"])
    ]
    assert np.mean(aucs) == pytest.approx(
        json.loads((small_study / "results" / "metrics.json").read_text())["auc"]
    )


def test_a_moved_study_recomputes_nothing(study, small_study):
    assert run_study(study, write_back=False).state.runner.computed == 0
    for name in ("features.csv", "predictions.csv", "report.html"):
        assert (study.parent / "results" / name).read_bytes() == (small_study / "results" / name).read_bytes()


@pytest.mark.slow
def test_one_worker_and_no_cache_give_the_same_bytes(study, small_study):
    shutil.rmtree(study.parent / ".qpbridge")
    run_study(study, workers=1, write_back=False)
    for name in ("features.csv", "predictions.csv", "metrics.json"):
        assert (study.parent / "results" / name).read_bytes() == (small_study / "results" / name).read_bytes()


def test_an_edited_outcome_recomputes_no_image(study, edit):
    edit(study, 'positive = "responder"', 'positive = "non-responder"')
    edit(study, "permutations = 9", "permutations = 0\ncompare = false")
    assert run_study(study, write_back=False).state.runner.computed == 8  # six folds, the fit, and the blocks


@pytest.mark.slow
def test_a_damaged_cache_is_made_again(study, small_study):
    files = sorted((study.parent / ".qpbridge").iterdir())
    for path in files[::7]:
        path.write_text("{") if path.suffix == ".task" else path.unlink()
    run_study(study, write_back=False)
    assert (study.parent / "results/features.csv").read_bytes() == (
        small_study / "results/features.csv"
    ).read_bytes()


def test_check_lists_both_sides_of_the_join_and_changes_nothing(cli, study, edit, digests):
    edit(study.parent / "clinical.csv", "SIM-002", "SIM-2")
    edit(study, "above = 2", "above = 1")
    shutil.rmtree(study.parent / ".qpbridge")
    before = digests(study.parent)
    printed = cli("check", study)
    assert "with a region but no clinical row (1): SIM-002." in printed
    assert "with a clinical row but no region (1): SIM-2." in printed
    assert "'SIM-002' and 'SIM-2'" in printed
    assert "2 left out, not in the clinical table" in printed
    assert digests(study.parent) == before


def test_a_corrupt_slide_fails_alone(cli, study):
    (study.parent / "slides" / "TMA2_P53.tif").write_bytes(b"not a slide")
    assert "FAILED TMA2_P53.tif" in cli("run", study, "--no-write-back", status=1)
    features = pd.read_csv(study.parent / "results" / "features.csv")
    assert features["ihc.density_per_mm2.P53"].isna().tolist() == (features["block"] == "TMA2").tolist()
    assert features["ihc.density_per_mm2.Ki67"].notna().all()


def test_without_an_outcome_the_old_model_does_not_linger(cli, study):
    study.write_text(study.read_text("utf-8").partition("[outcome]")[0], "utf-8")
    (study.parent / "results" / "notes.txt").write_text("mine")
    cli("run", study, "--no-write-back")
    left = {path.name for path in (study.parent / "results").iterdir()}
    assert {"features.csv", "report.html", "notes.txt"} < left
    assert not left & {"model", "metrics.json", "predictions.csv", "survival.json"}


def test_the_users_own_files_are_not_overwritten(cli, study, tmp_path):
    (tmp_path / "features.csv").write_text("mine")
    assert "did not write" in cli("run", study, "--out", tmp_path, status=2)
    assert (tmp_path / "features.csv").read_text() == "mine"
    assert "would be overwritten" in cli("init", study.parent / "project", "--out", study, status=2)
    assert "not an empty folder" in cli("demo", "--out", tmp_path, status=2)


def test_names_stay_text_in_the_report(cli, study, edit):
    edit(study, '"Simulated TMA study"', '"<script>alert(1)</script>"')
    for name in ("clinical.csv", "maps/TMA1.csv"):
        path = study.parent / name
        path.write_text(path.read_text().replace("SIM-001", "=<b>1"))
    cli("run", study, "--no-write-back")
    page = (study.parent / "results" / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "=&lt;b&gt;1" in page
    assert ",'=<b>1," in (study.parent / "results" / "predictions.csv").read_text()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("study.toml", "threshold = [", "treshold = [", "Did you mean 'threshold'"),
        ("study.toml", 'markers."Ki67"', 'markers."Ki76"', "Did you mean 'Ki67'"),
        ("study.toml", '"mi2021"', '"mi2012"', "Did you mean 'mi2021'"),
        ("study.toml", "# sets = [", 'sets = ["morfology"] #', "no feature set 'morfology'"),
        ("study.toml", "# include = [", "include = [", "which no annotation has"),
        ("study.toml", "above = 2", "below = 3", "one class only"),
        ("study.toml", 'block = "TMA2"', 'block = "TMA1"', "two maps"),
        ("clinical.csv", "SIM-002", "SIM-001", "patient SIM-001 is in rows 2, 3"),
        ("images.csv", "TMA2,Ki67", "TMA1,Ki67", "If they are rescans"),
        ("images.csv", "TMA2_P53.tif,yes,,", "TMA2_P53.tif,yes,other,", "different cohorts"),
        ("images.csv", "TMA2,P53,,", "TMA2,P53,,500", "no slide scanner gives"),
        ("images.csv", "TMA2_P53.tif", "TMA2_P54.tif", "missing from the sources: TMA2_P54.tif"),
        ("maps/TMA1.csv", "A,,", "A,SIM-001,", None),
    ],
)
def test_bad_input_is_named_and_changes_nothing(cli, study, edit, digests, file, old, new, message):
    edit(study.parent / file, old, new)
    before = digests(study.parent / "project"), digests(study.parent / "results")
    if message is None:  # a mapped core that is absent is an exclusion, and no error
        assert "missing core" in cli("check", study)
    else:
        assert message in cli("run", study, status=2)
    assert (digests(study.parent / "project"), digests(study.parent / "results")) == before


def test_a_mirrored_map_stops_the_run(cli, study):
    path = study.parent / "maps" / "TMA1.csv"
    pd.read_csv(path, index_col=0).iloc[:, ::-1].to_csv(path, header=False, index=False)
    assert "only if the section is" in cli("run", study, status=2)


def test_a_missing_slide_is_named_and_can_be_found_again(cli, tmp_path, edit):
    from qpbridge.demo.study import simulate_study

    study = simulate_study(tmp_path / "a", blocks=1, shape=(3, 5), workers=1)
    (tmp_path / "a" / "slides").rename(tmp_path / "archive")
    assert "The slide of TMA1_HE.tif is missing" in cli("run", study, status=2)
    edit(study, "sources", 'slide_folders = "../archive"\nsources')
    assert "ready to run" in cli("check", study)


@pytest.mark.slow
def test_init_on_a_folder_of_slides_gives_the_same_features(cli, study, small_study, tmp_path):
    for path in study.parent.glob("slides/TMA2*"):
        path.unlink()
    cli(
        "init",
        study.parent / "slides",
        "--map",
        study.parent / "maps" / "TMA1.csv",
        "--out",
        study.parent / "folder.toml",
    )
    images = pd.read_csv(study.parent / "folder-images.csv")
    assert images[["block", "stain"]].to_numpy().tolist()[:3] == [
        ["TMA1", "H&E"],
        ["TMA1", "Ki67"],
        ["TMA1", "P53"],
    ]
    cli("run", study.parent / "folder.toml", "--out", tmp_path / "out")
    expected = pd.read_csv(small_study / "results" / "features.csv").drop(columns="outcome")[:8]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "features.csv"), expected, check_dtype=False)


def test_workers_write_the_same_results_for_qupath_as_the_main_process(study, small_study, monkeypatch):
    monkeypatch.setattr("qpbridge.pipeline.runner._ROWS_WORTH_WORKERS", 0)
    monkeypatch.setattr("qpbridge.pipeline.write_back.write_image", None)  # here, but not in a worker
    run_study(study, workers=2, write_back=False)
    ours, usual = (
        {path.name: path.read_bytes() for path in folder.glob("results/qupath/*.zip")}
        for folder in (study.parent, small_study)
    )
    assert len(ours) == 6
    assert ours == usual
