"""Where QuPath and our Groovy scripts are. Nothing here starts Java."""

import functools
import logging
import os
import re
import shlex
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qpbridge.errors import InputError, QuPathError, suggestion

HOW_TO_INSTALL = (
    "Install QuPath 0.5 to 0.7 from https://qupath.github.io. If it is installed already, "
    "set PAQUO_QUPATH_DIR to its folder (on macOS, the .app)."
)
# From the folder of jars. On Windows, only the console launcher prints anything.
_LAUNCHERS = {"darwin": "MacOS/QuPath*", "win32": "*(console).exe", "linux": "../bin/QuPath"}
_PAQUO_FILE = ".paquo.toml"
_MEMORY_OPTION = r"-Xm[sx]\d+[kKmMgG]?|-XX:MaxRAMPercentage=[\d.]+"


@dataclass(frozen=True)
class Installation:
    version: str  # such as `0.6.0`
    launcher: Path | None  # None in a build that has only the libraries, which is enough for Paquo
    app_dir: Path  # the jars
    runtime_dir: Path  # its own Java


def paquo_settings() -> dict[str, Any]:
    """Paquo's defaults, then the home folder's .paquo.toml, then the PAQUO_ variables.

    Paquo itself obeys the working folder too, which may have come from someone else.
    """
    from dynaconf import Dynaconf  # type: ignore[import-untyped, unused-ignore]
    from paquo import _config

    own = Path.home() / _PAQUO_FILE
    files = [str(Path(_config.__file__).with_name(".paquo.defaults.toml")), str(own)]
    settings = _config.to_kwargs(Dynaconf(envvar_prefix="PAQUO", settings_files=files, core_loaders=["TOML"]))
    nearby = (folder / _PAQUO_FILE for folder in (Path.cwd(), *Path.cwd().parents))
    nearest = next(filter(os.path.isfile, nearby), own)
    memory = [] if nearest.resolve() == own.resolve() else _memory_options(nearest)
    return settings | {"java_opts": [*_java_options(settings), *memory]}


def _java_options(settings: dict[str, Any]) -> list[str]:
    options = settings.get("java_opts", [])
    return shlex.split(options) if isinstance(options, str) else [str(option) for option in options]


@functools.cache
def _memory_options(file: Path) -> list[str]:
    """Any other setting could name a program to run."""
    try:
        settings = tomllib.loads(file.read_text("utf-8"))
        options = _java_options(settings)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file} cannot be read ({error}). Correct it, or delete it.") from error
    memory = [option for option in options if re.fullmatch(_MEMORY_OPTION, option)]
    if memory != options or settings.keys() - {"java_opts"}:
        logging.getLogger(__name__).warning(
            f"Only Java's memory is taken from {file}. If the file is yours, move it to your home folder."
        )
    return memory


def java_environment() -> dict[str, str]:
    """Under a locale that is not installed, Java loses umlauts in file names."""
    return {**os.environ, **({"LC_ALL": "C.UTF-8"} if sys.platform == "linux" else {})}


def find_installation() -> Installation | None:
    """The QuPath that Paquo finds with `paquo_settings`."""
    from paquo.jpype_backend import find_qupath

    settings = paquo_settings()
    try:
        found = find_qupath(**settings)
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
