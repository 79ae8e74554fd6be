import os
import shutil
import subprocess
from pathlib import Path

import pytest


def qupath_is_found():
    import paquo
    from paquo._config import to_kwargs
    from paquo.jpype_backend import find_qupath

    try:
        find_qupath(**to_kwargs(paquo.settings))
    except (ValueError, FileNotFoundError):
        return False
    return True


def pytest_runtest_setup(item):
    if item.get_closest_marker("qupath") and not qupath_is_found():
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
