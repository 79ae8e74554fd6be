"""A study's cache as a whole: who is using it, what is still needed, and clearing it."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from qpbridge.atomic import replacing
from qpbridge.digests import keeping_digests, load_digests, sealed, unsealed
from qpbridge.errors import InputError
from qpbridge.locking import locked

if TYPE_CHECKING:
    from qpbridge.pipeline.cache import Cache

CACHE_FOLDER = ".qpbridge"
_DIGESTS = "digests"
_ENTRY = re.compile(r"[0-9a-f]{32}\.[\w.]+")
_DRAFT = re.compile(r"[0-9a-f]{32}\.part|\.[0-9a-f]{32}.*|.*\.secret")


@dataclass(frozen=True)
class Amount:
    files: int
    size: int

    @classmethod
    def of(cls, paths: Iterable[Path]) -> Self:
        sizes = []
        for path in paths:
            with suppress(FileNotFoundError):  # a run has just renamed it
                sizes.append(path.stat().st_size)
        return cls(len(sizes), sum(sizes))

    def __str__(self) -> str:
        size = f"{self.size / 1e9:.1f} GB" if self.size >= 1e9 else f"{self.size / 1e6:.1f} MB"
        return f"{size} in {self.files:,} files"


@contextmanager
def using_cache(study: Path) -> Iterator["Cache"]:
    """Waits for any other run, and sweeps away what a killed one left."""
    from qpbridge.pipeline.cache import Cache  # late, so that the command `cache` starts at once

    folder = study.parent / CACHE_FOLDER
    with locked(folder) as alone, keeping_digests(folder / _DIGESTS):
        if alone:
            _delete(path for path in folder.iterdir() if _DRAFT.fullmatch(path.name))
        yield Cache(folder)


def cache_to_read(study: Path) -> Path:
    load_digests(study.parent / CACHE_FOLDER / _DIGESTS)
    return study.parent / CACHE_FOLDER


def record_use(study: Path, command: str, keys: Iterable[str]) -> None:
    """Study files in one folder share a cache, so each has its own record."""
    record = study.parent / CACHE_FOLDER / f"{study.name}.{command}.used"
    with suppress(InputError), replacing(record) as draft:
        draft.write_bytes(sealed(record.name, "\n".join(sorted(keys)).encode()))


def cache_size(study: Path) -> tuple[Amount, Amount]:
    """All of it, and the unused part."""
    folder = _folder(study)
    return Amount.of(_contents(folder)), Amount.of(_unused(folder))


def clear_cache(study: Path, *, only_unused: bool = False) -> Amount:
    """What was deleted. It is refused during a run."""
    if not (folder := _folder(study)).is_dir():
        return Amount(0, 0)
    with locked(folder, wait=False):
        amount = Amount.of(paths := _unused(folder) if only_unused else _contents(folder))
        _delete(paths)
    return amount


def _folder(study: Path) -> Path:
    if not study.is_file():
        raise InputError(f"{study} is not a study file. Give the one whose cache you mean.")
    return study.parent / CACHE_FOLDER


def _contents(folder: Path) -> list[Path]:
    """Only what we write, since the folder may be a link to a shared disk."""
    ours = (_ENTRY, _DRAFT, re.compile(rf"{_DIGESTS}|.*\.(used|finished)|slurm-\d*\.log"))
    return [path for path in folder.glob("*") if any(pattern.fullmatch(path.name) for pattern in ours)]


def _unused(folder: Path) -> list[Path]:
    """What no study's last finished run needed. Anything newer belongs to a run that has yet to finish."""
    needed, finished = set(), 0
    for record in folder.glob("*.used"):
        if (folder.parent / record.name.rsplit(".", 2)[0]).is_file():
            with suppress(OSError, ValueError):
                needed |= {f"{key}.task" for key in unsealed(record).decode().split()}
                finished = max(finished, record.stat().st_mtime_ns)
    older = []
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if _ENTRY.fullmatch(path.name) and path.stat().st_mtime_ns <= finished:
                older.append(path)
    for name in list(needed):
        with suppress(OSError, ValueError):
            needed.update(_ENTRY.findall(unsealed(folder / name).decode()))
    return [path for path in older if path.name not in needed]


def _delete(paths: Iterable[Path]) -> None:
    for path in list(paths):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
