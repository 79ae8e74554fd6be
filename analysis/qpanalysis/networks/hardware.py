"""What makes a network quick, and repeatable, on the machine that it runs on."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # from malloc.h
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
_SETTLED = {_MMAP_MAX: 2**16, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}  # where glibc ends up alone


@contextmanager
def tuned() -> Iterator[None]:
    """Freed memory is kept for the next layer, and a GPU's convolutions give the same sums every time.

    glibc returns each large array to the system, and touching fresh pages takes a fifth of a network's time.
    """
    cudnn, before = torch.backends.cudnn, torch.backends.cudnn.deterministic
    cudnn.deterministic = True
    _set_allocator(_KEEPING)
    try:
        yield
    finally:
        cudnn.deterministic = before
        _set_allocator(_SETTLED)


def _set_allocator(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
