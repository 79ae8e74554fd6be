"""Kill QuPath at random moments of a write, and check the project and `undo` each time.

Files are replaced only in the last few milliseconds, so every other kill is aimed at those.
"""

import argparse
import contextlib
import random
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from simulated_project import simulated_project

from qpbridge.errors import InputError
from qpbridge.qupath import session
from qpbridge.qupath.project import read_project
from qpbridge.qupath.reading import read_image_objects
from qpbridge.qupath.results import Changes, data_digest, write_results
from qpbridge.qupath.undo import UNDO_FOLDER, undo
from qpbridge.qupath.writing import apply_results

IMAGES, CELLS = 6, 200


def files(project: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in project.parent.rglob("*") if path.is_file()}


def wait_for_replacing(project: Path, write: Future) -> None:
    while not (project.parent / UNDO_FOLDER / "000001").exists() and not write.done():
        time.sleep(0.0005)


def main(kills: int, folder: Path) -> Counter:
    project = simulated_project(folder, CELLS, IMAGES)
    shutil.rmtree(project.parent / UNDO_FOLDER)
    images, before = read_project(project), files(project)
    old = list(read_image_objects(images))
    values = [
        pd.DataFrame({"qpbridge: p": 0.5, "classification": "New"}, cells["object_id"]) for cells in old
    ]
    changes = [
        Changes(i, data_digest(i), values=v, predicted=False) for i, v in zip(images, values, strict=True)
    ]
    write_results(folder / "results", changes)
    outcomes, chance, thread = Counter(), random.Random(0), ThreadPoolExecutor(1)

    session.close()
    list(read_image_objects(images))  # each write follows such a start
    start, write = time.perf_counter(), thread.submit(apply_results, project, folder / "results")
    wait_for_replacing(project, write)
    replacing = time.perf_counter()
    write.result()
    whole_s, replacing_s = time.perf_counter() - start, time.perf_counter() - replacing
    new = list(read_image_objects(images))
    undo(project)

    for number in range(kills):
        process, write = session.process(), thread.submit(apply_results, project, folder / "results")
        if number % 2:
            wait_for_replacing(project, write)
        time.sleep(chance.uniform(0, replacing_s / 2 if number % 2 else whole_s))
        process.kill()
        process.wait()
        write.exception()
        found = list(read_image_objects(images, "paquo"))
        are_old, are_new = ([a.equals(b) for a, b in zip(found, state, strict=True)] for state in (old, new))
        with contextlib.suppress(InputError):  # a write that had not begun leaves nothing to take back
            undo(project)
        if sum(are_old) + sum(are_new) != IMAGES or files(project) != before:
            outcomes["damaged, or not restored"] += 1
        else:
            outcomes["all old" if all(are_old) else "all new" if all(are_new) else "some old, some new"] += 1
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    with tempfile.TemporaryDirectory() as scratch:
        counts = main(parser.parse_args().kills, Path(scratch))
    print(f"| The {IMAGES} images after a kill | Times |\n|---|---|")
    for outcome in ("all old", "some old, some new", "all new", "damaged, or not restored"):
        print(f"| {outcome} | {counts[outcome]} |")
