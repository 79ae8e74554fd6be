"""Whole commands, for each method: its demo with and without the planted effect, and one large slide.

`demos` times each demo from nothing, and then again unchanged. `large SLIDE` takes one slide to its features,
at the tile sizes of the papers, by the methods that need no cohort for that. The other two predict it with
their demo's model.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import shapely

from qpbridge.objects.geojson import write_geojson
from qpbridge.objects.table import object_table
from qpbridge.pipeline.presets import PRESETS
from qpbridge.slides import Slide


def timed(*arguments):
    """Seconds on the clock."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "qpbridge", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def demos(methods, folder, effects):
    print("| Method | Effect | AUC | 95% interval | p | First run, s | Unchanged, s |")
    for method in methods:
        for effect in effects:
            out = folder / f"{method}-{effect}"
            first = timed("demo", "--method", method, "--out", out, f"--{effect}")
            again = timed("run", out / "study.toml")
            found = json.loads((out / "results/metrics.json").read_text())
            scores = f"{found['auc']:.2f} | {found['auc_ci'][0]:.2f} to {found['auc_ci'][1]:.2f}"
            row = method, effect, scores, found["permutation_p"] or "", f"{first:.0f}", f"{again:.1f}"
            print("|", " | ".join(map(str, row)), "|", flush=True)


def as_tumour(slide, folder):
    """A folder that holds the slide, with all of it outlined."""
    folder.mkdir()
    (folder / slide.name).symlink_to(slide.resolve())
    whole = shapely.box(0, 0, (opened := Slide(slide)).width, opened.height)
    columns = {"object_type": "annotation", "classification": "Tumor", "outline": [whole]}
    write_geojson(object_table(columns), folder / f"{slide.stem}.geojson")
    return folder


def large(methods, folder, slide):
    for method in methods:
        study = folder / method / "study.toml"
        if method in ("harmon2020", "eminaga2023"):
            timed("demo", "--method", method, "--out", study.parent)
            model, out = study.parent / "results/model", study.parent / "predicted"
            times = f"{timed('predict', model, as_tumour(slide, study.parent / 'new'), '--out', out):.0f} s"
        else:
            timed("init", slide, "--method", method, "--out", study)
            study.write_text(study.read_text().replace("resnet50", "resnet18"))
            times = f"{timed('run', study):.0f} s, {timed('run', study):.1f} s unchanged"
        peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{method}: {times}; no process so far was over {peak_gb:.1f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["demos", "large"])
    parser.add_argument("slide", nargs="?", type=Path)
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--effects", nargs="+", default=["effect", "no-effect"])
    parser.add_argument("--keep", type=Path, help="a folder for the studies")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.job == "demos":
            demos(options.methods or PRESETS, options.keep or Path(scratch), options.effects)
        else:
            large(options.methods or [*PRESETS][1:], options.keep or Path(scratch), options.slide)
