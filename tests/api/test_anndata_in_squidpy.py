"""squidpy is large, so it may live in another Python, which QPBRIDGE_SQUIDPY_PYTHON names."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import shapely

import qpbridge
from qpbridge.objects.table import join_tables, object_table

anndata = pytest.importorskip("anndata")
PYTHON = os.environ.get("QPBRIDGE_SQUIDPY_PYTHON", sys.executable)
IN_SQUIDPY = """
import json, sys
import anndata, squidpy
cells = anndata.read_h5ad(sys.argv[1])
squidpy.gr.spatial_neighbors(cells, library_key="library_id", coord_type="generic", radius=30.0)
squidpy.gr.nhood_enrichment(cells, "classification", library_key="library_id", n_perms=50, seed=0)
found = cells.uns["classification_nhood_enrichment"]
print(json.dumps([found["count"].tolist(), found["zscore"].tolist()]))
"""
PLACES = np.random.default_rng(0).uniform(0, 300, (3, 100, 2))
CODES = (PLACES[..., 0] // 100).astype(int)


@pytest.fixture
def exported(tmp_path):
    """Three images in the same coordinates, two of them of one name, with their rows shuffled."""
    tables = [
        object_table(
            {
                "project": project,
                "image": image,
                "object_type": "cell",
                "outline": shapely.points(places),
                "classification": np.array(["Immune", "Tumor", None])[codes],
            }
        )
        for project, image, places, codes in zip("AAB", "xyx", PLACES, CODES, strict=True)
    ]
    cells = join_tables(tables).assign(area=1.0, region="A-1", parent_id=None).sample(frac=1, random_state=0)
    return qpbridge.write_objects(cells, str(tmp_path / "cells.h5ad"))[0]


def test_every_cell_has_a_library_and_a_class(exported):
    cells = anndata.read_h5ad(exported)
    assert cells.obs["library_id"].value_counts().to_dict() == {"A: x": 100, "B: x": 100, "y": 100}
    assert cells.obs["classification"].cat.categories.tolist() == ["Immune", "Tumor", "Unclassified"]
    assert (cells.var_names.tolist(), set(cells.obs["region"])) == (["area"], {"A-1"})


def test_squidpy_counts_the_neighbours_within_each_image(exported):
    if sys.executable == PYTHON:
        pytest.importorskip("squidpy", reason="squidpy was not found; set QPBRIDGE_SQUIDPY_PYTHON")
    ran = subprocess.run([PYTHON, "-c", IN_SQUIDPY, exported], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    counts, scores = json.loads(ran.stdout.splitlines()[-1])
    expected = np.zeros((3, 3))
    for places, codes in zip(PLACES, CODES, strict=True):
        distances = np.linalg.norm(places[:, None] - places, axis=2)
        first, second = np.nonzero((distances > 0) & (distances <= 30))
        np.add.at(expected, (codes[first], codes[second]), 1)
    np.testing.assert_array_equal(counts, expected)
    assert (np.diag(scores) > 3).all()
