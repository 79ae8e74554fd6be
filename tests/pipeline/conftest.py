import hashlib
import shutil

import pytest

from qpbridge.demo.study import simulate_study
from qpbridge.pipeline.run import run_study


@pytest.fixture(scope="session")
def digests():
    return lambda folder: {
        p: hashlib.sha256(p.read_bytes()).digest() for p in folder.rglob("*") if p.is_file()
    }


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    """Two simulated blocks of 3 × 3, run once without write-back."""
    made = simulate_study(tmp_path_factory.mktemp("simulated"), shape=(3, 3), effect=3).parent
    folder = made.rename(made.with_name("Stüdie 1"))  # so that each copy finds its own slides
    path = folder / "study.toml"
    path.write_text(path.read_text("utf-8") + "permutations = 9\nrepeats = 2\n", "utf-8")
    run_study(path, write_back=False)
    return folder


@pytest.fixture
def study(small_study, tmp_path):
    """A copy of it, cache and all, in another place."""
    return shutil.copytree(small_study, tmp_path / "moved") / "study.toml"


@pytest.fixture(scope="session")
def edit():
    def replace(path, old, new):
        text = path.read_text("utf-8")
        assert old in text
        path.write_text(text.replace(old, new, 1), "utf-8")

    return replace
