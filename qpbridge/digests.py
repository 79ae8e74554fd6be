"""Digests of files. A large file is read again only when the file system says that it has changed."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qpbridge.atomic import replacing
from qpbridge.errors import InputError

LARGE_BYTES = 2**20
_SETTLED_NS = 2 * 10**9  # the coarsest clock of a file system: a newer file could change unseen
_known: dict[str, str] = {}
_used: set[str] = set()


def file_digest(path: Path) -> str | None:
    """SHA-256; None if there is no such file."""

    def read() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    try:
        return remembered(path, "sha256", read)
    except FileNotFoundError:
        return None


def remembered(path: Path, kind: object, digest: Callable[[], str]) -> str:
    """What `digest` gives for this file. The time of its last change counts, which no program can set."""
    stat = path.stat()
    if stat.st_size < LARGE_BYTES or time.time_ns() - max(stat.st_mtime_ns, stat.st_ctime_ns) < _SETTLED_NS:
        return digest()
    state = kind, path.name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    key = hashlib.sha256(repr(state).encode()).hexdigest()[:32]
    if key not in _known:
        _known[key] = digest()
    _used.add(key)
    return _known[key]


def load_digests(file: Path) -> None:
    with suppress(OSError, ValueError):
        _known.update(json.loads(unsealed(file)))


@contextmanager
def keeping_digests(file: Path) -> Iterator[None]:
    """From one run to the next. A run that finishes forgets those that it did not need."""
    load_digests(file)
    _used.clear()
    kept = _known.keys() | set()
    try:
        yield
        kept.clear()
    finally:
        content = json.dumps({key: _known[key] for key in sorted(kept | _used)}).encode()
        with suppress(InputError), replacing(file) as draft:
            draft.write_bytes(sealed(file.name, content))


def sealed(name: str, content: bytes) -> bytes:
    """Headed by a checksum, for a file of this name."""
    return hashlib.sha256(name.encode() + content).hexdigest().encode() + b"\n" + content


def unsealed(file: Path) -> bytes:
    content = (whole := file.read_bytes()).partition(b"\n")[2]
    if whole != sealed(file.name, content):
        raise ValueError(f"{file} is damaged")
    return content
