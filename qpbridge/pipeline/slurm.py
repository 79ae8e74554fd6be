"""Dask workers as Slurm jobs, through dask-jobqueue."""
# mypy: allow-untyped-calls

import math
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Security
from tornado.ioloop import PeriodicCallback

from qpbridge.errors import InputError
from qpbridge.pipeline.workers import ONE_THREAD
from qpbridge.stopping import RunError
from qpbridge.study.cluster_settings import SlurmSettings

_TOP_UP_MS = 5000
_NO_DASHBOARD = "127.0.0.1:0"  # Dask serves a few pages over HTTP even without one


@contextmanager
def slurm_cluster(settings: SlurmSettings, cache: Path) -> Iterator[tuple[Any, Callable[[], None]]]:
    """A scheduler, and a function to call while there is work to do. No job is submitted before that.

    The nodes must reach the scheduler, so it listens beyond loopback, but only to holders of this run's key.
    """
    security, refusals = Security.temporary(), []
    cluster: Any

    class Job(SLURMJob):
        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, ValueError) as error:  # which Dask would only log
                refusals.append(str(error).rpartition("stderr:")[2].strip())
                self.status = type(self.status).running

    class Cluster(SLURMCluster):
        job_cls = Job

        def _get_worker_security(self, _: object) -> None:
            """The key goes by `job_options`, since dask-jobqueue would not quote its path."""

    # In Dask's own thread, since ours may be waiting for a result that was lost with the last job.
    top_up = PeriodicCallback(lambda: cluster.scale(jobs=settings.jobs), _TOP_UP_MS)

    def recruit() -> None:
        if refusals:
            raise RunError(f"Slurm refused a job: {refusals[0]}\nCorrect [cluster.slurm], and run again.")
        if not top_up.is_running():
            cluster.scale(jobs=settings.jobs)
            cluster.loop.add_callback(top_up.start)

    with tempfile.TemporaryDirectory(suffix=".secret", dir=cache) as private:
        key = Path(private, "key.pem").absolute()
        key.write_text(security.tls_worker_key + security.tls_worker_cert, "ascii")
        try:
            cluster = Cluster(
                security=security,
                scheduler_options={
                    "interface": settings.interface,
                    "dashboard": False,
                    "dashboard_address": _NO_DASHBOARD,
                },
                **job_options(settings, cache.absolute(), key),
            )
        except RuntimeError as error:
            raise InputError(f"[cluster.slurm]: {error}") from error
        with cluster:
            try:
                yield cluster, recruit
            finally:
                cluster.loop.add_callback(top_up.stop)


def job_options(settings: SlurmSettings, logs: Path, key: Path) -> dict[str, Any]:
    """One worker a job, since Dask replaces a job that ran out of time only then."""
    named = settings.model_dump(include={"qos", "constraint", "gres"}, exclude_none=True)
    secured = [f"--tls-{part}={key}" for part in ("ca-file", "cert", "key")]
    site = dask.config.get("jobqueue.slurm")  # what the user's own jobqueue.yaml adds
    return {
        "job_name": "qpbridge",
        "cores": 1,
        "processes": 1,
        "memory": f"{settings.memory_gb}GiB",
        "walltime": str(math.ceil(settings.hours * 60)),
        "queue": settings.partition,
        "account": settings.account,
        "interface": settings.interface,
        "python": shlex.quote(sys.executable),
        "job_extra_directives": [
            *(site.get("job-extra-directives") or ()),
            *(f"--{name}={value}" for name, value in named.items()),
            "--output=/dev/null",
        ],
        "job_script_prologue": [
            f'exec >>{shlex.quote(str(logs))}/"slurm-$SLURM_JOB_ID.log" 2>&1',
            *(site.get("job-script-prologue") or ()),
            "export PYTHONSAFEPATH=1",  # or a file in the working folder could stand in for a library
            *(f"export {name}={value}" for name, value in ONE_THREAD.items()),
        ],
        "worker_extra_args": [
            *map(shlex.quote, secured),
            "--no-dashboard",
            "--dashboard-address",
            _NO_DASHBOARD,
        ],
    }
