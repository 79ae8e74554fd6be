"""Cores, nuclei, Ki-67 and cell types against public labels.

QPBRIDGE_TEST_DATA=... python benchmarks/segmentation.py [cores] [labels] [nuclei] [ki67] [types]
"""

import json
import os
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import shapely
from scipy import optimize, spatial, stats
from skimage import draw, io, measure

from qpanalysis import segmentation
from qpanalysis.simulation import GLASS, Picture, simulate_array
from qpbridge.slides import Slide

sys.path.append(str(Path(__file__).parents[1] / "training"))
from train_cell_types import brca_cells

DATA = Path(os.environ["QPBRIDGE_TEST_DATA"])
LEFT_OUT = "06", "10"  # the TNBC patients that the network never saw
DETECTORS = "network", "watershed"


def f1(counts):
    hits, labelled, found = np.sum(counts, axis=0)
    return 2 * hits / (labelled + found)


def point_counts(truth, found, radius):
    too_far = spatial.distance.cdist(truth, found) > radius
    return np.sum(~too_far[optimize.linear_sum_assignment(too_far)]), len(truth), len(found)


def outline_counts(labels, nuclei):
    """A hit overlaps a labelled nucleus with an intersection over union above a half."""
    areas, hits = np.bincount(labels.ravel()), set()
    for nucleus in nuclei:
        under = labels[draw.polygon(*(shapely.get_coordinates(nucleus) - 0.5).T[::-1], labels.shape)]
        touched, shared = np.unique(under[under > 0], return_counts=True)
        hits.update(touched[3 * shared > areas[touched] + under.size])
    return len(hits), np.count_nonzero(areas[1:]), len(nuclei)


def prepare(path, kind, um):
    """The arguments of `find_nuclei` for a whole image."""
    slide = Slide(path)
    stains = segmentation.estimate_stains(slide, segmentation.estimate_background(slide), kind, um)
    return slide, shapely.box(0, 0, slide.width, slide.height), stains, kind, um


def cores():
    counts, within_labelled = {}, []
    for path in sorted(DATA.glob("tma-overviews/ihc/*.png")):
        truth = np.array(
            [(core["x"], core["y"]) for core in json.loads(path.with_suffix(".json").read_text())]
        )
        slide = Slide(path)
        grid = segmentation.find_cores(slide, segmentation.estimate_background(slide))
        radius = 0.35 * np.median(spatial.KDTree(truth).query(truth, 2)[0][:, 1])
        found = grid.centres[grid.present]
        counts[path.stem] = point_counts(truth, found, radius)
        within_labelled.append(f1([point_counts(truth, found[found[:, 1] < 1024], radius)]))
    worst = min(counts, key=lambda name: f1([counts[name]]))
    yield "Cores on 13 IHC arrays, F1", f"{f1(list(counts.values())):.3f}"
    yield "Worst slide, F1", f"{f1([counts[worst]]):.3f} ({worst})"
    yield "Worst slide, within the top 1024 px, where labels end", f"{min(within_labelled):.3f}"


def labels():
    right, flagged = np.zeros((2, 200), bool)
    for seed in range(200):
        array = simulate_array(seed)
        grid = segmentation.find_cores(Picture(array.image), GLASS)
        _, nearest = spatial.KDTree(array.centres.reshape(-1, 2)).query(grid.centres[grid.present])
        true_places = np.column_stack(np.unravel_index(nearest, array.present.shape))
        right[seed], flagged[seed] = (true_places == np.argwhere(grid.present)).all(), bool(grid.doubts)
    yield "200 simulated bent arrays: a wrong label and no flag", np.sum(~right & ~flagged)
    yield "200 simulated bent arrays: flagged", f"{flagged.mean():.1%}"


def monuseg_labels(path):
    if path.with_suffix(".labels.png").exists():
        return io.imread(path.with_suffix(".labels.png"))
    drawn = np.zeros((1000, 1000), int)
    for label, region in enumerate(ElementTree.parse(path.with_suffix(".xml")).iter("Region"), 1):
        y, x = ([float(vertex.get(axis)) - 0.5 for vertex in region.iter("Vertex")] for axis in "YX")
        drawn[draw.polygon(y, x, drawn.shape)] = label
    return drawn


def nuclei():
    def score(images):
        prepared = [(prepare(path, "he", 0.25), truth) for path, truth in images.items()]
        scores = (
            f1(
                [
                    outline_counts(truth, segmentation.find_nuclei(*call, detector=name).nucleus)
                    for call, truth in prepared
                ]
            )
            for name in DETECTORS
        )
        return "{:.3f} (watershed {:.3f})".format(*scores)

    tnbc = {
        path: measure.label(
            io.imread(path.parents[1] / "masks" / path.name, as_gray=True) > 0, connectivity=1
        )
        for patient in LEFT_OUT
        for path in DATA.glob(f"nuclei/tnbc/images/{patient}_*.png")
    }
    yield "Nuclei of TNBC patients left out of training, F1", score(tnbc)
    bladder = (
        DATA / f"nuclei/monuseg/TCGA-{name}.png" for name in ("DK-A2I6-01A-01-TS1", "CU-A0YN-01A-02-BSB")
    )
    yield "Nuclei of MoNuSeg's bladder tiles, F1", score({path: monuseg_labels(path) for path in bladder})

    counts = {name: [] for name in DETECTORS}
    for path in sorted(DATA.glob("tma-cores/prostate-ki67-points/*.jpg")):
        call = prepare(path, "hdab", 0.23)
        found = {name: segmentation.find_nuclei(*call, detector=name).nucleus for name in DETECTORS}
        for marks in path.parent.glob(f"{path.stem}.*.xml"):
            points = [
                p for p in ElementTree.parse(marks).iter("TMApoint") if p.findtext("label") not in (None, "2")
            ]
            truth = [(float(point.findtext("x")), float(point.findtext("y"))) for point in points]
            for name, shapes in found.items():
                counts[name].append(
                    point_counts(truth, shapely.get_coordinates(shapely.centroid(shapes)), 4 / 0.23)
                )
    yield (
        "Nuclei on H-DAB, within 4 µm of pathologists' points, F1",
        "{:.3f} (watershed {:.3f})".format(*map(f1, counts.values())),
    )


def ki67():
    folder = DATA / "tma-cores/prostate-ki67"
    graded = pd.read_csv(folder / "Gradings.csv", sep=";")
    percent, seconds, area_mm2 = [], np.zeros(2), 0
    for name in graded["Image"]:
        call = prepare(folder / name, "hdab", 0.23)
        if not percent:  # this also loads the compiled code, before any timing
            small_tiles = len(segmentation.find_nuclei(*call, tile_px=256).nucleus)
        start = np.array([time.process_time(), time.perf_counter()])
        found = segmentation.find_nuclei(*call)
        seconds += [time.process_time(), time.perf_counter()] - start
        area_mm2 += call[1].area * 0.23e-3**2
        if not percent:
            yield (
                "Change in a core's count, tiles of 256 against 1024 px",
                f"{abs(small_tiles / len(found.nucleus) - 1):.2%}",
            )
        percent.append(segmentation.score_ihc(found.stain_means[:, 1]).percent_positive)
    yield (
        "Ki-67 on 7 cores, Spearman with the pathologist",
        f"{stats.spearmanr(percent, graded['Pos %']).statistic:.3f}",
    )
    yield (
        "Ki-67 per cent, ours (pathologist's)",
        ", ".join(f"{a:.0f} ({b})" for a, b in zip(percent, graded["Pos %"], strict=True)),
    )
    yield "Reading, detection and measurement, s/mm²", "{:.2f} CPU, {:.2f} wall".format(*seconds / area_mm2)


def types():
    cells = brca_cells(DATA / "nuclei/brca-m2c")
    held_out = segmentation.held_out_accuracy(cells.drop(columns="label"), cells["label"], cells.index)
    yield (
        f"Cell types of {len(cells)} BRCA-M2C cells, balanced accuracy on held-out patients",
        f"{held_out.balanced_accuracy:.3f}",
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cores, labels, nuclei, ki67, types)}
    print("| Measure | Result |\n|---|---|")
    for name in sys.argv[1:] or parts:
        for measure_name, result in parts[name]():
            print(f"| {measure_name} | {result} |", flush=True)
