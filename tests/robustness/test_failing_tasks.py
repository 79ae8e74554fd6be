import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import loky
import psutil
import pytest
from hazards import behave, soon, tables

from qpbridge.locking import locked
from qpbridge.outputs import Outputs
from qpbridge.pipeline.allocation import default_workers
from qpbridge.pipeline.cache import Cache, Known
from qpbridge.pipeline.runner import Failure, Runner
from qpbridge.pipeline.workers import LocalPool, Lost
from qpbridge.stopping import RunError

posix = pytest.mark.skipif(os.name != "posix", reason="it sends signals")


def tasks(folder, *ways):
    return {how: partial(behave, how, Known(folder, None)) for how in ways}


@posix
def test_a_worker_that_was_restarted_after_idling_is_seen_to_die(tmp_path, monkeypatch):
    rested = loky.ProcessPoolExecutor(1, timeout=0.01)
    pid = rested.submit(os.getpid).result()
    soon(lambda: not psutil.pid_exists(pid))
    monkeypatch.setattr("qpbridge.pipeline.workers._idle", [rested])
    [(_, result)] = LocalPool(1).run({0: partial(os._exit, 9)})
    assert isinstance(result, Lost)


@posix
def test_each_kind_of_failure_costs_one_task_and_only_failures_are_tried_again(tmp_path):
    work = tasks(tmp_path, "a", "segfault", "b", "unlucky", "memory", "library", "refused", "c")
    runner = Runner(Cache(tmp_path / "cache"), 2)
    results = runner.run("Working", work)
    assert [how for how, result in results.items() if result == how] == ["a", "b", "unlucky", "c"]
    assert "SIGSEGV" in results["segfault"].message
    assert "memory" in results["memory"].message
    assert results["library"].message.startswith("ZeroDivisionError: division by zero (hazards.py:")
    assert results["refused"] == Failure("not a slide")
    assert [[*names] for names in runner.crashes.values()] == [["segfault"], ["memory"], ["library"]]
    attempts = {how: len([*tmp_path.glob(f"{how}-*")]) for how in work}
    assert {how for how, count in attempts.items() if count != 1} == {"segfault", "unlucky", "memory"}
    assert [how for how, task in work.items() if runner.has(task)] == ["a", "b", "unlucky", "c"]
    with pytest.raises(RunError, match="Working failed for library: ZeroDivisionError"):
        runner.run_or_stop("Working", tasks(tmp_path, "a", "library"))


def test_a_full_disk_stops_the_other_workers_at_once(tmp_path):
    start = time.monotonic()
    with pytest.raises(OSError, match="No room"):
        Runner(Cache(tmp_path / "cache"), 2).run("Working", tasks(tmp_path, "slow", "full", "never"))
    assert time.monotonic() - start < 50
    assert not [*tmp_path.glob("never-*")]
    assert not any(psutil.pid_exists(int(path.name.split("-")[1])) for path in tmp_path.glob("slow-*"))


def test_a_full_disk_is_named_and_leaves_the_old_results_whole(cli, moved, finished, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("qpbridge.pipeline.run.write_study_report", full)
    assert "The disk is full" in cli("run", moved, status=1)
    assert tables(moved) == tables(finished)
    assert not [*moved.parent.glob("results/.unfinished*")]


def test_a_crash_in_one_region_is_listed_and_the_rest_go_on(cli, moved, tmp_path, monkeypatch):
    from qpbridge.pipeline.stages import features

    def tasks_with_a_fault(*arguments, usual=features._tasks):
        for name, task in usual(*arguments):
            yield name, tasks(tmp_path, "library")["library"] if name[2] == "P3.geojson/left" else task

    monkeypatch.setattr(features, "_tasks", tasks_with_a_fault)
    printed = cli("run", moved, status=1)
    assert "FAILED P3.geojson left: morphology could not be computed. ZeroDivisionError" in printed
    assert "of which 23 are used" in printed
    assert "\x1b" not in printed


def test_an_image_whose_cells_cannot_be_placed_fails_alone(cli, moved, tmp_path, monkeypatch):
    def with_a_fault(self, title, work, usual=Runner.run, **options):
        faulty = {"P3.geojson": tasks(tmp_path, "library")["library"]} if title == "Placing cells" else {}
        return usual(self, title, work | faulty, **options)

    monkeypatch.setattr(Runner, "run", with_a_fault)
    printed = cli("run", moved, status=1)
    assert "FAILED P3.geojson left, right: cells could not be placed" in printed
    assert "Patients lost as a result (1): P3" in (moved.parent / "results/report.html").read_text("utf-8")


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_no_worker_outlives_a_stopped_run_and_the_next_resumes(cli, fresh, finished, number):
    command = [sys.executable, "-m", "qpbridge", "run", fresh, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        soon(lambda: len([*fresh.parent.glob(".qpbridge/*.task")]) > 14)
        children = psutil.Process(run.pid).children(recursive=True)
        (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
        printed = run.communicate(timeout=30)[1]
    soon(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 10)
    assert children
    if number == signal.SIGINT:
        assert (run.returncode, "Traceback" in printed) == (130, False)
        assert "Stopped by SIGINT" in printed
    (left_behind := fresh.parent / ".qpbridge" / f"{'0' * 32}.part").touch()
    assert ", 0 from the cache" not in cli("run", fresh)
    assert tables(fresh) == tables(finished)
    assert not left_behind.exists()


def test_a_second_run_waits_and_clearing_is_refused(cli, moved):
    from qpbridge.pipeline.run import run_study

    second = threading.Thread(target=run_study, args=(moved, moved.parent / "second"))
    with locked(moved.parent / ".qpbridge"):
        assert "A run is using" in cli("cache", moved, "--clear", status=2)
        second.start()
        second.join(1)
        assert not (moved.parent / "second").exists()
    second.join()
    assert (moved.parent / "second" / "report.html").is_file()


@pytest.mark.parametrize("steps", range(9))
def test_results_cut_short_are_never_a_mix_and_never_look_whole(tmp_path, monkeypatch, steps):
    def write(text, *names):
        with Outputs(tmp_path, "run").replacing({}) as folder:
            for name in names:
                (folder / name).write_text(text)

    def dying(usual):
        def step(*arguments, **options):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            return usual(*arguments, **options)

        return step

    write("old", "a.csv", "report.html", "z.csv")
    allowed = iter(range(steps + 1))
    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, dying(getattr(Path, name)))
        try:
            write("new", "a.csv", "b.csv", "report.html", "y.csv")
        except KeyboardInterrupt:
            assert json.loads((tmp_path / "run.json").read_text())["unfinished"]
    assert len({path.read_text() for path in tmp_path.glob("*.csv")}) <= 1
    if (tmp_path / "report.html").exists():
        assert len([*tmp_path.glob("*.csv")]) == {"old": 2, "new": 3}[(tmp_path / "report.html").read_text()]
    write("next", "c.csv")
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"c.csv", "run.json"}


@pytest.mark.parametrize(
    ("variables", "files", "workers"),
    [
        ({}, {}, 32),
        ({"CPUS_PER_TASK": "6", "CPUS_ON_NODE": "12"}, {}, 6),
        ({"CPUS_ON_NODE": "8", "MEM_PER_NODE": "8192"}, {}, 4),
        ({"CPUS_ON_NODE": "8", "MEM_PER_NODE": "0"}, {}, 8),
        ({"CPUS_ON_NODE": "8", "MEM_PER_CPU": "512"}, {}, 2),
        ({"MEM_PER_NODE": "100"}, {}, 1),
        ({}, {"job/step/memory.max": "max", "job/memory.max": 6 * 2**30}, 3),
        ({}, {"memory/job/memory.limit_in_bytes": 10 * 2**30}, 5),
    ],
)
def test_the_workers_fit_the_allocation(tmp_path, monkeypatch, variables, files, workers):
    monkeypatch.setattr("loky.cpu_count", lambda: 32)
    monkeypatch.setattr(os, "sysconf", lambda _: 2**20, raising=False)
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": value for name, value in variables.items()})
    groups = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, text in (groups | {"proc/self/cgroup": "4:memory:/job\n0::/job/step\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}")
    assert default_workers(tmp_path) == workers
