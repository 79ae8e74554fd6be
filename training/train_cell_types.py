"""Train the cell classifier that is shipped for H&E. See docs/nucleus-model.md.

python training/train_cell_types.py DATA/nuclei/brca-m2c OUT.json
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from qpanalysis import segmentation
from qpanalysis.pixels import PixelSource
from qpanalysis.simulation import Biology, Picture, SimulatedCore
from qpbridge.slides import Slide

BRCA_CLASSES = np.array([None, "Immune", "Tumor", "Stroma"])


def labelled_cells(source: PixelSource, um: float, marks_um: np.ndarray, classes) -> pd.DataFrame:
    """The features of the detected cells that a mark points at, with its class as `label`."""
    stains = segmentation.estimate_stains(source, segmentation.estimate_background(source), "he", um)
    nuclei = segmentation.find_nuclei(
        source, shapely.box(0, 0, source.width, source.height), stains, "he", um
    )
    nuclei_um = shapely.transform(nuclei.nucleus, lambda xy: xy * um)
    labels = segmentation.label_cells(nuclei_um, shapely.points(marks_um), classes)
    return segmentation.cell_features(nuclei_um, nuclei.intensities).assign(label=labels).dropna()


def brca_cells(folder: Path) -> pd.DataFrame:
    """Indexed by patient."""
    tables = {}
    for path in sorted(folder.glob("images/*.png")):
        y, x, classes = np.loadtxt(folder / "labels" / f"{path.stem}_gt_class_coords.txt", int).T
        tables[path.name[:12]] = labelled_cells(
            Slide(path), 0.5, (np.c_[x, y] + 0.5) / 2, BRCA_CLASSES[classes]
        )
    return pd.concat(tables).droplevel(1)


def simulated_cells() -> pd.DataFrame:
    """A few, so that the demo's flat colours are not foreign to the classifier."""
    tables = []
    for seed, radius in enumerate(np.linspace(3.3, 4.8, 4), 100):
        core = SimulatedCore(Biology(radius), 300, seed)
        section = core.section(0, 0.5)
        marks_um = section.centres_um + core.side_um / 2
        tables.append(labelled_cells(Picture(section.image), 0.5, marks_um, section.classes))
    return pd.concat(tables)


def train(cells: pd.DataFrame) -> segmentation.CellClassifier:
    return segmentation.train_cell_classifier(cells.drop(columns="label"), cells["label"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brca_m2c", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    classifier = train(pd.concat([brca_cells(arguments.brca_m2c), simulated_cells()]))
    arguments.out.write_text(json.dumps(classifier.to_dict(), indent=1) + "\n", encoding="utf-8")
