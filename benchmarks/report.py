"""The report's size and cost for a large simulated study, whose pictures are cut from real tissue.

QPBRIDGE_TEST_DATA=DATA python benchmarks/report.py [cores] [slides] [--keep FOLDER]
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import tifffile
from PIL import Image as Picture

from qpbridge.pipeline.cache import Cache
from qpbridge.pipeline.runner import Runner
from qpbridge.pipeline.sections import Cells, Section
from qpbridge.pipeline.stages.model import fit_model
from qpbridge.pipeline.stages.portraits import draw_portraits
from qpbridge.pipeline.state import State
from qpbridge.report.study import write_study_report
from qpbridge.slides import SlideFile
from qpbridge.study.images import HE, Image
from qpbridge.study.loading import load_study
from qpbridge.study.patients import read_patients

sys.path.append(str(Path(__file__).parents[1] / "tests" / "pipeline"))
from chromium_page import chromium

# Regions, the sections of each, and the regions on one image.
SIZES = {"cores": (500, 10, 250), "slides": (10_000, 1, 1)}
UM, RADIUS_PX, CELLS, DISTINCT = 0.5, 1000, 4000, 16
STUDY = """simulated = true
sources = "."
clinical = { file = "clinical.csv", patient = "patient" }
outcome = { column = "response", positive = "yes" }
model = { classifier = "logistic", repeats = 1, permutations = 0, compare = false }
"""
rng = np.random.default_rng(0)


class OneProcess(Runner):
    def run(self, title, tasks, *, here=True):
        return super().run(title, tasks, here=True)


def mosaic(path):
    """MoNuSeg's H&E tiles at 0.5 µm a pixel, with no glass between them."""
    files = sorted(Path(os.environ["QPBRIDGE_TEST_DATA"], "nuclei", "monuseg").glob("*[1B].png"))
    tiles = [np.asarray(Picture.open(file).convert("RGB").reduce(2)) for file in files]
    rows = [
        np.hstack([np.rot90(tiles[n % len(tiles)], n // 4) for n in rng.permutation(16)[:8]])
        for _ in range(8)
    ]
    tifffile.imwrite(path, np.vstack(rows), tile=(256, 256))
    return SlideFile(path)


def core(cache):
    centre = rng.uniform(RADIUS_PX, 4000 - RADIUS_PX, 2)
    window = shapely.Point(centre).buffer(RADIUS_PX, 64)
    angle, reach = rng.uniform(0, 2 * np.pi, CELLS), RADIUS_PX * np.sqrt(rng.random(CELLS))
    nuclei = shapely.buffer(
        shapely.points(centre + (reach * [np.cos(angle), np.sin(angle)]).T), 8, quad_segs=4
    )
    classes = rng.choice(["Tumor", "Stroma", "Immune"], CELLS)
    cells = gpd.GeoDataFrame(
        {"outline": nuclei, "nucleus": gpd.GeoSeries(nuclei), "classification": classes}, geometry="outline"
    )
    return window, Cells.stored(cache, cells, window, by_user=False, ours=True)


def simulate(folder, kind):
    """Regions share a few pictures, which saves drawing them. The page holds each region's own copy."""
    count, stains, an_image = SIZES[kind]
    positive = np.arange(count) % 2 == 0
    clinical = {"patient": [f"P{n}" for n in range(count)], "response": np.where(positive, "yes", "no")}
    pd.DataFrame(clinical).to_csv(folder / "clinical.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    study, runner = load_study(folder / "study.toml"), OneProcess(Cache(folder / "cache"))
    slide, cores = mosaic(folder / "mosaic.tif"), [core(runner.cache) for _ in range(DISTINCT)]
    images, sections = {}, []
    for number, stain in np.ndindex(count, stains):
        block, place = divmod(number, an_image)
        window, cells = cores[number % DISTINCT]
        name, window = f"{block} {stain}", shapely.from_wkb(window.wkb)
        own = {"pixel_size_um": UM, "block": f"B{block}", "stain": f"M{stain}" if stain else HE}
        image = images.setdefault(name, Image(name, slide, **own))
        label, at = (f"C{place}", divmod(place, 20)) if kind == "cores" else ("", None)
        shares = rng.beta(1, 20, 4)
        values = dict(zip(("lost_share", "folded_share", "blurred_share", "area_cv"), shares, strict=True))
        section = Section(image, label, patient=f"P{number}", place=at, cells=cells, values=values)
        sections.append(
            section.outlined(window) if not stain else replace(section, outline=window, window=window)
        )
    regions = [*dict.fromkeys(section.region for section in sections)]
    features = pd.DataFrame(rng.normal(size=(count, 20)) + 0.3 * positive[:, None], regions).add_prefix(
        "simulated."
    )
    state = State(study, runner, read_patients(study), (), images=[*images.values()], sections=sections)
    return replace(state, features=features, region_kind="cores" if kind == "cores" else "images")


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def measure(folder, kind):
    state = simulate(folder, kind)
    # Enough regions to get the small pictures, of which only the distinct ones are drawn.
    firsts = [section for section in state.sections if section.image.stain == HE]
    few = [*firsts[:DISTINCT], *(replace(s, outline=shapely.Polygon()) for s in firsts[DISTINCT:500])]
    _, drawing = timed(lambda: draw_portraits(replace(state, sections=few)))
    each = drawing / state.runner.computed
    state = fit_model(state)
    draw_portraits(state)
    state, finding = timed(lambda: draw_portraits(state))
    report = folder / "report.html"
    writing = min(timed(lambda: write_study_report(state, report))[1] for _ in range(2))
    pictured = sum(map(bool, state.review.portraits.values()))
    print(f"{kind}: {report.stat().st_size / 1e6:.1f} MB, with {pictured} pictured")
    print(
        f"  CPU: {each:.2f} s to draw one, {finding:.2f} s to find all in the cache, {writing:.2f} s to write"
    )
    if shutil.which("chromium"):
        with chromium() as page:
            page.call("Performance.enable", timeDomain="threadTicks")

            def busy():
                page.value("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
                metrics = page.call("Performance.getMetrics")["metrics"]
                return next(one["value"] for one in metrics if one["name"] == "TaskDuration")

            page.open(report)
            opening = busy()
            page.click("#region-list button")
            print(f"  Chromium's main thread: {opening:.2f} s to open, {busy() - opening:.2f} s to select")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("kinds", nargs="*", default=list(SIZES))
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), kind)
            if options.keep:
                shutil.copy(Path(scratch, "report.html"), options.keep / f"{kind}.html")
