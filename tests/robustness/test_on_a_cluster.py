"""A real Dask scheduler and workers on 127.0.0.1. For Slurm, a stand-in `sbatch` runs the job script here."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import psutil
import pytest
from hazards import soon, tables

from qpbridge.pipeline.cache import Cache
from qpbridge.pipeline.cluster import connected
from qpbridge.pipeline.run import run_study
from qpbridge.stopping import RunError
from qpbridge.study.cluster_settings import ClusterSettings

distributed = pytest.importorskip("distributed")
SLURM = '[cluster.slurm]\njobs = 1\ninterface = "lo"\n'
linux = pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    local = "127.0.0.1:0"
    options = {"host": "127.0.0.1", "dashboard_address": local, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=0, **options) as scheduler, contextlib.ExitStack() as stack:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address", local]
        workers = []
        for threads in "12":
            folder = tmp_path_factory.mktemp("worker")
            workers.append(
                stack.enter_context(subprocess.Popen([*command, "--nthreads", threads], cwd=folder))
            )
            stack.callback(workers[-1].kill)
        scheduler.wait_for_workers(2, 90)
        yield scheduler, workers


def test_a_study_outlives_a_killed_worker_with_the_tables_of_a_local_run(
    cluster, fresh, finished, monkeypatch
):
    scheduler, workers = cluster
    monkeypatch.chdir(fresh.parent)
    with ThreadPoolExecutor() as background:
        run = background.submit(
            run_study, fresh.relative_to(fresh.parent), scheduler=scheduler.scheduler_address
        )
        busy = soon(
            lambda: [w for w in scheduler.scheduler.workers.values() if w.nthreads == 1 and w.processing]
        )
        workers[0].kill()
        assert busy and not run.done()
        assert not run.result().state.runner.crashes
    assert tables(fresh) == tables(finished)


def test_workers_with_other_code_or_without_the_cache_are_named(cluster, tmp_path, monkeypatch):
    with connected(ClusterSettings(scheduler=cluster[0].scheduler_address), Cache(tmp_path)) as pool:
        assert dict(pool.run({"threads": lambda: os.environ["MKL_NUM_THREADS"]})) == {"threads": "1"}
        with monkeypatch.context() as patch, pytest.raises(RunError, match="runs other code"):
            patch.setattr("qpbridge.pipeline.cluster.code_version", lambda: "another")
            dict(pool.run({0: int}))
        next(tmp_path.iterdir()).unlink()
        with pytest.raises(RunError, match="cannot see the cache"):
            dict(pool.run({0: int}))


def test_tasks_are_sent_again_when_our_connection_breaks(cluster, tmp_path):
    with connected(ClusterSettings(scheduler=cluster[0].scheduler_address), Cache(tmp_path)) as pool:
        results = pool.run({number: partial(time.sleep, 0.2) for number in range(8)})
        first = next(results)
        pool._client.loop.add_callback(pool._client.scheduler_comm.comm.abort)
        assert sorted(name for name, _ in [first, *results]) == [*range(8)]


def test_the_missing_extra_is_named_before_any_work(cli, fresh, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert "pip install" in cli("run", fresh, "--scheduler", "127.0.0.1:8786", status=2)
    assert not (fresh.parent / ".qpbridge").exists()


@pytest.mark.parametrize("account", ["a; touch b", "a\\n#SBATCH -x", "a\\n", "$(id)", "--wrap=x"])
def test_only_plain_names_reach_a_job_script(cli, fresh, account):
    fresh.write_text(f'{fresh.read_text()}{SLURM}account = "{account}"\n')
    assert "account" in cli("run", fresh, status=2)


@linux
def test_a_job_imports_nothing_from_its_working_folder(tmp_path):
    from qpbridge.pipeline.slurm import job_options
    from qpbridge.study.cluster_settings import SlurmSettings

    options = job_options(SlurmSettings(jobs=1, interface="lo"), tmp_path, tmp_path / "key")
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    script = "\n".join([*options["job_script_prologue"], f"{options['python']} -c 'import json'"])
    subprocess.run(["bash", "-c", script], cwd=tmp_path, check=True)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    pytest.importorskip("cryptography")

    def install(sbatch):
        for name, script in {"sbatch": sbatch, "scancel": 'kill -9 -- "-$1"'}.items():
            (tmp_path / name).write_text(f'#!/bin/bash\ncd "$(dirname "$0")"\n{script}\n')
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


@linux
@pytest.mark.slow
def test_the_job_script_starts_a_worker_that_finishes_the_study(cli, fresh, finished, slurm, tmp_path):
    slurm('cp "$1" job.sh; SLURM_JOB_ID=7 setsid bash job.sh &>/dev/null & echo $! | tee -a jobs')
    fresh.write_text(
        f'{fresh.read_text()}{SLURM}account = "lab-1"\nqos = "long"\nhours = 1.5\nmemory_gb = 6\n'
    )
    cli("run", fresh)
    assert tables(fresh) == tables(finished)
    script = (tmp_path / "job.sh").read_text()
    for directive in ("-A lab-1", "--qos=long", "-t 90", "--mem=6G", "--cpus-per-task=1"):
        assert f"\n#SBATCH {directive}\n" in script
    assert " tls://127.0.0.1:" in script
    assert (fresh.parent / ".qpbridge" / "slurm-7.log").stat().st_size
    assert not [*fresh.parent.glob(".qpbridge/*.secret")]
    cli("run", fresh)  # with nothing to do, it submits nothing
    [job] = map(int, (tmp_path / "jobs").read_text().split())
    soon(lambda: not psutil.pid_exists(job) or psutil.Process(job).status() == "zombie", 10)


@linux
def test_a_refused_job_stops_the_run_with_slurms_reason(cli, fresh, slurm):
    slurm("echo 'sbatch: error: invalid partition' >&2; exit 1")
    fresh.write_text(fresh.read_text() + SLURM)
    assert "Slurm refused a job: sbatch: error: invalid partition" in cli("run", fresh, status=1)


def test_one_broken_connection_does_not_end_a_run(tmp_path):
    from qpbridge.pipeline.cluster import _DaskPool

    client = Mock(
        status="running", nthreads=Mock(side_effect=[BrokenPipeError(), {"a": 1}, OSError, OSError])
    )
    pool = _DaskPool(client, tmp_path, None)
    assert pool._count_workers() == 1
    with pytest.raises(RunError, match="scheduler has gone"):
        pool._count_workers()
