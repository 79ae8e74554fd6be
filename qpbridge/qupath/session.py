"""QuPath in a process of its own, so that Java never starts, crashes or holds memory in the user's."""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from qpbridge.errors import InputError, QuPathError
from qpbridge.qupath.install import java_environment, require_installation

_one_at_a_time = threading.Lock()
_processes: dict[int, subprocess.Popen[str]] = {}  # by their parent, since a fork must start its own


def call(class_name: str, method: str, *paths: Path) -> Any:
    """What a static method of our Groovy classes returns. The first call starts the process."""
    request = json.dumps([class_name, method, *(str(path.absolute()) for path in paths)])
    with _one_at_a_time:
        if process().poll() is not None:
            close()
        running = process()
        assert running.stdin and running.stdout
        try:
            print(request, file=running.stdin, flush=True)
            answer = json.loads(running.stdout.readline())
        except (OSError, ValueError) as error:
            close()
            raise QuPathError(
                f"QuPath's process ended while it worked on {paths[0]}. Check that there is enough memory, "
                "and run `qpbridge doctor`."
            ) from error
        except BaseException:
            close()
            raise
    if "result" in answer:
        return answer["result"]
    raise (InputError if answer["refused"] else QuPathError)(answer["error"])


@atexit.register
def close() -> None:
    """End the process now, and so free its memory."""
    if running := _processes.pop(os.getpid(), None):
        running.kill()
        with contextlib.suppress(OSError), running:  # closes the pipes, and waits
            pass


def process() -> subprocess.Popen[str]:
    if os.getpid() not in _processes:
        require_installation()
        _processes[os.getpid()] = subprocess.Popen(
            [sys.executable, "-P", "-m", "qpbridge.qupath.jvm"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=java_environment() | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            encoding="ascii",
            start_new_session=True,  # Ctrl+C is ours to handle
        )
    return _processes[os.getpid()]
