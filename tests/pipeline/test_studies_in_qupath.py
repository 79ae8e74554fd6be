"""Whole runs with write-back, checked by what QuPath itself then finds in the project."""

import uuid

import pandas as pd
import pytest
import shapely

import qpbridge
from qpbridge.objects.table import object_table, positions
from qpbridge.qupath.doctor import diagnose
from qpbridge.qupath.project import read_project
from qpbridge.qupath.reading import read_image_objects
from qpbridge.qupath.results import Changes, data_digest, write_results
from qpbridge.qupath.writing import apply_results

pytestmark = pytest.mark.qupath


@pytest.mark.parametrize(
    ("engine", "settings"),
    [
        ("qupath", "[qupath.watershed]\nsigma_um = 1.2\n[cells]"),
        ("qupath", '[cells]\ndetector = "stardist"'),
        ("builtin", "[cells]"),
    ],
    ids=["watershed", "stardist", "builtin"],
)
def test_results_land_on_the_right_cores_and_a_second_run_changes_nothing(
    cli, study, edit, digests, engine, settings
):
    if "stardist" in settings and any(
        "StarDist extension" in what and remedy for what, _, remedy in diagnose()
    ):
        pytest.skip("QuPath lacks the StarDist extension")
    edit(study, 'engine = "builtin"', f'engine = "{engine}"')
    edit(study, "[cells]", settings)
    cli("run", study)
    results = study.parent / "results"
    predictions = pd.read_csv(results / "predictions.csv", index_col=["block", "label"])
    counts = pd.read_csv(results / "sections.csv").groupby("image")["cells"].sum()
    images = read_project(study.parent / "project")
    for image, objects in zip(images, read_image_objects(images, "paquo"), strict=True):
        cores = objects[objects["object_type"] == "tmaCore"].set_index("object_id")
        assert cores["name"].tolist() == [f"{row}-{column}" for row in "ABC" for column in (1, 2, 3)]
        written = cores.set_index("name")["qpbridge: ypT responder, probability"].dropna()
        assert written.to_dict() == pytest.approx(
            predictions.loc[image.metadata["Block"], "probability"].to_dict()
        )
        cells = objects[objects["object_type"] == "cell"]
        assert len(cells) == counts[image.name] > 500
        assert shapely.intersects_xy(cores["outline"][cells["parent_id"]].to_numpy(), positions(cells)).all()

    features, project = (results / "features.csv").read_bytes(), digests(study.parent / "project")
    cli("run", study)
    assert (results / "features.csv").read_bytes() == features
    assert digests(study.parent / "project") == project


def test_the_users_corrections_are_kept_and_used(cli, study):
    cli("run", study)
    project, results = study.parent / "project", study.parent / "results"
    before = pd.read_csv(results / "features.csv", index_col="region")
    objects = qpbridge.read_objects(project, images=["TMA1_HE.tif"])
    cells = objects[(objects["object_type"] == "cell") & (objects["core"] == "B-2")]
    corrected = cells[cells["classification"] != "Immune"].head(20).assign(classification="Immune")
    qpbridge.write_columns(corrected, ["classification"])

    cli("run", study)
    after = pd.read_csv(results / "features.csv", index_col="region")
    change = after["populations.fraction.Immune"] - before["populations.fraction.Immune"]
    assert change.pop("TMA1/B-2") == pytest.approx(20 / len(cells), abs=0.01)
    assert change.abs().max() < 1e-9
    classes = qpbridge.read_objects(project, images=["TMA1_HE.tif"]).set_index("object_id")["classification"]
    assert (classes[corrected["object_id"].array] == "Immune").all()


def test_an_annotation_on_the_he_reaches_the_marker_slides_and_feeds_no_feature(cli, study, tmp_path):
    project, features = study.parent / "project", study.parent / "results" / "features.csv"
    cli("run", study)
    before, he = features.read_bytes(), read_project(project)[0]
    core = qpbridge.read_objects(project, images=[he.name]).query("name == 'B-2'")["outline"].iloc[0]
    drawn = {"object_id": str(uuid.uuid4()), "object_type": "annotation", "classification": "Tumor"}
    disc = core.centroid.buffer(100)
    write_results(
        tmp_path / "drawn", [Changes(he, data_digest(he), object_table(drawn | {"outline": [disc]}))]
    )
    apply_results(project, tmp_path / "drawn")
    for _ in range(2):
        cli("run", study)
        carried = qpbridge.read_objects(project, images=["TMA1_Ki67.tif"]).query(
            "object_type == 'annotation'"
        )
        assert carried[["classification", "core"]].to_numpy().tolist() == [["Tumor", "B-2"]]
        assert carried.area.iloc[0] == pytest.approx(disc.area, rel=0.2)
        assert features.read_bytes() == before


def test_a_grid_from_dearray_loads_as_a_real_tma_grid(cli, study, tmp_path):
    project = study.parent / "project"
    cli("dearray", project, "--out", tmp_path / "cores")
    apply_results(project, tmp_path / "cores" / "qupath")
    cores = qpbridge.read_objects(project, images=["TMA2_P53.tif"], reader="paquo")
    assert cores["grid_column"].tolist() == [0, 1, 2] * 3
    assert cores["missing"].tolist() == [True] + [False] * 8
