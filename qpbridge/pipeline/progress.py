"""How far a stage is, and how long it has left: a bar on a terminal, and plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from rich import progress

from qpbridge.console import console

_SECONDS_BETWEEN_LINES = 30


def showing_progress(title: str, total: int, cached: int) -> AbstractContextManager[Callable[[], None]]:
    """Gives a function to call after each of `total` tasks."""
    return (
        _bar(title, total) if console.is_interactive and console.is_terminal else _log(title, total, cached)
    )


@contextmanager
def _bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    columns = (
        progress.TextColumn("{task.description:<24}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    # A slide may take many minutes, and the estimate needs to have seen two.
    with progress.Progress(*columns, console=console, speed_estimate_period=86_400) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)


@contextmanager
def _log(title: str, total: int, cached: int) -> Iterator[Callable[[], None]]:
    start = last_line = time.monotonic()
    done = 0

    def say(text: str) -> None:
        console.print(f"{time.strftime('%H:%M:%S')} {title}: {text}")

    def advance() -> None:
        nonlocal done, last_line
        done, now = done + 1, time.monotonic()
        if now - last_line >= _SECONDS_BETWEEN_LINES and done < total:
            last_line = now
            left = timedelta(seconds=round((now - start) * (total / done - 1)))
            say(f"{done} of {total}, about {left} left")

    say(f"{total} to do" + (f", {cached} in the cache" if cached else ""))
    yield advance
    if (seconds := time.monotonic() - start) >= _SECONDS_BETWEEN_LINES:
        say(f"took {timedelta(seconds=round(seconds))}")
