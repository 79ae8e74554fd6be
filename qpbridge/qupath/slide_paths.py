"""From the path that a project recorded, perhaps on another computer, to the slide on this one."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from qpbridge.errors import InputError


def recorded_path(uri: str, project: Path) -> str:
    """A URI or an early project's plain path, with forward slashes. Other URIs stay as they are."""
    if uri.startswith("file:"):
        path = re.sub(r"^(//localhost|//)(?=/)", "", unquote(uri.removeprefix("file:")))
        return re.sub(r"^/(?=[A-Za-z]:)", "", path)
    return uri.replace("\\", "/").replace("{$PROJECT_DIR}", project.parent.as_posix())


def locate(
    recorded: Iterable[str], project: Path, recorded_project: str | None, folders: Sequence[Path]
) -> dict[str, Path]:
    """Each slide where it was, else where it was relative to the project, else in one of `folders`."""
    places = {path: _nearby(path, project, recorded_project) for path in recorded}
    lost = [path for path, place in places.items() if place is None]
    found = _search(list(places), folders) if lost else {}
    return {path: place or found.get(path, Path(path)) for path, place in places.items()}


def _nearby(path: str, project: Path, recorded_project: str | None) -> Path | None:
    places = [Path(path)] if Path(path).is_absolute() else []
    if recorded_project and (shared := _shared(path.split("/"), recorded_project.split("/")[:-1])):
        steps = [".."] * (recorded_project.count("/") - shared) + path.split("/")[shared:]
        places.append(Path(os.path.normpath(project.parent.joinpath(*steps))))
    # Unlike Path.is_file, this is False for a folder that may not be entered.
    return next(filter(os.path.isfile, places), None)


def _search(paths: list[str], folders: Sequence[Path]) -> dict[str, Path]:
    """Pairs of a path and a file that end alike for longer than either does with any other."""
    paths_named: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        paths_named[posixpath.basename(path)].append(path)
    files_named: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"The slide folder {folder} does not exist. Check the path.")
        for parent, _, names in os.walk(folder.resolve()):
            for name in paths_named.keys() & names:
                files_named[name].add(Path(parent, name).as_posix())
    return {
        path: Path(file)
        for name, files in files_named.items()
        for path in paths_named[name]
        if (file := _closest(path, files)) and _closest(file, paths_named[name]) == path
    }


def _closest(path: str, others: Iterable[str]) -> str | None:
    scores = {other: _shared(path.split("/")[::-1], other.split("/")[::-1]) for other in others}
    highest = max(scores.values())
    best = [other for other, score in scores.items() if score == highest]
    return best[0] if len(best) == 1 else None


def _shared(first: list[str], second: list[str]) -> int:
    """How many parts two paths start with in common."""
    pairs = list(zip(first, second, strict=False))
    return next((n for n, (one, other) in enumerate(pairs) if one != other), len(pairs))
