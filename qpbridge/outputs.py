"""A folder of results. A new run replaces all that the last one wrote there, and nothing else."""

import hashlib
import json
import platform
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from qpbridge.errors import InputError, listing
from qpbridge.locking import locked

IDENTITY = ("region", "block", "label", "cohort", "patient")  # the first columns of a table of regions
_LIBRARIES = (
    "numpy",
    "scipy",
    "pandas",
    "shapely",
    "scikit-image",
    "scikit-learn",
    "numba",
    "openslide-bin",
    "onnxruntime",
    "pillow",
    "statsmodels",
    "torch",
    "timm",
)
_RECORD, _DRAFT = "run.json", ".unfinished-"
_DEVICE = r"^(?=(?i:con|prn|aux|nul|com\d|lpt\d) *(\.|$))"  # on Windows, whatever the extension
_LONGEST_NAME_BYTES = 200  # of the usual 255, which leaves room for a code and an extension


class Outputs:
    def __init__(self, folder: Path, command: str, inputs: Iterable[Path] = ()) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a folder for the results.")
        self.folder, self._command = folder, command
        if (earlier := self._earlier().get("command", command)) != command:
            raise InputError(
                f"{folder} holds the results of `{earlier}`, which would be replaced. Give another --out."
            )
        written = {(folder / name).resolve() for name in self._earlier_files()}
        if replaced := [path for path in inputs if path.resolve() in written]:
            raise InputError(
                f"{replaced[0]} is an earlier result, and would be replaced. Give another --out."
            )

    @contextmanager
    def replacing(self, record: dict[str, Any]) -> Iterator[Path]:
        """An empty folder to write in. Its files, and `record` as run.json, move in once all are written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder) as alone:
            for left_behind in self.folder.glob(f"{_DRAFT}*") if alone else ():
                shutil.rmtree(left_behind, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=self.folder, prefix=_DRAFT) as scratch:
                yield Path(scratch)
                self._move_in(Path(scratch), record)

    def _move_in(self, draft: Path, record: dict[str, Any]) -> None:
        """Wherever this is cut short, the folder holds files of one run only, and run.json owns up to it."""
        files = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
        earlier = self._earlier_files()
        if foreign := [n for n in [*files, _RECORD] if (self.folder / n).exists() and n not in earlier]:
            raise InputError(
                f"{self.folder} holds {listing(foreign)}, which qpbridge did not write. "
                "Move them, or choose another folder with --out."
            )
        old, heading = sorted(earlier - {_RECORD}), {"format": 1, "command": self._command}
        versions = {"qpbridge": metadata.version("qpbridge"), **library_versions()}
        versions["python"] = platform.python_version()
        write_json({**heading, "versions": versions, **record, "outputs": files}, draft / _RECORD)
        write_json({**heading, "unfinished": True, "outputs": sorted({*old, *files})}, draft / _DRAFT)
        (draft / _DRAFT).replace(self.folder / _RECORD)
        for name in sorted(old, key=_turn, reverse=True):
            (self.folder / name).unlink(missing_ok=True)
        for parent in sorted({up for name in old for up in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):  # the user keeps something in it
                (self.folder / parent).rmdir()
        for name in [*sorted(files, key=_turn), _RECORD]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(self.folder / name)

    def _earlier(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / _RECORD).read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError):
            return {}

    def _earlier_files(self) -> set[str]:
        if not isinstance(names := self._earlier().get("outputs"), list):
            return set()
        root = self.folder.resolve()
        return {name for name in map(str, names) if root in (root / name).resolve().parents} | {_RECORD}


def _turn(name: str) -> tuple[bool, bool]:
    """What makes a folder look whole comes last and goes first: the report, and before it the manifests."""
    return name.endswith(".html"), name.endswith(".json")


def library_versions() -> dict[str, str]:
    """Of those that our numbers depend on, and that are installed."""
    versions = {}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def file_name(text: str) -> str:
    """A name that is safe on every system. One that had to change gains a code, so that no two collide."""
    safe = re.sub(rf"[^\w&()+. -]|^[. -]|[. ]$|^$|{_DEVICE}", "_", text)[:100]
    safe = safe.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return text if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def write_json(content: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n", "utf-8", newline="\n"
    )
