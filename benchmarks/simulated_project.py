"""A QuPath project of simulated cells, for bridge.py and kills.py."""

from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import tifffile

from qpbridge.objects.ids import id_texts
from qpbridge.objects.table import object_table
from qpbridge.qupath.project import create_project, read_project
from qpbridge.qupath.results import Changes, write_results
from qpbridge.qupath.writing import apply_results


def simulated_project(folder: Path, cell_count: int, image_count: int = 1) -> Path:
    """Each cell has an outline and a nucleus of 24 vertices, a class and 20 measurements."""
    slides = [folder / f"slide {number}.tif" for number in range(image_count)]
    for slide in slides:
        tifffile.imwrite(slide, np.full((64, 64, 3), 230, np.uint8), photometric="rgb")
    project = create_project(folder / "project", slides, pixel_size_um=0.5)
    changes = (Changes(image, None, _cells(cell_count, image.entry_id)) for image in read_project(project))
    write_results(folder / "cells", changes)
    apply_results(project, folder / "cells")
    return project


def _cells(count: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    centres, circle = (
        random.uniform(20, 30_000, (count, 1, 2)),
        np.column_stack([np.cos(angles), np.sin(angles)]),
    )
    columns = {
        "object_id": id_texts(random.integers(0, 2**64, (count, 2), np.uint64)),
        "object_type": "cell",
        "classification": random.choice(["Tumor", "Stroma", "Immune cells"], count),
        "outline": shapely.polygons(centres + 12 * circle),
        "nucleus": shapely.polygons(centres + 6 * circle),
    }
    return object_table(columns, pd.DataFrame(random.random((count, 20))).add_prefix("Measurement "))
