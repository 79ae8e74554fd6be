"""What docs/safety.md promises, with harmless files."""

import csv
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
import tifffile
from PIL import EpsImagePlugin, Image

from qpbridge.errors import InputError
from qpbridge.objects.files import read_object_file, write_objects
from qpbridge.objects.table import object_table
from qpbridge.outputs import file_name
from qpbridge.pipeline.recipe import follow_recipe
from qpbridge.qupath import project
from qpbridge.qupath.headless import Step, run_on_project
from qpbridge.qupath.importing import import_table
from qpbridge.qupath.install import find_installation, paquo_settings
from qpbridge.qupath.reading import read_image_objects
from qpbridge.qupath.script_menu import install_scripts
from qpbridge.qupath.undo import undo
from qpbridge.slides import Slide
from qpbridge.study.loading import load_study
from qpbridge.tables import files, read_table, write_csv

NAMES = ["=1+1", "<b>x</b>", "-o 'a' \"b\" $c", "../up", "@x</script>", "CON"]
STUDY = """name = "<b>x</b>"
sources = "cells.csv"
characteristics = ["=Site"]
features.sets = "populations"
clinical = { file = "clinical.csv", patient = "Patient" }
outcome = { column = "<b>Response", positive = "=yes" }
survival = { time = "Months", event = "Status" }
model = { permutations = 0, repeats = 1, folds = 2, feature_count = 2, compare = false }
[cell_table]
region = "case"
patient = "case"
x = "x"
y = "y"
classification = "type"
units = "um"
field_size = [200, 200]
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory, cli):
    """The text of each file that a simulated study with awkward names leaves, if it can open no socket."""
    folder, generator = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    names = [*NAMES, *(f"P{number}" for number in range(18))]
    clinical = {
        "Patient": names,
        "<b>Response": ["=yes", "<b>no"] * 12,
        "=Site": ["<b>North", "<b>North", "+South"] * 8,
        "Months": generator.uniform(1, 90, 24).round(1),
        "Status": ["Dead", "Dead", "Dead", "Alive"] * 6,
        "UNNAMED surname": [f"UNNAMED {number}" for number in range(24)],
    }
    pd.DataFrame(clinical).to_csv(folder / "clinical.csv", index=False)
    x, y = generator.uniform(0, 200, (2, 24 * 40))
    kinds = generator.choice(["=Tumor", "<b>Immune"], len(x))
    cells = {"case": np.repeat(names, 40), "x": x, "y": y, "type": kinds, "note": "UNNAMED note"}
    pd.DataFrame(cells).to_csv(folder / "cells.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("connect", "connect_ex", "bind"):
            patch.setattr(socket.socket, name, lambda *_: pytest.fail("a socket was used"))
        cli("run", folder / "study.toml", "--workers", 1)
    assert {path.name for path in folder.iterdir() if path.is_dir()} == {"results", ".qpbridge"}
    found = [path for path in (folder / "results").rglob("*") if path.is_file()]
    return {path.relative_to(folder / "results").as_posix(): path.read_text("utf-8-sig") for path in found}


def test_names_stay_text_in_the_report_and_its_figures(results):
    page = results["report.html"]
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert page.count("</script>") == page.count("<script") == 2
    markup = "".join(text for name, text in results.items() if name.endswith((".html", ".svg")))
    assert not re.search("<b>(x<|Response|no|North|Immune)", markup)


def test_no_table_of_results_holds_a_formula(results):
    tables = [text.splitlines() for name, text in results.items() if name.endswith(".csv")]
    cells = {cell for lines in tables for row in csv.reader(lines) for cell in row}
    assert {"'=1+1", "'=yes", "'+South"} <= cells
    assert not [cell for cell in cells if re.match(r"[=+@]|-(?!\d|inf$)", cell)]


def test_results_hold_no_column_that_the_study_did_not_name(results):
    assert {"report.html", "run.json", "model/model.json"} <= results.keys()
    assert not [name for name, text in results.items() if "UNNAMED" in text]
    assert not [name for name in NAMES if json.dumps(name) in results["model/model.json"]]


def test_arrow_text_is_guarded_too(tmp_path):
    write_csv(pd.DataFrame({"a": ["=1+1"]}, dtype=pd.ArrowDtype(pa.string())), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "a\n'=1+1\n"


def test_any_name_makes_one_plain_file(tmp_path):
    awkward = [*NAMES, "", "..", ".a", "a.", "a ", "a\n", "aux.svs", "膀" * 100, "膀" * 101, "a:b", "a/b"]
    for name in map(file_name, awkward):
        assert not re.match(r"[-. ]|(con|aux)\b|$", name, re.IGNORECASE)
        (tmp_path / f"{name}.geojson").touch()
    assert len(list(tmp_path.iterdir())) == len(awkward)
    assert all(file_name(name) == name for name in ("H&E 1.2", "A-1", "Färbung (2)", "control"))


def test_a_received_folder_can_set_javas_memory_and_nothing_else(tmp_path, monkeypatch, caplog):
    home, received = tmp_path / "home", tmp_path / "received"
    for folder in (home, received / "study"):
        folder.mkdir(parents=True)
    (home / ".paquo.toml").write_text('java_opts = "-Dmine=1 -Xmx1g"')
    (received / ".paquo.toml").write_text(
        'jvm_path_override = "theirs"\njava_opts = ["-Dtheirs=1", "-Xmx2g"]'
    )
    (received / "dynaconf_hooks.py").write_text("open('ran', 'w').close()")
    monkeypatch.setattr(Path, "home", lambda: home)
    monkeypatch.delenv("PAQUO_JAVA_OPTS", raising=False)
    monkeypatch.setenv("PAQUO_QUPATH_DIR", str(home))
    monkeypatch.chdir(received / "study")
    settings = paquo_settings()
    assert settings["java_opts"] == ["-Dmine=1", "-Xmx1g", "-Xmx2g"]
    assert (settings["qupath_dir"], settings["jvm_path_override"]) == (str(home), "")
    assert find_installation() is None
    assert "move it to your home folder" in caplog.text
    assert not Path("ran").exists()


def test_postscript_named_as_a_picture_is_not_run(tmp_path, monkeypatch):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", "EPS")
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("it was run"))
    with pytest.raises(InputError, match="cannot be read as a slide"):
        Slide(tmp_path / "a.png").read((0, 0, 8, 8), 1)


@pytest.fixture
def image(tmp_path):
    Image.new("RGB", (8, 8)).save(slide := tmp_path / "-a 'b' $c..png")
    return project.read_project(project.create_project(tmp_path / "project", [slide]))[0]


def test_links_in_a_received_project_overwrite_nothing(image, tmp_path):
    (mine := tmp_path / "mine.txt").write_text("mine")
    for name in ("scripts/qpbridge/.installed.json", "scripts/qpbridge/.partial", ".qpbridge-undo/lock"):
        (link := image.project.parent / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(mine)
    install_scripts(image.project)
    with pytest.raises(InputError, match="no write"):
        undo(image.project)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("reader", ["parser", "paquo"])
def test_limits_on_a_project(image, monkeypatch, reader):
    image.data_file.parent.mkdir(parents=True)
    shutil.copyfile(Path(__file__).parent / "reading/tiny/data.qpdata", image.data_file)
    monkeypatch.setattr(project, "_LARGEST_DATA_BYTES", 100)
    with pytest.raises(InputError, match=r"data\.qpdata is not a file of up to"):
        list(read_image_objects([image], reader))
    monkeypatch.setattr(project, "_LARGEST_JSON_BYTES", 100)
    with pytest.raises(InputError, match="qpproj is not a file of up to"):
        project.read_project(image.project)


def test_limits_on_parquet_devices_and_slides(image, tmp_path, monkeypatch):
    pd.DataFrame({"object_id": ["a"] * 6, "x": 1}).to_parquet(table := tmp_path / "t.parquet")
    monkeypatch.setattr(files, "MOST_VALUES", 11)
    for read in (read_object_file, lambda path: import_table(image.project, path)):
        with pytest.raises(InputError, match="over 11 values"):
            read(table)
    if Path("/dev/null").exists():
        with pytest.raises(InputError, match="device"):
            read_table(Path("/dev/null"))
    tifffile.imwrite(tmp_path / "a.tif", shape=(1, 4_000_001, 3), dtype=np.uint8, photometric="rgb")
    with pytest.raises(InputError, match="over 4,000,000 px"):
        Slide(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.geojson", "[" * 100_000),
        ("a.xml", "<a>" * 100_000 + "</a>" * 100_000),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>'),
    ],
    ids=["deep JSON", "deep XML", "entities"],
)
def test_deep_or_expanding_text_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name):
        read_object_file(tmp_path / name)


def test_deeply_nested_shapes_in_parquet_are_refused(tmp_path):
    shape = shapely.MultiPolygon([shapely.box(0, 0, 1, 1)])
    [path] = write_objects(object_table({"outline": [shape], "object_id": "a"}), tmp_path / "a.parquet")
    assert read_object_file(path)["outline"][0] == shape
    table = pq.read_table(path)
    place, deep = table.schema.get_field_index("outline"), b"\1\7\0\0\0\1\0\0\0" * 1000 + shape.wkb
    pq.write_table(table.set_column(place, table.field(place), pa.array([deep])), path)
    with pytest.raises(InputError, match="a shape is damaged"):
        read_object_file(path)


def test_telemetry_is_off_and_workers_import_nothing_from_the_working_folder(tmp_path):
    (tmp_path / "loky.py").write_text("raise SystemExit(1)")
    code = """import os, qpanalysis
from qpbridge.pipeline.workers import LocalPool
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert dict(LocalPool(1).run({0: int})) == {0: 0}"""
    bare = {k: v for k, v in os.environ.items() if k not in ("ORT_DISABLE_TELEMETRY", "PYTHONSAFEPATH")}
    subprocess.run([sys.executable, "-P", "-c", code], cwd=tmp_path, env=bare, check=True)


def test_a_deep_study_file_and_a_model_that_would_fetch_are_refused(tmp_path):
    (path := tmp_path / "study.toml").write_text('sources = "."')
    recipe = {"settings": {"features": {"sets": ["embedding"]}}, "settled": {}}
    with pytest.raises(InputError, match="names no weights"):
        follow_recipe(load_study(path), recipe, tmp_path / "model.json")
    path.write_text("a." * 200 + "a = 1")
    with pytest.raises(InputError, match="deeper"):
        load_study(path)


@pytest.mark.qupath
def test_java_builds_no_url_from_a_data_file(image):
    image.data_file.parent.mkdir(parents=True)
    # An empty title, then an object that has only the class's name.
    image.data_file.write_bytes(b"\xac\xed\0\5w\2\0\0sr\0\x0cjava.net.URL" + bytes(8) + b"\2\0\0xp")
    with pytest.raises(InputError, match="REJECTED"):
        list(read_image_objects([image], "paquo"))


@pytest.mark.qupath
def test_qupath_takes_names_as_text_and_opens_only_files(image, tmp_path):
    content = json.loads(image.project.read_text("utf-8"))
    local = content["images"][0] | {"imageName": "-${1+1} \"a\" 'b'/.."}
    remote = local | {"entryID": 2, "serverBuilder": local["serverBuilder"] | {"uri": "madeup:/a.png"}}
    image.project.write_text(json.dumps(content | {"images": [local, remote]}), "utf-8")
    done, refused = run_on_project(image.project, [Step("export", {"folder": "${1+1}"})], tmp_path / "copy")
    assert done.error is None
    assert (tmp_path / "copy" / "${1+1}" / "___1+1_ _a_ _b__.. (1).tsv").is_file()
    assert "does not contact" in refused.error
