import subprocess
import sys
from pathlib import Path

import pytest
from made_objects import tma
from projects import change, contents, new_project, write

from qpbridge.errors import InputError
from qpbridge.qupath import session
from qpbridge.qupath.undo import UNDO_FOLDER, _locked, undo

pytestmark = pytest.mark.qupath


def test_a_killed_write_leaves_whole_images_and_can_be_undone():
    script = Path(__file__).parents[2] / "benchmarks" / "kills.py"
    table = subprocess.check_output([sys.executable, script, "--kills", "4"], text=True)
    assert [int(line.split("|")[2]) for line in table.splitlines()[2:]][3] == 0
    assert sum(int(line.split("|")[2]) for line in table.splitlines()[2:]) == 4


def test_qupath_ends_with_the_process_that_started_it():
    """Both hold the pipe of error messages, which ends only when both have ended."""
    code = "import os; from qpbridge.qupath import session; session.process(); os._exit(0)"
    assert subprocess.run([sys.executable, "-c", code], stderr=subprocess.PIPE, timeout=300).returncode == 0


def test_a_second_writer_is_refused_and_a_dead_qupath_is_replaced(tmp_path):
    [image] = new_project(tmp_path, 1)
    before = contents(image)
    (image.project.parent / UNDO_FOLDER / "draft").mkdir(parents=True)
    with _locked(image.project.parent / UNDO_FOLDER), pytest.raises(InputError, match="Another qpbridge"):
        write(change(image, added=tma()))
    assert "before it changed anything" in str(undo(image.project))
    assert contents(image) == before
    session.process().kill()
    session.process().wait()
    assert write(change(image, added=tma())).added == 14
