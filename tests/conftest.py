import contextlib
import io
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from qpbridge.cli import main
from qpbridge.qupath.install import find_installation


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly study run in one process."""
    for item in items:
        shared = {"small_study", "finished"} & set(item.fixturenames)
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name if shared else item.path.stem))


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the longest whole studies")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("slow"):
        pytest.skip("it repeats a whole study; give --slow")
    if item.get_closest_marker("qupath") and not find_installation():
        pytest.skip("QuPath was not found; set PAQUO_QUPATH_DIR")


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("QPBRIDGE_TEST_DATA", "")).resolve()
    if not (folder / "qupath-written").is_dir():
        pytest.skip("the public data sets were not found; set QPBRIDGE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def rscript():
    def run(code):
        return subprocess.run(["Rscript", "-"], input=code, capture_output=True, text=True, check=True).stdout

    packages = 'cat(all(c("spatstat", "survival", "pROC") %in% rownames(installed.packages())))'
    if not shutil.which("Rscript") or run(packages) != "TRUE":
        pytest.skip("Rscript with spatstat, survival and pROC was not found")
    return run


@pytest.fixture(scope="session")
def cli():
    """Run a command, check its exit status, and return all that it printed."""

    def run(*arguments, status=0):
        printed = io.StringIO()
        with (
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
            pytest.raises(SystemExit) as end,
        ):
            main([str(argument) for argument in arguments])
        assert end.value.code == status, printed.getvalue()
        return printed.getvalue()

    return run
