"""Runs the tasks that the cache lacks. One that fails takes no other with it."""

import errno
import tempfile
import traceback
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from qpanalysis.errors import AnalysisError
from qpbridge.errors import InputError, QuPathError
from qpbridge.pipeline.allocation import default_workers
from qpbridge.pipeline.cache import Cache, Table, task_key, task_keys
from qpbridge.pipeline.progress import showing_progress
from qpbridge.pipeline.workers import Jobs, LocalPool, Lost, Pool
from qpbridge.stopping import RunError, is_full_disk

_Name = TypeVar("_Name", bound=Hashable)
_Result = TypeVar("_Result")
_ROWS_A_TABLE, _ROWS_WORTH_WORKERS = 1000, 250_000  # what opening one costs, and starting workers


@dataclass(frozen=True)
class Failure:
    """One image or region could not be done. It is not cached, so the next run tries again."""

    message: str
    crashed: bool = False  # by an error that nobody foresaw, as against a refusal of its input


class Runner:
    def __init__(self, cache: Cache, workers: int | None = None, cluster: Pool | None = None) -> None:
        self.cache, self._cluster = cache, cluster
        self.workers = workers or default_workers()  # on this machine
        self.computed = self.reused = 0
        self.used: set[str] = set()  # the keys of all its tasks
        self.crashes: dict[tuple[str, str], dict[Hashable, None]] = {}  # tasks, by title and message

    def run(
        self, title: str, tasks: Mapping[_Name, partial[_Result]], *, here: bool = False
    ) -> dict[_Name, _Result | Failure]:
        """Results by name. With `here`, tasks run one after another in this process."""
        keys = dict(zip(tasks, task_keys(tasks.values()), strict=True))
        self.used.update(keys.values())
        results: dict[_Name, _Result | Failure] = {}
        for name, task in tasks.items():
            if stored := self.cache.get(task, keys[name]):
                results[name] = stored[0]
        pending = {
            name: partial(_attempt, self.cache, tasks[name], keys[name])
            for name in tasks
            if name not in results
        }
        self.reused += len(results)
        self.computed += len(pending)
        if pending:
            here = here or (len(tasks) == 1 and not self._cluster)  # it has no neighbours to spare
            pool = self._cluster or LocalPool(self.workers)
            with showing_progress(title, len(pending), len(results)) as advance:
                for name, result in _in_turn(pending) if here else _spread(pool, pending):
                    results[name] = Failure(result.message, True) if isinstance(result, Lost) else result
                    advance()
        for name in pending:
            if isinstance(failure := results[name], Failure) and failure.crashed:
                self.crashes.setdefault((title, failure.message), {})[name] = None
        return {name: results[name] for name in tasks}

    def write(self, title: str, jobs: Jobs, tables: Iterable[Table]) -> None:
        """Jobs that turn these tables into results, so on this machine and past the cache. None may fail."""
        if len(jobs) < 2 or sum(table.rows + _ROWS_A_TABLE for table in tables) < _ROWS_WORTH_WORKERS:
            for job in jobs.values():
                job()
            return
        with showing_progress(title, len(jobs), 0) as advance:
            for name, result in _spread(LocalPool(self.workers), jobs):
                if isinstance(result, Lost):
                    raise RunError(f"{title} failed for {name}: {result.message}")
                advance()

    def has(self, task: partial[Any]) -> bool:
        return self.cache.get(task, task_key(task)) is not None

    def run_or_stop(
        self, title: str, tasks: Mapping[_Name, partial[_Result]], *, here: bool = False
    ) -> dict[_Name, _Result]:
        """For tasks that the study cannot do without."""
        results = self.run(title, tasks, here=here)
        failures = {result: name for name, result in results.items() if isinstance(result, Failure)}
        if crashes := [
            f"{title} failed for {n}: {one.message}" for one, n in failures.items() if one.crashed
        ]:
            raise RunError("\n".join(crashes))
        if failures:
            raise InputError("\n".join(failure.message for failure in failures))
        return {name: result for name, result in results.items() if not isinstance(result, Failure)}


@contextmanager
def scratch_runner(workers: int | None, also_read: Path | None = None) -> Iterator[Runner]:
    """A runner that keeps nothing."""
    with tempfile.TemporaryDirectory(prefix="qpbridge-") as scratch:
        yield Runner(Cache(Path(scratch), also_read), workers)


def _spread(pool: Pool, jobs: Jobs) -> Iterator[tuple[Any, Any]]:
    """A job whose worker is lost is tried once more, alone."""
    lost = {}
    for name, result in pool.run(jobs):
        if isinstance(result, Lost):
            lost[name] = jobs[name]
        else:
            yield name, result
    if lost:
        yield from pool.run(lost, alone=True)


def _in_turn(jobs: Jobs) -> Iterator[tuple[Any, Any]]:
    with threadpool_limits(1):
        for name, job in jobs.items():
            yield name, job()


def _attempt(cache: Cache, task: partial[_Result], key: str) -> _Result | Failure | Lost:
    try:
        return cache.compute(task, key)
    except Exception as error:
        if is_full_disk(error):  # said afresh, since an error's cause does not survive the way back
            raise OSError(errno.ENOSPC, "No room is left", str(cache.folder)) from error
        if isinstance(error, RunError):
            raise
        if isinstance(error, AnalysisError | InputError | QuPathError):
            return Failure(str(error))
        if isinstance(error, MemoryError):
            return Lost("There was not enough memory for it.")
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(f"{type(error).__name__}: {error} ({Path(place.filename).name}:{place.lineno})", True)
