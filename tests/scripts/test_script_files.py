"""What needs no QuPath: settings, the project's menu, and what the scripts have in common."""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely

from qpbridge.errors import InputError
from qpbridge.objects.table import object_table
from qpbridge.qupath.headless import Step, run_on_project, run_steps
from qpbridge.qupath.install import script_path, script_paths
from qpbridge.qupath.script_menu import install_scripts
from qpbridge.qupath.settings import checked_settings, default_settings

STEPS = sorted(set(script_paths()) - {"import_results"})


def text_of(name):
    return script_path(name).read_text("ascii")  # the editor may read a script in any encoding


@pytest.mark.parametrize("name", STEPS)
def test_a_script_uses_and_the_manual_describes_each_setting(name):
    declared = set(default_settings(script_path(name)))
    assert declared == set(re.findall(r"settings\.(\w+)", text_of(name)))
    manual = (Path(__file__).parents[2] / "docs" / "qupath.md").read_text("utf-8")
    assert [setting for setting in [name, *declared] if f"`{setting}`" not in manual] == []


def test_what_scripts_repeat_in_order_to_stand_alone_is_the_same():
    def footer(name):
        text = text_of(name).partition("// The same in every script")[2]
        return re.sub(r"message: \w+\(", "", text.replace(f"'{name}'", ""))

    assert len({footer(name) for name in STEPS}) == 1
    shared = [
        re.search("// From here.*// The same in", text_of(name), re.S)[0]
        for name in ("watershed", "stardist")
    ]
    assert shared[0] == shared[1]


@pytest.mark.parametrize(
    ("script", "settings", "message"),
    [
        ("de-array", {}, "Did you mean 'dearray'"),
        ("../dearray", {}, "no Groovy script"),
        ("watershed", {"sigma": 2}, "Did you mean 'sigma_um'"),
        ("watershed", {"sigma_um": "1,5"}, "Give a number"),
        ("watershed", {"sigma_um": True}, "Give a number"),
        ("watershed", {"sigma_um": float("nan")}, "Give a number"),
        ("watershed", {"sigma_um": None}, "Give a number"),
        ("watershed", {"dab_thresholds": 0.2}, "Give a list"),
        ("dearray", {"rows": -1}, "not below 0"),
        ("export", {"table": "false"}, "true or false"),
    ],
)
def test_a_wrong_step_is_refused_before_qupath_starts(script, settings, message):
    with pytest.raises(InputError, match=message):
        Step(script, settings)


def test_settings_become_plain_json():
    given = {"model": Path("a.pb"), "tile_size_px": np.int64(512), "dab_thresholds": (np.float32(0.5),)}
    assert json.loads(json.dumps(checked_settings(script_path("stardist"), given))) == {
        "model": str(Path.cwd() / "a.pb"),
        "tile_size_px": 512,
        "dab_thresholds": [0.5],
    }


@pytest.mark.parametrize(
    ("columns", "pixel_size_um", "message"),
    [
        ({"object_id": "a"}, 1, "an object_id of its own"),
        ({"object_id": ["a", "b"], "grid_row": [0, 1], "grid_column": [0, 1]}, 1, "do not fill a grid"),
        ({"object_id": ["a", "b"], "grid_row": 0, "grid_column": [0, 1]}, 0, "above 0"),
    ],
)
def test_unusable_objects_are_refused(columns, pixel_size_um, message):
    cores = object_table({"object_type": "tmaCore", "outline": [shapely.box(0, 0, 9, 9)] * 2, **columns})
    with pytest.raises(InputError, match=message):
        run_steps(Path("slide.tif"), [], pixel_size_um=pixel_size_um, objects=cores)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project.qpproj").write_text('{"images": [{"entryID": 1, "imageName": "a"}]}')
    return tmp_path


def test_a_project_run_never_writes_into_an_existing_folder(project):
    with pytest.raises(InputError, match="already exists"):
        run_on_project(project, [], project)


def test_installing_updates_old_copies_and_keeps_edited_ones(project):
    states = install_scripts(project)
    assert set(states.values()) == {"installed"}
    assert {path.stem for path in states} == set(script_paths())
    edited, old, *others = states
    record = edited.with_name(".installed.json")
    installed = json.loads(record.read_text())
    installed["sha256"][old.name] = hashlib.sha256(b"an earlier release").hexdigest()
    record.write_text(json.dumps(installed))
    old.write_bytes(b"an earlier release")
    edited.write_text("mine")

    states = install_scripts(project)
    assert [states[edited], states[old]] == ["kept, since it was edited", "updated"]
    assert {states[path] for path in others} == {"up to date"}
    assert old.read_bytes() == script_path(old.name).read_bytes()
    record.write_text("damaged")
    install_scripts(project)
    assert edited.read_text() == "mine"


def test_installing_needs_a_project(tmp_path):
    with pytest.raises(InputError, match="not a QuPath project"):
        install_scripts(tmp_path / "project.qpproj")
    assert not list(tmp_path.iterdir())


def test_without_qupath_the_doctor_says_how_to_get_it(tmp_path):
    code = "from qpbridge.qupath.doctor import diagnose; print(*diagnose()[-1], sep='|')"
    environment = os.environ | {"PAQUO_QUPATH_DIR": str(tmp_path)}
    what, state, remedy = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True
    ).split("|")
    assert (what, state[:9]) == ("QuPath", "not found")
    assert "PAQUO_QUPATH_DIR" in remedy
