"""A folder of results. A new run replaces all that the last one wrote there, and nothing else."""

import hashlib
import json
import platform
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from qpbridge.errors import InputError, listing

IDENTITY = ("region", "block", "label", "cohort", "patient")  # the first columns of a table of regions
LIBRARIES = (
    "numpy",
    "scipy",
    "pandas",
    "shapely",
    "scikit-image",
    "scikit-learn",
    "numba",
    "openslide-bin",
    "onnxruntime",
)
_RECORD = "run.json"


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
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".unfinished-") as scratch:
            draft = Path(scratch)
            yield draft
            files = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
            earlier = self._earlier_files()
            if foreign := [n for n in [*files, _RECORD] if (self.folder / n).exists() and n not in earlier]:
                raise InputError(
                    f"{self.folder} holds {listing(foreign)}, which qpbridge did not write. "
                    "Move them, or choose another folder with --out."
                )
            for name in sorted(earlier - {_RECORD}):
                (self.folder / name).unlink(missing_ok=True)
            for parent in sorted({up for name in earlier for up in Path(name).parents[:-1]}, reverse=True):
                with suppress(OSError):  # the user keeps something in it
                    (self.folder / parent).rmdir()
            versions = {name: metadata.version(name) for name in ("qpbridge", *LIBRARIES)}
            versions["python"] = platform.python_version()
            write_json(
                {"format": 1, "command": self._command, "versions": versions, **record, "outputs": files},
                draft / _RECORD,
            )
            for name in [_RECORD, *files]:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(self.folder / name)

    def _earlier(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / _RECORD).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _earlier_files(self) -> set[str]:
        if not isinstance(names := self._earlier().get("outputs"), list):
            return set()
        root = self.folder.resolve()
        return {name for name in map(str, names) if root in (root / name).resolve().parents} | {_RECORD}


def file_name(text: str) -> str:
    """A name that is safe on every system. One that had to change gains a code, so that no two collide."""
    safe = re.sub(r"[^\w&()+. -]|^[. ]|[. ]$", "_", text)[:100]
    return text if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def write_json(content: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n", "utf-8", newline="\n"
    )
