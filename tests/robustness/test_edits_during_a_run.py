"""A project is edited between a run's reading and its writing, in real QuPath."""

import uuid

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile

import qpbridge
from qpbridge.demo.study import simulate_study
from qpbridge.objects.table import object_table
from qpbridge.pipeline import run
from qpbridge.qupath.project import create_project, read_project
from qpbridge.qupath.results import Changes, data_digest, write_results
from qpbridge.qupath.writing import apply_results

pytestmark = pytest.mark.qupath


def change(image, *objects, removed=()):
    added = object_table(pd.DataFrame(objects).to_dict("list") or {"outline": []})
    write_results(
        folder := image.project.parents[1] / "edit", [Changes(image, data_digest(image), added, removed)]
    )
    apply_results(image.project, folder)


def shape(kind, outline, name=None, classification=None):
    described = {"object_type": kind, "name": name, "classification": classification}
    return {"object_id": str(uuid.uuid4()), "outline": outline, **described}


@pytest.fixture
def meanwhile(monkeypatch):
    def arrange(edit, usual=run.write_study_report):
        monkeypatch.setattr(run, "write_study_report", lambda *given: (usual(*given), edit()))

    return arrange


def test_stale_regions_are_listed_and_the_others_get_their_results(cli, tmp_path, meanwhile):
    tifffile.imwrite(tmp_path / "a.tif", np.full((100, 600, 3), 230, np.uint8), photometric="rgb")
    [image] = read_project(create_project(tmp_path / "project", [tmp_path / "a.tif"], pixel_size_um=1))
    names = ["kept", "noted", "redrawn", "deleted", "ignored", "corrected"]
    regions = {
        n: shape("annotation", shapely.box(100 * i, 0, 100 * i + 90, 90), n) for i, n in enumerate(names)
    }
    cells = [
        shape("detection", shapely.Point(100 * i + x, y).buffer(3), classification="Tumor")
        for i in range(6)
        for x in (20, 40, 60)
        for y in (20, 40, 60)
    ]
    change(image, *regions.values(), *cells)
    study = tmp_path / "study.toml"
    study.write_text(
        'sources = "project"\n[tissue]\ndetect = false\n'
        '[features]\nsets = ["morphology"]\nwrite_cells = true\n'
    )

    def edit():
        change(
            image, removed=[one["object_id"] for one in (regions["redrawn"], regions["deleted"], cells[-1])]
        )
        change(
            image,
            regions["redrawn"] | {"outline": shapely.box(200, 0, 250, 90)},
            shape("annotation", shapely.box(110, 10, 115, 15), "a note"),
            shape("annotation", shapely.box(410, 10, 430, 30), classification="Ignore*"),
        )

    meanwhile(edit)
    assert "edited during the run" in cli("run", study)
    assert pd.read_csv(tmp_path / "results" / "stale_regions.csv").to_numpy().tolist() == [
        ["a.tif/redrawn", "it was edited on a.tif"],
        ["a.tif/deleted", "it was deleted on a.tif"],
        ["a.tif/ignored", "an annotation in it was edited on a.tif"],
        ["a.tif/corrected", "its cells were edited on a.tif"],
    ]
    objects = qpbridge.read_objects(image.project)
    written = objects[objects.filter(like="qpbridge: ").notna().any(axis=1)]
    assert {*written["object_id"]} == {cell["object_id"] for cell in cells[:18]}
    assert {*objects["name"].dropna()} == {*names, "a note"} - {"deleted"}


def test_an_edit_to_our_own_cells_makes_one_core_stale_on_every_section(cli, tmp_path, meanwhile):
    study = simulate_study(tmp_path, blocks=1, shape=(3, 3))
    study.write_text(study.read_text("utf-8").partition("[outcome]")[0], "utf-8")
    cli("run", study)
    before = qpbridge.read_objects(tmp_path / "project")
    cells = before.query("image == 'TMA1_HE.tif' and object_type == 'cell' and core == 'B-2'")
    meanwhile(
        lambda: qpbridge.write_columns(cells.head(3).assign(classification="Other"), ["classification"])
    )
    study.touch()  # or the run would stop at a glance
    cli("run", study)
    assert pd.read_csv(tmp_path / "results" / "stale_regions.csv")["region"].tolist() == ["TMA1/B-2"]
    after = qpbridge.read_objects(tmp_path / "project")
    cores = after[after["object_type"] == "tmaCore"]
    assert (cores["qpbridge: measured"].isna() == (cores["name"] == "B-2")).all()
    assert (after["classification"] == "Other").sum() == 3
    assert {*before.query("core != 'B-2'")["object_id"]} < {*after["object_id"]}
