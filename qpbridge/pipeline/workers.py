"""Local worker processes. Each has one task at a time, so one that dies takes no other task with it."""

import os
import re
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import loky

# So that the last digits of a result do not depend on the number of workers.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Loky replaces a worker that has grown by this much. Loading our libraries would pass its own limit.
_ENVIRONMENT = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1.5e9"}
_ENVIRONMENT["PYTHONSAFEPATH"] = "1"  # or a file in the working folder could stand in for a library
warnings.filterwarnings("ignore", "A worker was restarted", UserWarning, "loky")  # by design, as above
Jobs = Mapping[Any, Callable[[], Any]]
_idle: list[loky.ProcessPoolExecutor] = []  # kept from stage to stage, since a start takes seconds


@dataclass(frozen=True)
class Lost:
    """A job's worker died, or had no memory left. Its neighbours may be to blame."""

    message: str


class Pool(Protocol):
    def run(self, jobs: Jobs, *, alone: bool = False) -> Iterator[tuple[Any, Any]]:
        """Each job's name and its result, or `Lost`, as they end. `alone` runs one at a time."""


@dataclass(frozen=True)
class LocalPool:
    workers: int

    def run(self, jobs: Jobs, *, alone: bool = False) -> Iterator[tuple[Any, Any]]:
        while alone and _idle:  # they hold memory
            _idle.pop().shutdown(kill_workers=True)
        waiting = deque(jobs)
        busy: dict[Any, loky.ProcessPoolExecutor] = {}
        names: dict[Future[Any], Any] = {}
        try:
            while waiting or busy:
                while waiting and len(busy) < (1 if alone else self.workers):
                    name = waiting.popleft()
                    busy[name] = _idle.pop() if _idle else _start()
                    names[_submit(busy[name], jobs[name])] = name
                for future in wait(names, timeout=1, return_when=FIRST_COMPLETED).done:
                    name = names.pop(future)
                    if isinstance(error := future.exception(), BrokenExecutor):
                        busy.pop(name).shutdown(kill_workers=True)
                        yield name, Lost(_death(error))
                    else:
                        _idle.append(busy.pop(name))
                        yield name, future.result()
        finally:
            for worker in busy.values():
                worker.shutdown(kill_workers=True)


def in_folder(folder: Path, job: Callable[[], Any]) -> Any:
    """Relative paths start where the run's do. Another machine may have no such folder, and no need of it."""
    with suppress(OSError):
        os.chdir(folder)
    return job()


def _start() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(
        1, timeout=120, initializer=_serve, initargs=(os.getpid(),), env=_ENVIRONMENT
    )


def _submit(worker: loky.ProcessPoolExecutor, job: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future = worker.submit(in_folder, Path.cwd(), job)
    except BrokenExecutor as error:  # it died while it was idle
        future.set_exception(error)
    # Loky watches a process that it has just restarted only from the next job on, and would miss its death.
    with suppress(BrokenExecutor):
        worker.submit(int)
    return future


def _serve(parent: int) -> None:
    """Ctrl-C is the parent's to handle. If that is killed outright, the worker follows it."""

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=follow, daemon=True).start()


def _death(error: BaseException) -> str:
    how = re.search(r"\{(SIG\w+)\(", str(error))
    cause = "too little memory" if how and how[1] == "SIGKILL" else "a damaged slide, or too little memory"
    return f"Its worker died{f' ({how[1]})' if how else ''}. The usual cause is {cause}."
