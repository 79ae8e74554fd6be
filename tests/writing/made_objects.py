"""Simulated objects for the tests of writing."""

import uuid

import numpy as np
import pandas as pd
import shapely

from qpanalysis.shapes import ellipses
from qpbridge.objects.ownership import claim
from qpbridge.objects.table import join_tables, object_table


def grid(rows=2, columns=2, shift=0.0):
    row, column = np.divmod(np.arange(rows * columns), columns)
    corners = np.column_stack([column, row]) * 100.1 + shift
    names = [f"{'ABCDEF'[r]}-{c + 1}" for r, c in zip(row, column, strict=True)]
    return object_table(
        {
            "outline": ellipses(np.hstack([corners, corners + 90.3])),
            "object_type": "tmaCore",
            "name": names,
            "core": names,
            "grid_row": row,
            "grid_column": column,
            "missing": row + column == 2,
            "case_id": [f"Müller {name}" for name in names],
        }
    )


def cells(count=5, parent=None, seed=0):
    random = np.random.default_rng(seed)
    centres = shapely.points(random.uniform(20, 70, (count, 2)))
    return object_table(
        {
            "outline": shapely.buffer(centres, 4.3, quad_segs=3),
            "nucleus": shapely.buffer(centres, 2.1, quad_segs=2),
            "object_type": "cell",
            "classification": np.resize(["Tumor:Positive", "Stroma", None], count),
            "parent_id": parent,
        },
        pd.DataFrame({"Area µm^2": random.random(count), "DAB": np.resize([0.1, np.nan], count)}),
    )


def users(object_type, parent=None, number=1, **columns):
    identity = {"object_id": str(uuid.UUID(int=number, version=4)), "parent_id": parent}
    return object_table(
        {"outline": [shapely.box(30, 30, 40, 40)], "object_type": object_type} | identity | columns
    )


def tma(seed=0, shift=0.0):
    """Four cores, then five cells in each of the first two."""
    cores = claim(grid(shift=shift), "grid")
    groups = [claim(cells(5, cores["object_id"][n], seed + n), f"core {n}") for n in range(2)]
    return join_tables([cores, *groups])
