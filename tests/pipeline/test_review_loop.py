"""The queue, the script that steps through it, and the record of edits. All studies are simulated."""

import json
import shutil
import uuid
from dataclasses import replace

import pandas as pd
import pytest
import shapely

import qpbridge
from qpbridge.objects.geojson import write_geojson
from qpbridge.objects.table import join_tables, object_table
from qpbridge.pipeline.edit_history import EditHistory
from qpbridge.pipeline.review_queue import queue_measurements, rank_regions
from qpbridge.pipeline.run import run_study
from qpbridge.pipeline.sections import Alignment, Problem
from qpbridge.pipeline.snapshots import Census, Drawn, Snapshot, changes
from qpbridge.pipeline.upkeep import clear_cache
from qpbridge.pipeline.write_back import apply_changes, write_changes
from qpbridge.qupath.headless import Step, run_on_project

HE = "TMA1_HE.tif"


@pytest.fixture(scope="module")
def finished(small_study, tmp_path_factory):
    copy = shutil.copytree(small_study, tmp_path_factory.mktemp("queue") / "study")
    return run_study(copy / "study.toml", write_back=False).state


def predicting(state, wrongness):
    """With these probabilities of the wrong class, and none for the other regions."""
    outcome, table = state.predictions
    wrong = pd.Series(wrongness, dtype=float).reindex(table.index).fillna(0)
    probability = wrong.where(table["outcome"] == outcome.negative, 1 - wrong)
    return replace(state, predictions=(outcome, table.assign(probability=probability)))


def test_the_queue_ranks_failures_then_checks_then_registrations_then_errors(finished):
    state = predicting(finished, {"TMA1/A-2": 0.81, "TMA1/B-1": 0.79, "TMA2/B-1": 0.99, "TMA2/C-3": 0.9})
    sections = {section.key: section for section in state.sections}
    changed = {
        ("TMA1_Ki67.tif", "B-2"): {"alignments": {HE: Alignment(False, "too little overlap")}},
        ("TMA1_P53.tif", "C-1"): {"problem": Problem("folded")},
        ("TMA1_P53.tif", "C-2"): {"problem": Problem("wholly ignored")},
        ("TMA1_P53.tif", "C-3"): {"problem": Problem("folded"), "patient": None},
        ("TMA2_HE.tif", "C-3"): {"values": {"pen_mm2": 1e3}},
        ("TMA2_P53.tif", "A-2"): {"problem": Problem("no cores", failed=True), "object_id": None},
        ("TMA2_P53.tif", "A-3"): {"problem": Problem("no cores", failed=True), "object_id": None},
    }
    sound = state.changed(replace(section, alignments={}) for section in state.sections)
    state = rank_regions(sound.changed(replace(sections[key], **new) for key, new in changed.items()))
    queue = state.review.tables["review"]
    assert queue[["rank", "region", "image", "kind"]].to_numpy().tolist() == [
        [1, "TMA2", "TMA2_P53.tif", "failed step"],
        [2, "TMA1/C-1", "TMA1_P53.tif", "failed quality check"],
        [3, "TMA2/C-3", "TMA2_HE.tif", "failed quality check"],
        [3, "TMA2/C-3", "TMA2_HE.tif", "confident error"],
        [4, "TMA1/B-2", "TMA1_Ki67.tif", "failed registration"],
        [5, "TMA2/B-1", "TMA2_HE.tif", "confident error"],
        [6, "TMA1/A-2", HE, "confident error"],
    ]
    assert queue["reason"][5].count("the model is 99% sure")
    marks = queue_measurements(state, [s for s in state.sections if s.image.name == "TMA2_HE.tif"])
    assert marks["review rank"].dropna().to_dict() == {"TMA2/B-1": 5, "TMA2/C-3": 3}
    assert marks.loc["TMA2/C-3"].dropna().index[1:].tolist() == [
        "review, failed quality check",
        "review, confident error",
    ]


def kinds(before, after):
    return [kind for _, kind, _ in changes(before, after)]


def test_what_counts_as_an_edit():
    def image(outlines=(), cells=(), **parts):
        return Snapshot("block", dict(outlines), dict(cells), **parts)

    core, cells = Drawn("A", "core", 1, moot=True), Census(1, 1, {"Tumor": 3})
    ours = image({"a": core}, {"A": cells})
    by_settings = image({"a": replace(core, shape=2)}, {"A": Census(2, 2)})
    assert kinds(ours, by_settings) == kinds(ours, image()) == []
    taken = image({"a": replace(core, moot=False)}, {"A": replace(cells, ours=False)})
    assert kinds(ours, taken) == kinds(taken, ours) == []
    assert kinds(taken, replace(taken, cells={"renamed": taken.cells["A"]})) == []
    assert kinds(taken, replace(taken, used=False)) == ["excluded"]
    fewer = replace(taken, cells={"A": Census(2, 2, {"Tumor": 1}, ours=False)})
    assert [*changes(ours, fewer)] == [("A", "cells added or deleted", "Tumor -2")]
    ignored = Drawn("A", "Ignore* annotation", 5, effect="excluded")
    assert kinds(image(), image({"x": ignored})) == ["excluded"]
    assert kinds(image({"x": ignored}), image()) == ["included"]
    assert kinds(image({"x": ignored}), image({"exported again": ignored})) == []
    assert kinds(image({"x": Drawn("A", "annotation", 5, moot=True)}), image({"x": ignored})) == ["excluded"]


def test_a_record_of_format_1_opens(tmp_path):
    (tmp_path / "a.edits.json").write_text("""{"format": 1, "predictions_shown": true,
        "edits": [{"round": 1, "region": "B/A-1", "image": "a", "kind": "excluded", "detail": "",
                   "after_predictions": true}],
        "images": {"a": {"block": "B", "used": true,
            "outlines": {"core 0 0": {"region": "B/A-1", "what": "core A-1", "shape": 18446744073709551615,
                                      "missing": true, "effect": "included", "moot": false}},
            "cells": {"B/A-1": {"shapes": 1, "labels": 2, "classes": {"Tumor": 3}, "ours": false}}}}}""")
    history = EditHistory.load(tmp_path / "a.toml")
    assert history.counts()["by_region"] == {"B/A-1": {"excluded": {"edits": 1, "after_predictions": 1}}}
    assert history.images["a"].outlines["core 0 0"].shape == 2**64 - 1


def draw(folder, number, *, right=500, reclassified=0, ignored=False):
    """A patient's GeoJSON: one region, with a cell every 10 px that is larger for odd patients."""
    cells = [shapely.Point(5 + 10 * n, 50).buffer(2 + number % 2 + number / 50) for n in range(40)]
    classes = ["Stroma"] * reclassified + ["Tumor"] * (40 - reclassified)
    areas = [shapely.box(0, 0, right, 100), *[shapely.box(0, 0, 100, 100)] * ignored]
    annotations = {"name": ["core", None][: len(areas)], "classification": [None, "Ignore*"][: len(areas)]}
    objects = join_tables(
        [
            object_table({"object_type": "detection", "outline": cells, "classification": classes}),
            object_table({"object_type": "annotation", "outline": areas, **annotations}),
        ]
    )
    ids = [str(uuid.UUID(int=n + 1)) for n in objects.index]
    write_geojson(objects.assign(object_id=ids), folder / "objects" / f"P{number}.geojson")


@pytest.fixture
def drawn(tmp_path):
    """A study of such files, as yet with no outcome."""
    (folder := tmp_path / "study").joinpath("objects").mkdir(parents=True)
    for number in range(12):
        draw(folder, number)
    (folder / "images.csv").write_text("image,patient\n" + "".join(f"P{n}.geojson,P{n}\n" for n in range(12)))
    (folder / "clinical.csv").write_text("ID,Grade\n" + "".join(f"P{n},{'AB'[n % 2]}\n" for n in range(12)))
    (folder / "study.toml").write_text(
        'sources = "objects"\nimage_table = "images.csv"\npixel_size_um = 1\n'
        '[[clinical]]\nfile = "clinical.csv"\npatient = "ID"\n[features]\nsets = ["morphology"]\n'
    )
    return folder / "study.toml"


@pytest.mark.parametrize(
    ("text", "message"), [("{", "backup"), ('{"format": 1}', "backup"), ('{"format": 2}', "later version")]
)
def test_a_record_that_cannot_be_read_stops_the_run_and_is_kept(cli, drawn, text, message):
    (record := drawn.with_name("study.edits.json")).write_text(text)
    assert message in cli("run", drawn, status=2)
    assert record.read_text() == text


def test_edits_before_and_after_predictions_outlast_the_cache_and_a_move(drawn, digests, tmp_path):
    run_study(drawn, workers=1)
    draw(drawn.parent, 0, reclassified=4)
    with drawn.open("a") as file:
        file.write('[outcome]\ncolumn = "Grade"\npositive = "B"\n')
        file.write("[model]\nrepeats = 1\nfolds = 2\npermutations = 0\ncompare = false\n")
    run_study(drawn, workers=1)  # the first to predict
    assert "All were made before any" in (drawn.parent / "results" / "report.html").read_text("utf-8")

    study = drawn.parent.rename(tmp_path / "elsewhere") / drawn.name
    clear_cache(study)
    shutil.rmtree(results := study.parent / "results")
    draw(study.parent, 0, reclassified=10)
    draw(study.parent, 1, right=800)
    draw(study.parent, 2, ignored=True)
    run_study(study, workers=1)
    areas = pd.read_csv(results / "sections.csv", index_col="patient")["area_mm2"]
    assert areas[["P0", "P1", "P2"]].tolist() == pytest.approx([0.05, 0.08, 0.04])
    assert pd.read_csv(results / "edits.csv").drop(columns="image").to_numpy().tolist() == [
        [1, "P0.geojson/core", "cells reclassified", "Stroma +4, Tumor -4", False],
        [2, "P0.geojson/core", "cells reclassified", "Stroma +6, Tumor -6", True],
        [2, "P1.geojson/core", "outline redrawn", "annotation moved or reshaped", True],
        [2, "P2.geojson/core", "excluded", "Ignore* annotation added", True],
    ]
    counts = json.loads((results / "run.json").read_text("utf-8"))["edits"]
    assert counts["by_kind"]["cells reclassified"] == {"edits": 2, "after_predictions": 1}
    assert "3 of 4 were made after predictions" in (results / "report.html").read_text("utf-8")

    before, record = digests(results), study.with_name("study.edits.json").stat()
    assert run_study(study, workers=1).state.runner.computed == 0
    assert digests(results) == before
    assert study.with_name("study.edits.json").stat().st_mtime_ns == record.st_mtime_ns


CORRECTIONS = """
import qupath.lib.objects.PathObjects
import qupath.lib.scripting.QP
def hierarchy = QP.getCurrentHierarchy(), name = QP.getProjectEntry().imageName
def core = { label -> hierarchy.getTMAGrid().getTMACoreList().find { it.name == label } }
if (name.startsWith('TMA1'))
    core('A-2').missing = true
if (name == 'TMA1_HE.tif') {
    def tumour = core('B-2').childObjects.findAll { it.pathClass.name == 'Tumor' }
    tumour.take(20)*.setPathClass(QP.getPathClass('Immune'))
    def roi = core('C-1').ROI
    core('C-1').setROI(roi.translate(roi.boundsWidth / 4, 0))
}
if (name == 'TMA2_HE.tif') {
    hierarchy.addObject(PathObjects.createAnnotationObject(core('C-3').ROI, QP.getPathClass('Ignore*')))
    hierarchy.addObject(PathObjects.createAnnotationObject(core('A-3').ROI))  // a note
}
"""


@pytest.mark.qupath
def test_the_next_run_uses_each_correction_and_recomputes_only_its_region(
    study, edit, tmp_path, digests, capsys
):
    edit(study, "permutations = 9", "permutations = 0\ncompare = false")
    project, results = study.parent / "project", study.parent / "results"
    first = run_study(study).state
    (script := tmp_path / "corrections.groovy").write_text(CORRECTIONS)
    assert [one.error for one in run_on_project(project, [Step(script)], tmp_path / "edited")] == [None] * 6
    shutil.copytree(tmp_path / "edited" / "data", project / "data", dirs_exist_ok=True)
    capsys.readouterr()
    state = run_study(study).state
    progress = capsys.readouterr().err
    for step, count in {"Finding tissue": 1, "Registering sections": 2, "Finding cells": 1}.items():
        assert f"{step}: {count} to do" in progress  # the core that was moved
    assert "Computing features: 10 to do" in progress  # five sets, for two regions

    assert {*first.features.index} - {*state.features.index} == {"TMA1/A-2", "TMA2/C-3"}
    same = (state.features - first.features.loc[state.features.index]).abs().max(axis=1) == 0
    assert same.index[~same].tolist() == ["TMA1/B-2", "TMA1/C-1"]
    old, new = ({s.key: s for s in one.sections} for one in (first, state))
    assert new[HE, "B-2"].cells.classes["Immune"] == old[HE, "B-2"].cells.classes["Immune"] + 20
    assert new[HE, "C-1"].cells.count < 0.9 * old[HE, "C-1"].cells.count

    edits = pd.read_csv(results / "edits.csv")
    assert sorted(edits[["region", "kind", "detail"]].to_numpy().tolist()) == [
        *[["TMA1/A-2", "excluded", "core A-2 marked missing"]] * 3,
        ["TMA1/B-2", "cells reclassified", "Immune +20, Tumor -20"],
        ["TMA1/C-1", "outline redrawn", "core C-1 moved or reshaped"],
        ["TMA2/C-3", "excluded", "Ignore* annotation added"],
    ]
    assert edits["after_predictions"].all()
    assert "6 of 6 were made after predictions" in (results / "report.html").read_text("utf-8")
    before = digests(project), digests(results / "figures"), study.with_name("study.edits.json").read_bytes()
    run_study(study)
    assert (
        digests(project),
        digests(results / "figures"),
        study.with_name("study.edits.json").read_bytes(),
    ) == before


@pytest.mark.qupath
def test_the_queue_reaches_the_cores_and_the_script_steps_through_it(study, tmp_path):
    project, results = study.parent / "project", study.parent / "results"
    sound = run_study(study, write_back=False).state
    state = predicting(sound, {"TMA1/A-2": 0.81, "TMA2/B-1": 0.99})
    folded = next(section for section in state.sections if section.key == ("TMA1_P53.tif", "C-1"))
    write_changes(rank_regions(state.changed([replace(folded, problem=Problem("folded"))])), results)
    apply_changes(state, results, now=True)
    objects = qpbridge.read_objects(project, reader="parser").dropna(subset="qpbridge: review rank")
    assert objects[["image", "name", "qpbridge: review rank"]].to_numpy().tolist() == [
        [HE, "A-2", 3],
        ["TMA1_P53.tif", "C-1", 1],
        ["TMA2_HE.tif", "B-1", 2],
    ]
    assert objects["qpbridge: review, confident error"].notna().tolist() == [True, False, True]

    (selected := tmp_path / "selected.groovy").write_text("qupath.lib.scripting.QP.getSelectedObject()?.name")
    review, blind = Step("review"), Step("review", {"errors": False})
    steps = [review, review, Step(selected), review, Step(selected), review, blind, blind]
    steps += [Step("review", {"rank": 2}), Step("review", {"rank": 9})]
    outcome = run_on_project(project, steps, study.parent / "reviewed")[0]
    first = "Rank 1, TMA1/C-1 on TMA1_P53.tif. Failed quality check: folded."
    starts = [
        f"{first} 2 more to see.",
        "Rank 2, TMA2/B-1 on TMA2_HE.tif. Confident error: ypT is",
        "",
        f"Rank 3, TMA1/A-2 on {HE}.",
        "A-2",
        "You have seen all 3",
        f"{first} 0 more to see.",
        "You have seen all 1",
        "Rank 2,",
    ]
    assert [note[: len(start) or None] for note, start in zip(outcome.notes, starts, strict=True)] == starts
    assert "has rank 9" in outcome.error

    write_changes(rank_regions(predicting(sound, {})), results)
    apply_changes(state, results, now=True)
    assert qpbridge.read_objects(project, reader="parser").filter(like="review").columns.empty
