"""What stops a whole run, as against one of its tasks."""

import errno
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT}


class RunError(RuntimeError):
    """The run cannot go on, though its input may be sound."""


class Stopped(BaseException):
    """By Ctrl-C, or by a queue at the end of the job's time."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.status = 128 + number


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """So that workers and drafts are cleared away. A second signal ends the process at once."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise Stopped(number)

    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # Under nohup, a signal is ignored on purpose.
    earlier = {
        n: signal.signal(n, stop) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def is_full_disk(error: BaseException | None) -> bool:
    """Whichever error it was wrapped in."""
    while error and not (isinstance(error, OSError) and error.errno in _NO_ROOM):
        error = error.__cause__
    return error is not None
