import json
import os
import shlex
import shutil
from functools import partial

import numpy as np
import pytest
import typer
from hazards import count_to, tables

from qpbridge import digests
from qpbridge.cli import app
from qpbridge.commands.examples import EXAMPLES
from qpbridge.pipeline.cache import Cache, task_key, task_keys
from qpbridge.pipeline.run import run_study
from qpbridge.pipeline.runner import Runner


@pytest.fixture
def computed(monkeypatch):
    """Runs a study, and gives the tasks that it could not take from the cache, by their stage."""
    usual, found = Runner.run, {}

    def run(self, title, tasks, **options):
        if names := [name for name, task in tasks.items() if not self.has(task)]:
            found[title] = names
        return usual(self, title, tasks, **options)

    monkeypatch.setattr(Runner, "run", run)
    return lambda study: found.clear() or (run_study(study) and found)


def narrow_a_region(study):
    path = study.parent / "objects" / "P3.geojson"
    objects = json.loads(path.read_text())
    objects["features"][0]["geometry"]["coordinates"] = [[[0, 0], [400, 0], [400, 500], [0, 500], [0, 0]]]
    path.write_text(json.dumps(objects))


def test_a_moved_study_takes_everything_from_the_cache(moved, finished, computed):
    assert computed(moved) == {}
    assert tables(moved) == tables(finished)


def test_an_edited_annotation_recomputes_its_region_alone_as_a_fresh_run_would(moved, finished, computed):
    narrow_a_region(moved)
    assert computed(moved)["Computing features"] == [("morphology", "", "P3.geojson/left")]
    edited = tables(moved)
    shutil.rmtree(moved.parent / ".qpbridge")
    run_study(moved)
    assert edited == tables(moved) != tables(finished)


def test_an_edited_outcome_recomputes_the_model_alone(moved, finished, computed):
    clinical = moved.parent / "clinical.csv"
    clinical.write_text(clinical.read_text().replace("P0,A", "P0,B").replace("P1,B", "P1,A"))
    assert [*computed(moved)] == ["Cross-validating"]
    assert tables(moved)["predictions.csv"] != tables(finished)["predictions.csv"]


@pytest.mark.parametrize("suffix", [".task", ".parquet"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-2] + bytes([b[-2] ^ 1]) + b[-1:]],
    ids=["emptied", "truncated", "one bit"],
)
def test_a_damaged_file_is_made_again(tmp_path, suffix, damage):
    runner = Runner(cache := Cache(tmp_path))
    task = {0: partial(count_to, cache, 12)}
    runner.run("Counting", task)
    [path] = tmp_path.glob(f"*{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    table = runner.run("Counting", task)[0]
    assert (runner.computed, table.rows, table.load()["number"].sum()) == (2, 12, 66)


def test_an_array_that_fails_midway_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Cache(tmp_path).put_array(([1 / n] for n in (1, 0)), (1,), float)
    assert not [*tmp_path.iterdir()]


def test_keys_go_by_content_and_type_however_inputs_are_shared():
    zeros = np.zeros(4)
    inputs = [zeros, zeros, zeros.copy(), zeros.astype(np.int64), zeros + 1]
    keys = task_keys(partial(count_to, one) for one in inputs)
    assert keys == [task_key(partial(count_to, one)) for one in inputs]
    assert [keys.index(key) for key in keys] == [0, 0, 0, 3, 4]


@pytest.mark.skipif(os.name != "posix", reason="Windows keeps no time of the last change")
def test_a_large_file_is_read_again_only_when_it_changes_even_if_its_date_is_put_back(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    (path := tmp_path / "slide").write_bytes(bytes(digests.LARGE_BYTES))

    def in_a_new_run(digest):
        monkeypatch.setattr(digests, "_known", {})
        with digests.keeping_digests(tmp_path / "digests"):
            return digests.remembered(path, "test", lambda: digest)

    assert (in_a_new_run("first"), in_a_new_run("second")) == ("first", "first")
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"1" * digests.LARGE_BYTES)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert in_a_new_run("third") == "third"


def test_the_unused_part_goes_and_what_any_study_file_needs_stays(cli, moved, computed):
    other = moved.with_name("other.toml")
    other.write_text(moved.read_text().replace("repeats = 1", "repeats = 2"))
    narrow_a_region(moved)
    for study in (other, moved):
        run_study(study)
    assert "did not need" in cli("cache", moved)
    printed = cli("cache", moved, "--unused")
    assert "in 0 files" not in printed
    assert "did not need" not in printed
    assert computed(moved) == computed(other) == {}
    (mine := moved.parent / ".qpbridge" / "mine.txt").touch()
    assert "holds 0.0 MB in 0 files" in cli("cache", moved, "--clear")
    assert mine.exists()
    assert "is not a study file" in cli("cache", moved.parent, status=2)


def test_every_command_has_examples_that_it_accepts(cli):
    for name, command in typer.main.get_command(app).commands.items():
        assert f"Examples:\n    qpbridge {name}" in cli(name, "--help")
        for example in EXAMPLES[name]:
            command.make_context(name, shlex.split(example))
