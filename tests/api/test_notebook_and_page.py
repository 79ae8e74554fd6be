"""The example notebook and docs/python.md, run as written."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import shapely
from matplotlib import pyplot
from PIL import Image

import qpbridge
from qpbridge.objects.table import object_table

ROOT = Path(__file__).parents[2]
NOTEBOOK = json.loads((ROOT / "examples/quickstart.ipynb").read_text("utf-8"))
CODE = [cell for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]
PAGE = (ROOT / "docs/python.md").read_text("utf-8")
matplotlib.use("agg")


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    pyplot.close("all")


def executed(sources, folder):
    names = {}
    with contextlib.chdir(folder):
        for source in sources:
            exec(source, names)
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(folder / f"figure {number}.png")
    return names


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    root = tmp_path_factory.mktemp("notebook")
    shutil.copytree(ROOT / "sample_projects/mi2021", root / "sample_projects/mi2021")
    (folder := root / "examples").mkdir()
    names = executed(("".join(cell["source"]) for cell in CODE), folder)
    return names | {"work": folder / names["work"]}


def test_the_notebook_finds_the_planted_effect(notebook):
    assert not any(cell["outputs"] or cell["execution_count"] for cell in CODE)
    assert notebook["result"].metrics["auc"] > 0.7
    assert notebook["survival"].summary["patients"] == notebook["table"]["patient"].nunique()


def test_the_cells_are_those_that_the_features_count(notebook):
    cells, regions = notebook["cells"], notebook["regions"].set_index("region")
    shares = cells["classification"].eq("Tumor").groupby(cells["region"]).mean()
    np.testing.assert_allclose(shares[regions.index], regions["populations.fraction.Tumor"])
    assert cells["case_id"].equals(cells["region"].map(regions["patient"]))


def test_the_page_runs_and_names_everything(notebook):
    needs = {"h5ad": "anndata", "squidpy": "squidpy"}
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    runnable = [b for b in blocks if all(find_spec(module) for word, module in needs.items() if word in b)]
    names = executed(runnable, notebook["work"])
    np.testing.assert_allclose(names["probabilities"][:, 1], names["called"]["probability"])
    _, roc, survival = names["axes"]
    x, y = roc.lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(names["result"].metrics["auc"], abs=0.002)
    assert survival.get_ylabel() == "Share with no event"
    assert [name for name in qpbridge.__all__ if f"`{name}`" not in PAGE] == ["InputError"]


def test_outlines_lie_on_their_pixels(tmp_path):
    pixels = np.full((300, 400, 3), 255, np.uint8)
    pixels[100:140, 250:310] = 0
    Image.fromarray(pixels).save(tmp_path / "slide.png")
    objects = object_table({"outline": [shapely.box(250, 100, 310, 140), None], "image": "slide"})
    ax = qpbridge.plot_objects(objects, slide=tmp_path / "slide.png")
    left, _, _, top = ax.images[0].get_extent()
    rows, columns = np.nonzero(ax.images[0].get_array()[..., 0] == 0)
    assert (left + columns.min(), top + rows.min(), len(rows)) == (250, 100, 60 * 40)
    assert ax.yaxis_inverted()
    with pytest.raises(qpbridge.InputError, match="one image"):
        qpbridge.plot_objects(objects.assign(image=["a", "b"]))
    with pytest.raises(qpbridge.InputError, match="no outline"):
        qpbridge.plot_objects(objects[:0])


def test_every_name_loads_but_not_on_import():
    assert all(callable(getattr(qpbridge, name)) for name in qpbridge.__all__)
    code = "import qpbridge, sys; sys.exit(bool({'numpy', 'pandas', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
