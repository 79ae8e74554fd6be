"""Where QuPath and our Groovy scripts are. Nothing here starts Java."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from qpbridge.errors import InputError, QuPathError, suggestion

HOW_TO_INSTALL = (
    "Install QuPath 0.5 to 0.7 from https://qupath.github.io. If it is installed already, "
    "set PAQUO_QUPATH_DIR to its folder (on macOS, the .app)."
)
# From the folder of jars. On Windows, only the console launcher prints anything.
_LAUNCHERS = {"darwin": "MacOS/QuPath*", "win32": "*(console).exe", "linux": "../bin/QuPath"}


@dataclass(frozen=True)
class Installation:
    version: str  # such as `0.6.0`
    launcher: Path | None  # None in a build that has only the libraries, which is enough for Paquo
    app_dir: Path  # the jars
    runtime_dir: Path  # its own Java


def find_installation() -> Installation | None:
    """The QuPath that Paquo would use."""
    from paquo._config import settings, to_kwargs
    from paquo.jpype_backend import find_qupath

    try:
        found = find_qupath(**to_kwargs(settings))
    except (ValueError, FileNotFoundError):
        return None
    app_dir = found.app_dir.absolute()
    jars = (re.fullmatch(r"qupath-core-(\d.*)\.jar", jar.name) for jar in app_dir.iterdir())
    version = next((jar[1] for jar in jars if jar), "unknown")
    launchers = app_dir.parent.glob(_LAUNCHERS.get(sys.platform, _LAUNCHERS["linux"]))
    return Installation(
        version,
        min((path.resolve() for path in launchers), default=None),
        app_dir,
        found.runtime_dir.absolute(),
    )


def require_installation() -> Installation:
    if installation := find_installation():
        return installation
    raise QuPathError(f"QuPath was not found. {HOW_TO_INSTALL}")


def groovy_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    in_wheel, in_checkout = package / "groovy", package.parent / "groovy"
    return in_wheel if in_wheel.is_dir() else in_checkout


def script_paths() -> dict[str, Path]:
    """Every Groovy script, by its name without `.groovy`."""
    return {path.stem: path for path in sorted(groovy_folder().glob("*.groovy"))}


def script_path(name: str) -> Path:
    """`name` is given with or without `.groovy`."""
    scripts, stem = script_paths(), name.removesuffix(".groovy")
    if stem not in scripts:
        raise InputError(f"There is no Groovy script '{name}'. {suggestion(stem, scripts)}")
    return scripts[stem]
