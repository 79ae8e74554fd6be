"""QuPath in a process of its own, so that Java never starts, crashes or holds memory in the user's."""

import functools
import json
import os
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

import loky

from qpbridge.errors import QuPathError
from qpbridge.qupath import jvm
from qpbridge.qupath.install import require_installation

IDLE_SECONDS = 120  # after which the process ends; the next call starts another


def call(class_name: str, method: str, *paths: Path) -> Any:
    """What a static method of our Groovy classes returns, parsed from JSON."""
    require_installation()
    arguments = [str(path.absolute()) for path in paths]
    try:
        return json.loads(_executor().submit(jvm.call, class_name, method, *arguments).result())
    except BrokenExecutor as error:
        close()
        raise QuPathError(
            f"QuPath's process ended while it worked on {paths[0]}. Is memory short?"
        ) from error
    except KeyboardInterrupt:
        close()
        raise


def close() -> None:
    """End the process now, and so free its memory."""
    if _executor.cache_info().currsize:
        _executor().shutdown(kill_workers=True)
        _executor.cache_clear()


@functools.cache
def _executor() -> Any:
    return loky.ProcessPoolExecutor(
        max_workers=1, timeout=IDLE_SECONDS, initializer=jvm.end_with, initargs=[os.getpid()]
    )
