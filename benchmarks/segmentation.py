"""Cores, nuclei, Ki-67 and cell types against public labels.

QPBRIDGE_TEST_DATA=... python benchmarks/segmentation.py [cores] [labels] [nuclei] [stability] [ki67]
    [speed] [types]

Where QuPath is found, its watershed is scored and timed too.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import shapely
from scipy import optimize, spatial, stats
from skimage import draw, io, measure

from qpanalysis import segmentation
from qpanalysis.shapes import centres
from qpanalysis.simulation import GLASS, Picture, simulate_array
from qpbridge.detection import dab_classes
from qpbridge.objects.classes import ihc_scores
from qpbridge.qupath.headless import Job, Step, run_jobs
from qpbridge.qupath.install import find_installation
from qpbridge.slides import Slide

sys.path.append(str(Path(__file__).parents[1] / "training"))
from train_cell_types import brca_cells

DATA = Path(os.environ["QPBRIDGE_TEST_DATA"])
LEFT_OUT = "06", "10"  # the TNBC patients that the network never saw
BLADDER = "DK-A2I6", "CU-A0YN"
KI67, KI67_UM = DATA / "tma-cores/prostate-ki67", 0.23
DETECTORS = "network", "watershed"
QUPATH_TYPES = {"he": "BRIGHTFIELD_H_E", "hdab": "BRIGHTFIELD_H_DAB"}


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
    counts, within_labelled, seconds = {}, [], []
    for path in sorted(DATA.glob("tma-overviews/ihc/*.png")):
        truth = np.array(
            [(core["x"], core["y"]) for core in json.loads(path.with_suffix(".json").read_text())]
        )
        slide, start = Slide(path), time.process_time()
        grid = segmentation.find_cores(slide, segmentation.estimate_background(slide))
        seconds.append(time.process_time() - start)
        radius = 0.35 * np.median(spatial.KDTree(truth).query(truth, 2)[0][:, 1])
        found = grid.centres[grid.present]
        counts[path.stem] = point_counts(truth, found, radius)
        within_labelled.append(f1([point_counts(truth, found[found[:, 1] < 1024], radius)]))
    worst = min(counts, key=lambda name: f1([counts[name]]))
    yield "Cores on 13 IHC arrays, F1", f"{f1(list(counts.values())):.3f}"
    yield "Worst slide, F1", f"{f1([counts[worst]]):.3f} ({worst})"
    yield "Worst slide, within the top 1024 px, where labels end", f"{min(within_labelled):.3f}"
    yield "Background and cores of a slide, median CPU s", f"{np.median(seconds):.2f}"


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


def tnbc_labels(path):
    return measure.label(io.imread(path.parents[1] / "masks" / path.name, as_gray=True) > 0, connectivity=1)


def marked_points(path):
    """A pathologist's nuclei; the label 2 marks background."""
    marks = [p for p in ElementTree.parse(path).iter("TMApoint") if p.findtext("label") not in (None, "2")]
    return np.array([(float(mark.findtext("x")), float(mark.findtext("y"))) for mark in marks])


def in_qupath(paths, kind, um, step):
    """The outcome of one step on each image, with QuPath's standard stains."""
    with tempfile.TemporaryDirectory() as scratch:
        stains = Path(scratch, "stains.groovy")
        stains.write_text(f"qupath.lib.scripting.QP.setImageType('{QUPATH_TYPES[kind]}')")
        outcomes = run_jobs([Job(path, [Step(stains), step], um) for path in paths])
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        sys.exit(errors[0])
    return outcomes


def compare_detectors(paths, kind, um, count):
    """Each detector's F1, where `count` scores the nuclei that were found in one image."""
    calls = [prepare(path, kind, um) for path in paths]
    found = {
        name: [segmentation.find_nuclei(*call, detector=name).nucleus for call in calls] for name in DETECTORS
    }
    if find_installation():
        outcomes = in_qupath(paths, kind, um, Step("watershed"))
        found["QuPath's watershed"] = [outcome.objects["nucleus"].dropna().to_numpy() for outcome in outcomes]
    return ", ".join(f"{name} {f1([*map(count, paths, found[name])]):.3f}" for name in found)


def nuclei():
    tnbc = [path for name in LEFT_OUT for path in sorted(DATA.glob(f"nuclei/tnbc/images/{name}_*.png"))]
    monuseg = sorted(DATA.glob("nuclei/monuseg/*[0-9A-Z].png"))
    bladder = [path for path in monuseg if path.name[5:12] in BLADDER]
    for name, paths, read in (
        ("TNBC patients left out of training", tnbc, tnbc_labels),
        ("MoNuSeg's bladder tiles", bladder, monuseg_labels),
        ("MoNuSeg's breast and prostate tiles", sorted({*monuseg} - {*bladder}), monuseg_labels),
    ):

        def overlapping(path, found, read=read):
            return outline_counts(read(path), found)

        yield f"Nuclei of {name}, F1", compare_detectors(paths, "he", 0.25, overlapping)

    crops, radius = sorted(DATA.glob("tma-cores/prostate-ki67-points/*.jpg")), 4 / KI67_UM
    marks = {path: [*map(marked_points, sorted(path.parent.glob(f"{path.stem}.*.xml")))] for path in crops}

    def near(path, found):
        return np.sum([point_counts(points, centres(found), radius) for points in marks[path]], axis=0)

    yield "Nuclei on H-DAB, within 4 µm of a point, F1", compare_detectors(crops, "hdab", KI67_UM, near)
    agreement = f1([point_counts(*both, radius) for both in marks.values()])
    yield "The same, one pathologist against the other", f"{agreement:.3f}"


def stability():
    skin = prepare(DATA / "slides/CMU-1-Small-Region.svs", "he", 0.499)
    core = prepare(KI67 / "ZT76_17_B_1_5.jpg", "hdab", KI67_UM)
    # Scanned glass: beside the skin, and in a corner of the core's image.
    glass = (skin, shapely.box(0, 1300, 500, 2300)), (core, shapely.box(0, 0, 400, 400))
    for name in DETECTORS:
        counts = [
            [len(segmentation.find_nuclei(*call, detector=name, tile_px=n).nucleus) for n in (256, 640, 2048)]
            for call in (skin, core)
        ]
        change = np.max(np.ptp(counts, axis=1) / np.min(counts, axis=1))
        yield f"Largest change in a count between tiles of 256 to 2048 px, {name}", f"{change:.2%}"
        found = sum(
            len(segmentation.find_nuclei(slide, box, *rest, detector=name).nucleus)
            for (slide, _, *rest), box in glass
        )
        yield f"Nuclei on empty glass, {name}", found


def ki67():
    graded = pd.read_csv(KI67 / "Gradings.csv", sep=";")
    calls = [prepare(KI67 / name, "hdab", KI67_UM) for name in graded["Image"]]
    for name in DETECTORS:
        dab = (segmentation.find_nuclei(*call, detector=name).stain_means[:, 1] for call in calls)
        counts = (dab_classes(pd.Series(one), segmentation.DAB_THRESHOLDS).value_counts() for one in dab)
        percent = [ihc_scores(one.to_dict())["percent_positive"] for one in counts]
        spearman, pearson = (test(percent, graded["Pos %"])[0] for test in (stats.spearmanr, stats.pearsonr))
        yield f"Ki-67 on 7 cores, {name}", f"Spearman {spearman:.3f}, Pearson {pearson:.3f}"
        pairs = sorted(zip(graded["Pos %"], percent, strict=True))
        yield "Per cent positive (the pathologist's)", ", ".join(f"{b:.1f} ({a})" for a, b in pairs)


def speed():
    """CPU time to read, detect and measure. Both sides first warm up on two of the cores."""
    paths = sorted(KI67.glob("*.jpg"))
    runs, ours = [*paths[:2], *paths], []
    for path in runs:
        call = prepare(path, "hdab", KI67_UM)
        start = time.process_time()
        segmentation.find_nuclei(*call)
        ours.append(time.process_time() - start)
    area_mm2 = sum(slide.width * slide.height for slide in map(Slide, paths)) * (KI67_UM / 1000) ** 2
    yield "Detection with measurements, CPU s/mm²", f"{sum(ours[2:]) / area_mm2:.2f}"
    if installation := find_installation():
        outcomes = in_qupath(runs, "hdab", KI67_UM, Step(Path(__file__).with_name("time_watershed.groovy")))
        theirs = sum(float(outcome.notes[-1]) for outcome in outcomes[2:])
        yield (
            f"The same by the watershed of QuPath {installation.version}",
            f"{theirs / area_mm2:.2f} ({theirs / sum(ours[2:]):.1f} times as long)",
        )


def types():
    cells = brca_cells(DATA / "nuclei/brca-m2c")
    held_out = segmentation.held_out_accuracy(cells.drop(columns="label"), cells["label"], cells.index)
    yield (
        f"Cell types of {len(cells)} BRCA-M2C cells, balanced accuracy on held-out patients",
        f"{held_out.balanced_accuracy:.3f}",
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cores, labels, nuclei, stability, ki67, speed, types)}
    print("| Measure | Result |\n|---|---|")
    for name in sys.argv[1:] or parts:
        for measure_name, result in parts[name]():
            print(f"| {measure_name} | {result} |", flush=True)
