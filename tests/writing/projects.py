"""Small real projects to write to."""

import numpy as np
import tifffile

from qpbridge.qupath.project import create_project, read_project
from qpbridge.qupath.results import Changes, data_digest, write_results
from qpbridge.qupath.writing import apply_results


def new_project(folder, count=2):
    """Images with no saved data, in a folder with spaces and umlauts."""
    slides = [folder / f"Färbung {number}.tif" for number in range(count)]
    for slide in slides:
        tifffile.imwrite(slide, np.full((200, 200, 3), 230, np.uint8), photometric="rgb")
    return read_project(create_project(folder / "Größe & 'Prüfung' $1", slides, pixel_size_um=0.5))


def change(image, **what):
    return Changes(image, data_digest(image), **what)


def write(*changes):
    project = changes[0].image.project
    write_results(project.parents[1] / "Ergebnisse für QuPath", changes)
    return apply_results(project, project.parents[1] / "Ergebnisse für QuPath")


def contents(image):
    return {path: path.read_bytes() for path in image.project.parent.rglob("*") if path.is_file()}
