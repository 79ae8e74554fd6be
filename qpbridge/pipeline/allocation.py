"""How many workers fit in what this process has been given."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import loky

_BYTES_A_WORKER = 2 * 2**30


def default_workers(root: Path = Path("/")) -> int:
    """One a core, as far as the memory goes. Loky's count allows for affinity and a container's quota."""
    cores = min(loky.cpu_count(), _slurm("CPUS_PER_TASK"), _slurm("CPUS_ON_NODE"))
    slurm_mb = min(_slurm("MEM_PER_NODE"), _slurm("MEM_PER_CPU") * min(cores, _slurm("CPUS_ON_NODE")))
    memory = min([slurm_mb * 2**20, *_memory_limits(root)])
    return max(1, int(min(cores, memory / _BYTES_A_WORKER)))


def _slurm(name: str) -> float:
    """Slurm writes 0 for all that the node has."""
    value = os.environ.get(f"SLURM_{name}", "")
    return (value.isdecimal() and int(value)) or math.inf


def _memory_limits(root: Path) -> Iterator[int]:
    """The machine's, and those of our control group and of each that holds it."""
    with suppress(AttributeError, ValueError):
        yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
            for level in (group, *group.parents):
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controllers / level / name).read_text("utf-8"))
