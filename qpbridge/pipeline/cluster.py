"""Tasks on Dask's workers, which share our disks and run our very code. They write only to the cache."""
# mypy: allow-untyped-calls

import importlib.util
import logging
import os
import pickle
import shutil
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from qpanalysis.extras import install_command
from qpbridge.errors import InputError
from qpbridge.pipeline.cache import Cache, code_version
from qpbridge.pipeline.workers import ONE_THREAD, Jobs, Lost, Pool, in_folder
from qpbridge.stopping import RunError, is_full_disk
from qpbridge.study.cluster_settings import ClusterSettings

_TASKS_A_WORKER = 3  # in flight, so that neither we nor the scheduler hold a whole stage
_CONNECT_SECONDS = 10
_SECONDS_BETWEEN_REMINDERS = 300
_SAME_CODE = (
    "Install the same qpbridge and libraries for the scheduler and its workers, and start them again."
)
_one_task_a_process = threading.Lock()  # seeds, thread limits and the folder are the whole process's


def require_cluster(settings: ClusterSettings) -> None:
    needed = ["distributed"] if settings.scheduler else []
    needed += ["distributed", "dask_jobqueue", "cryptography"] if settings.slurm else []
    if absent := [name for name in needed if not importlib.util.find_spec(name)]:
        raise InputError(f"A run on a cluster needs the extra `cluster`. Run: {install_command(absent)}")
    if settings.slurm and not shutil.which("sbatch"):
        raise InputError(
            "[cluster.slurm] needs the command sbatch, which is not here. "
            "Run on a machine that submits jobs, or give --workers to stay on this one."
        )


@contextmanager
def connected(settings: ClusterSettings, cache: Cache) -> Iterator[Pool | None]:
    """None if the settings name no cluster."""
    if not (settings.scheduler or settings.slurm):
        yield None
        return
    from distributed import Client

    with ExitStack() as stack:
        for log in map(logging.getLogger, ("distributed", "distributed.client")):  # we say what matters
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
        target, recruit = settings.scheduler, None
        if settings.slurm:
            from qpbridge.pipeline.slurm import slurm_cluster

            target, recruit = stack.enter_context(slurm_cluster(settings.slurm, cache.folder))
        try:
            client = stack.enter_context(Client(target, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"No Dask scheduler answers at {target} ({error}). Start one, or correct the address."
            ) from error
        # New each time, so that a copy of the cache on a worker's own disk does not pass for it.
        token = cache.keep(uuid.uuid4().bytes, ".part").path
        stack.callback(token.unlink, missing_ok=True)
        yield _DaskPool(client, token, recruit)


class _DaskPool:
    def __init__(self, client: Any, token: Path, recruit: Callable[[], None] | None) -> None:
        self._client, self._token, self._recruit = client, token, recruit
        self._reminded = -float("inf")

    def run(self, jobs: Jobs, *, alone: bool = False) -> Iterator[tuple[Any, Any]]:
        from distributed import wait

        waiting, workers, counted = deque(jobs), 0, -float("inf")
        names: dict[Any, Any] = {}
        try:
            while True:
                if time.monotonic() - counted > 1:
                    workers, counted = self._count_workers(), time.monotonic()
                room = (1 if alone else _TASKS_A_WORKER * max(workers, 1)) - len(names)
                for name in [waiting.popleft() for _ in range(min(room, len(waiting)))]:
                    names[self._submit(jobs[name])] = name
                if not names:
                    return
                with suppress(TimeoutError, CancelledError), self._client.as_current():
                    wait(list(names), timeout=2, return_when="FIRST_COMPLETED")
                for future in [future for future in names if future.done()]:
                    name = names.pop(future)
                    try:
                        yield name, _result(future)
                    except CancelledError:  # our connection broke, and Dask makes another if it can
                        waiting.append(name)
                        counted = -float("inf")
        finally:
            for future in names:
                future.release()

    def _count_workers(self) -> int:
        if self._recruit:
            self._recruit()
        while self._client.status == "connecting":  # for no longer than its timeout
            time.sleep(0.1)
        try:
            if self._client.status != "running":
                raise OSError(self._client.status)
            try:
                workers = len(self._client.nthreads())
            except OSError:  # one connection may break, and the next call makes another
                workers = len(self._client.nthreads())
        except OSError as error:
            raise RunError(
                f"The Dask scheduler has gone ({error!r}). Start it again, and run again to resume."
            ) from error
        if not workers and time.monotonic() - self._reminded > _SECONDS_BETWEEN_REMINDERS:
            self._reminded = time.monotonic()
            logging.getLogger(__name__).warning("Waiting for a Dask worker to join.")
        return workers

    def _submit(self, job: Callable[[], Any]) -> Any:
        import cloudpickle  # type: ignore[import-untyped]

        # As bytes, which a worker opens only when it knows that its code is ours.
        work = partial(_on_worker, code_version(), Path.cwd(), self._token, cloudpickle.dumps(job))
        return self._client.submit(work, key=f"qpbridge-{uuid.uuid4().hex}")


def _result(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        return Lost("Its worker died each time. The usual cause is a damaged slide, or too little memory.")
    except Exception as error:  # a task's own errors come as results
        if isinstance(error, RunError | CancelledError) or is_full_disk(error):
            raise
        raise RunError(f"Dask could not run a task ({error!r}). {_SAME_CODE}") from error


def _on_worker(code: str, folder: Path, token: Path, job: bytes) -> Any:
    if code != code_version():
        raise RunError(f"A Dask worker runs other code than this machine. {_SAME_CODE}")
    if not (folder / token).is_file():
        raise RunError(
            f"A Dask worker cannot see the cache {token.parent}. "
            "Keep the study and its slides on a disk that all machines have, under the same path."
        )
    with _one_task_a_process:
        os.environ.update(ONE_THREAD)  # for libraries that have yet to be loaded
        work = pickle.loads(job)
        with threadpool_limits(1):
            return in_folder(folder, work)
