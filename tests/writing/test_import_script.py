"""groovy/import_results.groovy, run by QuPath's own launcher."""

import os
import subprocess

import pandas as pd
import pytest
from made_objects import tma
from projects import change, contents, new_project

from qpbridge.objects.ownership import own_ids
from qpbridge.qupath.install import find_installation, script_path
from qpbridge.qupath.qpdata import read_qpdata
from qpbridge.qupath.results import write_results
from qpbridge.qupath.undo import undo

pytestmark = pytest.mark.qupath
GERMAN = {
    "JAVA_TOOL_OPTIONS": "-Duser.language=de -Duser.country=DE -XX:TieredStopAtLevel=1",
    "LC_ALL": "C.UTF-8",
}


def qupath(*arguments):
    command = [find_installation().launcher, "script", *arguments]
    return subprocess.run(command, env=os.environ | GERMAN, capture_output=True, encoding="utf-8")


@pytest.fixture
def images(tmp_path):
    images = new_project(tmp_path)
    values = pd.DataFrame({"qpbridge: risk": [0.25, 0.75]}, [tma()["object_id"][1], "root"])
    write_results(tmp_path / "für QuPath", [change(image, added=tma(), values=values) for image in images])
    return images


def test_the_script_writes_a_project_and_can_be_undone(images, tmp_path):
    before = contents(images[0])
    run = qupath(
        script_path("import_results"), "--args", tmp_path / "für QuPath", "--args", images[0].project
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert [len(own_ids(read_qpdata(image))) for image in images] == [14, 14]
    undo(images[0].project)
    assert contents(images[0]) == before


def test_saving_the_open_image_keeps_the_results_and_they_stay_ours(images, tmp_path):
    qupath(
        script_path("import_results"), "-p", images[0].project, "--save", "--args", tmp_path / "für QuPath"
    )
    code = """
        def grid = getCurrentHierarchy().getTMAGrid()
        def core = grid.getTMACore(0, 1)
        def risk = { it.measurementList.get('qpbridge: risk') }
        println(['found', grid.gridWidth, core.name, risk(core), core.nChildObjects(),
            core.getROI().roiName, risk(core.parent),
            getProject().pathClasses*.toString().contains('Tumor: Positive')].join(' '))
    """
    run = qupath("-c", code, "-p", images[0].project)
    assert run.stdout.count("found 2 A-2 0.25 5 Ellipse 0.75 true") == 2, run.stdout + run.stderr
    assert [len(own_ids(read_qpdata(image))) for image in images] == [14, 14]


def test_the_script_fails_loudly(images, tmp_path):
    run = qupath(script_path("import_results"), "--args", tmp_path, "--args", images[0].project)
    assert run.returncode == 1
    assert "holds no results" in run.stdout + run.stderr
