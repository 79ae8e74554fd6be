"""qpbridge beside plain Paquo on simulated cells. Each job is a fresh process on a fresh copy of the project.

Paquo reads no nuclei, keeps no undo copy and does not check what it saved; qpbridge does all three.
With --scale, only qpbridge runs, on up to a million cells, and its memory is sampled (on Linux).
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

NAMES = ["a", "b", "c"]
STEPS = {
    "read": "Read outlines, classes, measurements, once loaded",
    "write": "Write three measurements and a class, before saving",
    "cold": "Cold process: open, read, write, save",
}
seconds: dict[str, list[float]] = {}


@contextlib.contextmanager
def timed(step: str) -> Iterator[None]:
    """CPU and wall time: of this process, or for a cold run of the processes that it started."""
    whose = slice(2, 4) if step == "cold" else slice(0, 2)
    cpu, wall = sum(os.times()[whose]), time.perf_counter()
    yield
    seconds[step] = [sum(os.times()[whose]) - cpu, time.perf_counter() - wall]


def plain_paquo(project: Path) -> None:
    from paquo.classes import QuPathPathClass
    from paquo.java import LogManager
    from paquo.projects import QuPathProject

    LogManager.setWarn()  # its debug logging would only slow it
    with QuPathProject(project, "r+") as opened:
        hierarchy = opened.images[0].hierarchy
        cells = hierarchy.detections
        with timed("read"):
            rows = [(cell.roi, cell.path_class.id, dict(cell.measurements)) for cell in cells]
        with timed("write"), hierarchy.no_autoflush():
            new = QuPathPathClass("New")
            for cell, (*_, measurements) in zip(list(cells), rows, strict=True):
                for name in NAMES:
                    cell.measurements[name] = measurements["Measurement 0"]
                cell.update_path_class(new)


def ours(project: Path) -> None:
    import qpbridge

    cells = qpbridge.read_objects(project, reader="paquo")
    project.with_name("read").touch()
    cells = cells.assign(classification="New", **dict.fromkeys(NAMES, cells["Measurement 0"]))
    assert qpbridge.write_columns(cells, [*NAMES, "classification"]).updated == len(cells)


def our_steps(project: Path) -> None:
    """The same code with Java in this process, so that the clock can leave out loading and saving."""
    from jpype import JClass

    import qpbridge.qupath.notebook
    from qpbridge.qupath import columns, jvm, results, session

    session.call = lambda name, method, *paths: jvm.answer(name, method, *map(str, paths))["result"]
    [image] = qpbridge.qupath.project.read_project(project)
    data_file = jvm.groovy_class("DataFile")
    data_file.setLast(data := data_file.read(image.data_file))
    with timed("read"):
        cells = qpbridge.read_objects(project, reader="paquo")
    cells = cells.assign(classification="New", **dict.fromkeys(NAMES, cells["Measurement 0"]))
    with timed("write"):
        values = columns.values_to_write(cells, [*NAMES, "classification"], "qpbridge: ")
        results.write_results(project.parent, [results.Changes(image, None, values=values, predicted=False)])
        changes = jvm.groovy_class("ImageChanges")()
        changes.setZip(JClass("java.util.zip.ZipFile")(str(project.with_name("image-1.zip"))))
        changes.applyTo(data)
    assert changes.getUpdated() == len(cells)


def resident_bytes(pid: int) -> int:
    """Of a process and all below it."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(resident_bytes(int(child)) for child in children)


def run(job: str, project: Path) -> tuple[dict[str, list[float]], list[int]]:
    """The job's times, and its peak memory in bytes while reading and while writing."""
    with tempfile.TemporaryDirectory() as scratch:
        copy, peaks = shutil.copytree(project.parent, Path(scratch, "copy")) / project.name, [0, 0]
        with timed("cold"):
            process = subprocess.Popen([sys.executable, __file__, "--job", job, copy])
            while process.poll() is None:
                phase = int(copy.with_name("read").exists())
                peaks[phase] = max(peaks[phase], resident_bytes(process.pid))
                time.sleep(0.05)
        assert process.returncode == 0
        return json.loads(copy.with_name("seconds.json").read_text()) | {"cold": seconds["cold"]}, peaks


@contextlib.contextmanager
def cells_project(count: int) -> Iterator[Path]:
    from simulated_project import simulated_project

    from qpbridge.qupath import session

    with tempfile.TemporaryDirectory() as scratch:
        project = simulated_project(Path(scratch), count)
        session.close()
        yield project


def compare(count: int) -> None:
    with cells_project(count) as project:
        theirs = run("plain_paquo", project)[0]
        mine = run("our_steps", project)[0] | run("ours", project)[0]
    print(f"| {count:,} cells; CPU / wall | Paquo, s | qpbridge, s | Times faster |\n|---|---|---|---|")
    for step, label in STEPS.items():
        ratios = [a / b for a, b in zip(theirs[step], mine[step], strict=True)]
        print(
            f"| {label} |", *(f"{cpu:.2f} / {wall:.2f} |" for cpu, wall in (theirs[step], mine[step], ratios))
        )


def scale(counts: list[int]) -> None:
    print("| Cells | Cold process, CPU / wall s | Both processes, reading / writing, GB |\n|---|---|---|")
    for count in counts:
        with cells_project(count) as project:
            times, peaks = run("ours", project)
        (cpu, wall), (reading, writing) = times["cold"], (peak / 1e9 for peak in peaks)
        print(f"| {count:,} | {cpu:.1f} / {wall:.1f} | {reading:.2f} / {writing:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+")
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        {job.__name__: job for job in (plain_paquo, ours, our_steps)}[options.job[0]](Path(options.job[1]))
        Path(options.job[1]).with_name("seconds.json").write_text(json.dumps(seconds))
    elif options.scale:
        scale(options.cells or [100_000, 300_000, 1_000_000])
    else:
        compare(options.cells[0] if options.cells else 100_000)
