"""Our Groovy scripts, in a project's menu: Automate > Project scripts > qpbridge."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from qpbridge.atomic import replacing
from qpbridge.qupath.install import script_paths
from qpbridge.qupath.project import project_file

State = Literal["installed", "updated", "up to date", "kept, since it was edited"]


def install_scripts(project: Path) -> dict[Path, State]:
    """Copy every script into the project, and say what became of each. An edited copy is never replaced."""
    folder = project_file(project).parent / "scripts" / "qpbridge"
    record = folder / ".installed.json"
    installed = _installed_digests(record)
    states: dict[Path, State] = {}
    for script in script_paths().values():
        copy = folder / script.name
        state = states[copy] = _state(copy, _digest(script), installed.get(script.name))
        if state in ("installed", "updated"):
            with replacing(copy) as draft:
                draft.write_bytes(script.read_bytes())
        if state != "kept, since it was edited":
            installed[script.name] = _digest(script)
    with replacing(record) as draft:
        draft.write_text(json.dumps({"format": 1, "sha256": installed}, indent=1), "utf-8")
    return states


def _installed_digests(record: Path) -> dict[str, str]:
    try:
        return dict(json.loads(record.read_bytes())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):  # without a record, any difference counts as an edit
        return {}


def _state(copy: Path, newest: str, installed: str | None) -> State:
    if not copy.is_file():
        return "installed"
    if (found := _digest(copy)) == newest:
        return "up to date"
    return "updated" if found == installed else "kept, since it was edited"


def _digest(path: Path) -> str:
    """Git may change a project's line endings, which is no edit."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
