import shutil

import pytest
from hazards import write_study

from qpbridge.pipeline.run import run_study


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A study that has been run once, here."""
    study = write_study(tmp_path_factory.mktemp("finished"))
    run_study(study, workers=2)
    return study


@pytest.fixture
def moved(finished, tmp_path):
    """A copy of it, cache and all."""
    return shutil.copytree(finished.parent, tmp_path / "Stüdie 'a' $b") / "study.toml"


@pytest.fixture
def fresh(moved):
    shutil.rmtree(moved.parent / ".qpbridge")
    shutil.rmtree(moved.parent / "results")
    return moved
