"""Taking back a write, from the copies that import_results.groovy kept. Needs no QuPath."""

import contextlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from qpbridge.digests import file_digest
from qpbridge.errors import InputError, listing
from qpbridge.qupath.project import project_file

UNDO_FOLDER = ".qpbridge-undo"
_WRITTEN_FILE = r"data/\d+/(data\.qpdata|summary\.json)|classifiers/classes\.json"


@dataclass(frozen=True)
class Undone:
    images: list[str]
    written_at: datetime | None  # None for a write that was stopped before it changed anything

    def __str__(self) -> str:
        if self.written_at is None:
            return "The last write was stopped before it changed anything."
        when = f"{self.written_at.astimezone():%Y-%m-%d %H:%M:%S}"
        return f"Took back the write of {when} to {listing(self.images)}."


def undo(project: str | Path, *, force: bool = False) -> Undone:
    """Restore every byte that the last write changed, whether or not it finished.

    If one of its images was saved since, nothing is restored, unless `force` gives up that work.
    """
    base = project_file(Path(project)).parent
    folder = base / UNDO_FOLDER
    with _locked(folder) if folder.is_dir() else contextlib.nullcontext():
        if (folder / "draft").exists():
            shutil.rmtree(folder / "draft")
            return Undone([], None)
        record = max(folder.glob("[0-9]*/record.json"), default=None)
        if record is None:
            raise InputError(f"{base} has no write of qpbridge's to take back.")
        undone, files = _read_record(record)
        for name in _restorable(base, record.parent / "old", files, force):
            _restore(record.parent / "old" / name, base / name)
        for name in files:
            (base / f"{name}.qpbridge").unlink(missing_ok=True)
        record.unlink()
        shutil.rmtree(record.parent)
        return undone


def _read_record(path: Path) -> tuple[Undone, dict[str, tuple[str | None, str]]]:
    """Also the digests before and after, by each file's path within the project."""
    try:
        record = json.loads(path.read_bytes())
        files = {name: (file.get("before"), file["after"]) for name, file in record["files"].items()}
        if record["version"] != 1 or not all(re.fullmatch(_WRITTEN_FILE, name) for name in files):
            raise ValueError("not of this version of qpbridge")
        return Undone(record["images"], datetime.fromisoformat(record["time"])), files
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). The earlier files are in 'old' beside it."
        ) from error


def _restorable(base: Path, copies: Path, files: dict[str, tuple[str | None, str]], force: bool) -> list[str]:
    """In the reverse order of writing. A list of classes that the user has changed since stays."""
    names = []
    for name, (before, after) in reversed(files.items()):
        now = file_digest(base / name)
        if now not in (before, after) and name.endswith(".qpdata") and not force:
            raise InputError(
                f"{base / name} was saved after qpbridge wrote it, so nothing was taken back. "
                "To give up that work, use `undo --force`."
            )
        if now == before or (now != after and name.endswith("classes.json")):
            continue
        if file_digest(copies / name) != before:
            raise InputError(f"{copies / name} is damaged or absent, so nothing was taken back.")
        names.append(name)
    return names


def _restore(copy: Path, target: Path) -> None:
    if not copy.exists():
        target.unlink()
        return
    beside = Path(shutil.copy(copy, f"{target}.qpbridge"))
    with beside.open("rb+") as file:
        os.fsync(file.fileno())
    beside.replace(target)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The kind of lock that Java takes. It ends with the process, however that ends."""
    with (folder / "lock").open("ab") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except OSError as error:
            raise InputError(
                f"Another qpbridge is writing to {folder.parent}. Wait for it to finish."
            ) from error
        try:
            yield
        finally:
            is_spent = [path.name for path in folder.iterdir()] == ["lock"]
            file.close()
            if is_spent:
                shutil.rmtree(folder, ignore_errors=True)
