"""Runs the tasks that the cache lacks, in local processes, with a progress bar."""

import tempfile
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import loky
from rich import progress
from threadpoolctl import threadpool_limits

from qpanalysis.errors import AnalysisError
from qpbridge.console import console
from qpbridge.errors import InputError, QuPathError
from qpbridge.pipeline.cache import Cache, task_key

_Name = TypeVar("_Name", bound=Hashable)
_Result = TypeVar("_Result")
# One thread a task, so that the last digits of a result do not depend on the number of workers.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Failure:
    """One image or region could not be done. It is not cached, so the next run tries again."""

    message: str


class Runner:
    def __init__(self, cache: Cache, workers: int | None = None) -> None:
        self.cache = cache
        self.workers = workers or loky.cpu_count()
        self.computed = self.reused = 0

    def run(
        self, title: str, tasks: Mapping[_Name, partial[_Result]], *, here: bool = False
    ) -> dict[_Name, _Result | Failure]:
        """Results by name. With `here`, tasks run one after another in this process."""
        keys = {name: task_key(task) for name, task in tasks.items()}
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
            with _progress_bar() as bar:
                done = (
                    self._in_turn(pending)
                    if here or min(self.workers, len(pending)) == 1
                    else self._in_parallel(pending)
                )
                results |= bar.track(done, len(pending), description=title)
        return {name: results[name] for name in tasks}

    def has(self, task: partial[Any]) -> bool:
        return self.cache.get(task, task_key(task)) is not None

    def run_or_stop(
        self, title: str, tasks: Mapping[_Name, partial[_Result]], *, here: bool = False
    ) -> dict[_Name, _Result]:
        """For tasks that the study cannot do without."""
        results = self.run(title, tasks, here=here)
        if messages := {result.message: None for result in results.values() if isinstance(result, Failure)}:
            raise InputError("\n".join(messages))
        return {name: result for name, result in results.items() if not isinstance(result, Failure)}

    def _in_turn(self, tasks: Mapping[_Name, partial[Any]]) -> Iterator[tuple[_Name, Any]]:
        with threadpool_limits(1):
            for name, task in tasks.items():
                yield name, task()

    def _in_parallel(self, tasks: Mapping[_Name, partial[Any]]) -> Iterator[tuple[_Name, Any]]:
        executor = loky.get_reusable_executor(self.workers, timeout=60, env=_ONE_THREAD)
        futures = {executor.submit(task): name for name, task in tasks.items()}
        try:
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            for future in futures:
                future.cancel()


@contextmanager
def scratch_runner(workers: int | None, also_read: Path | None = None) -> Iterator[Runner]:
    """A runner that keeps nothing."""
    with tempfile.TemporaryDirectory(prefix="qpbridge-") as scratch:
        yield Runner(Cache(Path(scratch), also_read), workers)


def _attempt(cache: Cache, task: partial[_Result], key: str) -> _Result | Failure:
    try:
        return cache.compute(task, key)
    except (AnalysisError, InputError, QuPathError) as error:
        return Failure(str(error))


def _progress_bar() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description:<24}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
    )
