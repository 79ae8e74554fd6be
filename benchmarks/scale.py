"""Time and memory of `run` on simulated studies up to Mi's size: two arrays, ten sections, 250 cores each.

`tenth` runs a tenth of the cores on one worker and on two, and `full` all of them on two. Each is then run
again unchanged. The cores are small, and 24 different ones recur across an array, at different offsets.
`--fields` runs studies of that many tiny slides.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from qpanalysis.registration import Rigid
from qpanalysis.simulation import GLASS, Biology, SimulatedCore
from qpbridge.demo.slides import PIXEL_SIZE_UM, write_all, write_pyramid
from qpbridge.qupath.project import create_project
from qpbridge.study.init import init_study
from qpbridge.study.settings import OutcomeSettings

SHAPES = {"tenth": (5, 5), "full": (14, 18)}  # less one empty corner
STAINS = ["H&E", "CK5", "CK20", "Ki67", "P16", "P53", "P63", "CD8", "GATA3", "Her2"]
DISTINCT_CORES = 24


def write_section(path, block, number, shape, diameter_um):
    generator, side = np.random.default_rng([block, number]), round(1.2 * diameter_um / PIXEL_SIZE_UM)
    pictures = []
    for seed in range(DISTINCT_CORES):
        core = SimulatedCore(Biology(3.6 + seed / 40, 0.2 + seed / 30, grain=0.2), diameter_um, seed)
        pose = Rigid(generator.normal(0, 8), *generator.uniform(-8, 8, 2))
        share = generator.uniform(0.1, 0.7) if number else None
        pictures.append(core.section(number, PIXEL_SIZE_UM, positive_share=share, pose=pose).image)
    order = np.resize(np.random.default_rng(block).permutation(DISTINCT_CORES), shape)
    slide = np.empty((*np.multiply(shape, side + 60) + 480, 3), np.uint8)
    slide[:] = GLASS
    for place in [*np.ndindex(shape)][1:]:
        top, left = np.multiply(place, side + 60) + 240 + generator.integers(0, 30, 2)
        slide[top : top + side, left : left + side] = pictures[order[place]]
    write_pyramid(path, slide)


def simulate(folder, shape, diameter_um, permutations):
    folder.mkdir(parents=True)
    jobs, metadata, maps, patients = {}, [], [], []
    for block in (1, 2):
        names = [f"SIM-{block}-{(place + 1) // 2}" for place in range(1, np.prod(shape))]
        patients += dict.fromkeys(names)
        maps.append(folder / f"TMA{block}.csv")
        pd.DataFrame(np.reshape(["", *names], shape)).to_csv(maps[-1], header=False, index=False)
        for number, stain in enumerate(STAINS):
            path = folder / f"TMA{block}_{stain.replace('&', '')}.tif"
            jobs[path] = partial(write_section, path, block, number, shape, diameter_um)
            metadata.append({"Block": f"TMA{block}", "Stain": stain})
    write_all(jobs, None)
    outcomes = np.random.default_rng(0).permutation(np.resize(["no", "yes"], len(patients)))
    pd.DataFrame({"Patient": patients, "Response": outcomes}).to_csv(folder / "clinical.csv", index=False)
    [study, *_] = init_study(
        [create_project(folder / "project", list(jobs), metadata)],
        folder / "study.toml",
        clinical=[folder / "clinical.csv"],
        maps=maps,
        outcome=OutcomeSettings(column="Response", positive="yes"),
        simulated="Simulated study of Mi's design",
    )
    study.write_text(f"{study.read_text('utf-8')}permutations = {permutations}\n", "utf-8")


def simulate_fields(folder, count):
    """So small that what is left is the cost of each slide to the main process."""
    (folder / "fields").mkdir(parents=True)
    generator, names = np.random.default_rng(0), [f"SIM-{number:05}" for number in range(count)]
    picture = SimulatedCore(Biology(3.6, 0.2, grain=0.2), 600, 0).section(0, 0.74).image
    for name in names:
        top, left = len(picture) // 2 - generator.integers(0, 200, 2)
        Image.fromarray(picture[top : top + 200, left : left + 200]).save(folder / "fields" / f"{name}.jpg")
    patients = pd.DataFrame({"Patient": names, "Response": generator.choice(["no", "yes"], count)})
    patients.to_csv(folder / "clinical.csv", index=False)
    quick = {"selector": "mrmr", "classifier": "logistic", "feature_count": 5, "permutations": 0}
    init_study(
        [folder / "fields"],
        folder / "study.toml",
        clinical=[folder / "clinical.csv"],
        method="yin2020",
        pixel_size_um=0.74,
        outcome=OutcomeSettings(column="Response"),
        changes={"model": quick | {"curve": [], "compare": False}},
        simulated="Simulated study of many small fields",
    )
    return folder / "study.toml"


def timed(label, study, workers):
    """Wall seconds. Memory is the largest resident size seen, in ten looks a second."""
    command = [sys.executable, "-m", "qpbridge", "run", study, "--workers", str(workers), "--no-write-back"]
    peaks, used, start = {}, {}, time.perf_counter()
    with (study.parent / f"{label}.log").open("w") as log:
        run = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        family, looks = [run], 0
        while run.poll() is None:
            with suppress(psutil.Error):
                family = family if (looks := looks + 1) % 10 else [run, *run.children()]
                for process in family:
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss / 1e9)
                    used[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.1)
    seconds, parent = time.perf_counter() - start, peaks.pop(run.pid)
    assert run.returncode == 0, Path(log.name).read_text()
    worker = max(peaks.values(), default=0)
    cpu = sum(used.values())
    print(f"{label}: {cpu:.0f} s of CPU, {used[run.pid]:.0f} in the parent; {cpu / seconds:.2f} cores busy")
    print(f"{label}: {seconds:.1f} s, {parent:.2f} GB in the parent, {worker:.2f} GB a worker", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", choices=SHAPES, default=[*SHAPES])
    parser.add_argument("--folder", type=Path, help="keep the studies and their logs here")
    parser.add_argument("--diameter", type=float, default=160, help="of a core, in µm")
    parser.add_argument("--permutations", type=int, default=19)
    parser.add_argument("--fields", type=int, nargs="*", default=[], help="counts of tiny slides")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for count in options.fields:
            timed(f"{count} fields", simulate_fields(Path(scratch, str(count)), count), 2)
        for size in options.sizes:
            study, times, tables = (options.folder or Path(scratch)) / size / "study.toml", {}, []
            if not study.exists():
                simulate(study.parent, SHAPES[size], options.diameter, options.permutations)
            for workers in (1, 2) if size == "tenth" else (2,):
                shutil.rmtree(study.parent / ".qpbridge", ignore_errors=True)
                times[workers] = timed(f"{size} on {workers}", study, workers)
                tables.append({path.name: path.read_bytes() for path in study.parent.glob("results/*.csv")})
            if 1 in times:
                print(f"Two workers are {times[1] / times[2]:.2f} times as fast as one")
                assert tables[0] == tables[1], "their tables differ"
            print(f"That is {timed(f'{size} unchanged', study, 2) / times[2]:.1%} of the first run")
            sections = 2 * len(STAINS) * (np.prod(SHAPES[size]) - 1)
            print(f"{sections} sections of cores, at {times[2] / sections:.3f} s each", flush=True)


if __name__ == "__main__":
    main()
