import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from qpanalysis.registration import Rigid
from qpanalysis.segmentation import guess_stain_kind
from qpanalysis.simulation import Biology, SimulatedCore, simulate_array
from qpbridge.objects.geojson import read_geojson
from qpbridge.objects.table import positions
from qpbridge.slides import Slide


def picture(path, pixels):
    Image.fromarray(pixels).save(path)
    return path


def core(seed=0):
    return SimulatedCore(Biology(grain=0.2), 300, seed)


def test_dearray_labels_each_core_and_fails_alone_on_what_is_no_array(cli, tmp_path, edit):
    array = simulate_array(1)
    images = picture(tmp_path / "a.png", array.image), picture(tmp_path / "b.png", array.image * 0 + 240)
    assert "FAILED b.png" in cli("dearray", *images, "--out", tmp_path / "out", "--workers", 1, status=1)
    cores = read_geojson(tmp_path / "out" / "a.geojson")
    assert (~cores["missing"]).tolist() == array.present.ravel().tolist()
    assert np.abs(positions(cores) - array.centres.reshape(-1, 2))[array.present.ravel()].max() < 10
    assert cores["name"].iloc[1] == "A-2"
    assert (tmp_path / "out" / "a.cores.jpg").is_file()
    cli("dearray", images[0], "--out", tmp_path / "out")
    edit(tmp_path / "out" / "a.geojson", '"A-2"', '"mine"')
    assert "holds objects of yours" in cli("dearray", images[0], "--out", tmp_path / "out", status=2)


def test_detect_finds_the_positive_cells_and_types_those_on_he(cli, tmp_path):
    ihc, he = core().section(0, 0.5, positive_share=0.5), core().section(0, 0.5)
    images = picture(tmp_path / "ihc.png", ihc.image), picture(tmp_path / "he.png", he.image)
    assert "has no pixel size" in cli("detect", *images, "--out", tmp_path, status=2)
    cli("detect", *images, "--pixel-size", 0.5, "--out", tmp_path, "--workers", 1)
    cli("detect", images[0], "--pixel-size", 0.5, "--out", tmp_path)  # its own file may be replaced
    counts = read_geojson(tmp_path / "ihc.geojson")["classification"].value_counts()
    assert counts["Positive"] == pytest.approx(ihc.positive.sum(), rel=0.1)
    assert counts["Negative"] == pytest.approx((~ihc.positive).sum(), rel=0.15)
    assert set(read_geojson(tmp_path / "he.geojson")["classification"]) <= {"Tumor", "Immune", "Stroma"}

    cli("features", tmp_path / "he.geojson", "--pixel-size", 0.5, "--out", tmp_path / "f.csv", "--workers", 1)
    assert 20 < pd.read_csv(tmp_path / "f.csv")["morphology.area_um2.mean"][0] < 60
    cli(
        "features", tmp_path / "ihc.geojson", "--pixel-size", 0.5, "--out", tmp_path / "f.csv", "--workers", 1
    )
    share = pd.read_csv(tmp_path / "f.csv")["populations.fraction.Positive"][0]
    assert share == pytest.approx(counts["Positive"] / counts.sum())


@pytest.mark.parametrize("size", [(), ("--pixel-size", 1)])
def test_register_moves_points_into_the_fixed_image(cli, tmp_path, size):
    pose, points = Rigid(110, 6, -4), np.array([[0, 0], [60, -40], [-70, 30]])
    fixed = picture(tmp_path / "f.png", core().section(0, 1).image)
    moving = picture(tmp_path / "m.png", core().section(1, 1, positive_share=0.3, pose=pose).image)
    pd.DataFrame(pose(points) + 180, columns=["X", "Y"]).assign(name=["a", "b", "007"]).to_csv(
        tmp_path / "p.csv"
    )
    cli("register", fixed, moving, "--points", tmp_path / "p.csv", *size, "--out", tmp_path / "out")
    moved = pd.read_csv(tmp_path / "out" / "points.csv")
    assert np.abs(moved[["X", "Y"]] - 180 - points).max(axis=None) < 6
    assert moved["name"].tolist() == ["a", "b", "007"]
    assert (json.loads((tmp_path / "out" / "scores.json").read_text())["error_um"] is None) == (not size)


def test_register_fails_on_two_different_cores(cli, tmp_path):
    images = [picture(tmp_path / f"{seed}.png", core(seed).section(0, 1).image) for seed in (1, 2)]
    assert "FAILED" in cli("register", *images, "--out", tmp_path / "out", status=1)
    assert json.loads((tmp_path / "out" / "scores.json").read_text())["passed"] is False


def test_the_stain_of_a_compressed_slide_is_told_from_its_colours(small_study):
    kinds = {path.stem: guess_stain_kind(Slide(path)) for path in small_study.glob("slides/TMA1*")}
    assert kinds == {"TMA1_HE": "he", "TMA1_Ki67": "hdab", "TMA1_P53": "hdab"}


def test_features_of_a_study_are_the_studys_own(cli, study, tmp_path):
    cli("features", study, "--out", tmp_path / "f.csv")
    assert (tmp_path / "f.csv").read_bytes() == (study.parent / "results" / "features.csv").read_bytes()


def test_predict_on_slides_repeats_the_training_features(cli, study, tmp_path, edit):
    edit(study, "threshold = [0.2, 0.4, 0.6]", "threshold = 9")  # the model's own settings win
    results = study.parent / "results"
    cli("predict", results / "model", study, "--out", tmp_path / "new")
    found, trained = (pd.read_csv(folder / "features.csv") for folder in (tmp_path / "new", results))
    pd.testing.assert_frame_equal(found, trained.drop(columns="outcome"))
    assert pd.read_csv(tmp_path / "new" / "predictions.csv")["in_training"].all()
    edit(study.parent / "images.csv", "TMA1_HE.tif,yes", "TMA1_HE.tif,no")
    edit(study.parent / "images.csv", "TMA2_HE.tif,yes", "TMA2_HE.tif,no")
    assert "is the stain of no image" in cli("predict", results, study, "--out", tmp_path / "new", status=2)


@pytest.mark.data
def test_features_of_several_projects_and_of_a_real_cell_table(cli, data, tmp_path):
    projects = [data / "qupath-written" / version / "project" for version in ("0.6.0", "0.7.0")]
    cli("features", *projects, "--sets", "morphology,measurements", "--out", tmp_path / "p.csv")
    assert len(pd.read_csv(tmp_path / "p.csv")) == 22

    table = pd.read_csv(data / "cells" / "vectra-lung" / "cells.csv.gz")
    table = table[table["patient_id"].isin(table["patient_id"].unique()[:3])]
    table.to_csv(cells := tmp_path / "cells.csv", index=False)
    layout = (
        "--units",
        "um",
        "--field-size",
        "674,504",
        "--origin",
        "slide",
        "--column",
        "region=patientImage_id",
    )
    markers = "--markers", "phenotype_ck,phenotype_cd8"
    printed = cli("features", cells, *layout, *markers, "--out", tmp_path / "v.parquet")
    assert "morphology was not computed" in printed
    found = pd.read_parquet(tmp_path / "v.parquet").set_index("region")["populations.density_per_mm2"]
    expected = table.groupby("patientImage_id").size() / (0.674 * 0.504)
    assert found.to_dict() == pytest.approx(expected.to_dict())
