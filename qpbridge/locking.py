"""One writer a folder. The lock is the operating system's, so it ends with its process, however that ends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from qpbridge.errors import InputError
from qpbridge.stopping import is_full_disk

LOCK = ".lock"


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Whether we are now alone in it. Some network disks have no locks; then nothing may be swept away."""
    log, lock = logging.getLogger(__name__), filelock.FileLock(folder / LOCK, fallback_to_soft=False)
    try:
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            if not wait:
                raise InputError(f"A run is using {folder}. Try again when it has ended.") from None
            log.warning(f"Waiting for another run, which is using {folder}.")
            lock.acquire(poll_interval=0.5)
    except OSError as error:
        if is_full_disk(error):
            raise
        log.warning(f"{folder} cannot be locked ({error.strerror}). Start no other run there meanwhile.")
    try:
        yield lock.is_locked
    finally:
        lock.release()
