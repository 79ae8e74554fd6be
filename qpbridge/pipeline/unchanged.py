"""Knowing at a glance that a run would change nothing: no file that it read or wrote has been touched."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qpanalysis
from qpbridge.atomic import replacing
from qpbridge.digests import sealed, unsealed
from qpbridge.errors import InputError
from qpbridge.outputs import library_versions
from qpbridge.pipeline.upkeep import CACHE_FOLDER
from qpbridge.qupath.install import find_installation, groovy_folder

if TYPE_CHECKING:
    from qpbridge.study.settings import Study


class Watch:
    """Every file and folder that a run reads, as they were when it began."""

    def __init__(self, path: Path, study: "Study", out: Path) -> None:
        from qpanalysis.features import BUILT_IN_SETS
        from qpbridge.qupath.project import find_project
        from qpbridge.study.images import find_images

        sources = [] if study.cell_table else study.sources
        projects = {source: project for source in sources if (project := find_project(source))}
        slides = [image.slide.path for image in find_images(sources, study.slide_folders) if image.slide]
        named = [one for one in _paths_in(study.model_dump()) if one not in projects]
        self._others = [path, *named, *slides, *(slide.with_suffix("") for slide in slides)]  # as of MRXS
        self._projects = [
            p.with_name(name) for p in projects.values() for name in (p.name, "data", "classifiers")
        ]
        self._out, self._at_first = out, (stamp(self._others, out), stamp(self._projects, out))
        self._is_whole = set(study.features.sets or ()) <= set(
            BUILT_IN_SETS
        )  # a user's set may read any file

    def before_writing_projects(self) -> None:
        self._is_whole &= stamp(self._projects, self._out) == self._at_first[1]

    def inputs(self) -> list[Path]:
        """Empty if anything but the run itself has changed one."""
        steady = self._is_whole and stamp(self._others, self._out) == self._at_first[0]
        return [one.absolute() for one in (*self._others, *self._projects)] if steady else []


def stamp(paths: Sequence[Path], out: Path) -> str:
    """Changes when any of these is written, moved, added to or removed, but for the results in `out`."""
    files = (file for path in paths for file in _files(path.absolute(), out.absolute()))
    return hashlib.sha256(repr(list(files)).encode()).hexdigest()


def remember(study: Path, inputs: Sequence[Path], out: Path, write_back: bool, said: Sequence[str]) -> None:
    content = {"inputs": [*map(str, inputs)], "state": _state(study, inputs, out, write_back), "said": said}
    with suppress(InputError), replacing(_record(study)) as draft:
        draft.write_bytes(sealed(_record(study).name, json.dumps(content).encode()))


def last_said(study: Path, out: Path, write_back: bool) -> list[str] | None:
    """What the last run said, if it would say and write the same again."""
    with suppress(OSError, ValueError):
        content = json.loads(unsealed(_record(study)))
        if content["state"] == _state(study, [*map(Path, content["inputs"])], out, write_back):
            return list(content["said"])
    return None


def _record(study: Path) -> Path:
    return study.parent / CACHE_FOLDER / f"{study.name}.finished"


def _state(study: Path, inputs: Sequence[Path], out: Path, write_back: bool) -> list[str]:
    code = [Path(__file__).parents[1], Path(qpanalysis.__file__).parent, groovy_folder()]
    setting = study.absolute(), write_back, find_installation(), library_versions()
    return [repr(setting), stamp([*inputs, *code], out), stamp([*out.absolute().iterdir()], out)]


def _files(path: Path, out: Path) -> Iterator[tuple[object, ...]]:
    """The time of a file's last change counts, which no program can set."""
    if path.is_file():
        found = path.stat()
        yield str(path), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    elif path.is_dir():
        for inner in sorted(path.iterdir()):
            may_loop = inner.is_symlink() and inner.is_dir()
            if not (inner.name.startswith((".", "__pycache__")) or inner == out or may_loop):
                yield from _files(inner, out)


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)
