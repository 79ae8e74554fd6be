"""What is installed and really starts, and how to mend the rest."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from qpbridge.errors import QuPathError, listing
from qpbridge.qupath.install import HOW_TO_INSTALL, Installation, find_installation
from qpbridge.qupath.launcher import Limits, launch

_PATIENCE_S = 120
_SUPPORTED = ("0.5.", "0.6.", "0.7.")
_REINSTALL = "Install QuPath again, in the build for this computer's processor."
_TRY_PAQUO = """
import importlib.metadata, os, sys
os.chdir(os.path.expanduser("~"))  # Paquo obeys the settings of the working folder
from paquo.projects import QuPathProject
QuPathProject(sys.argv[1], mode="x").save()
print(*(f"{name} {importlib.metadata.version(name)}" for name in ("paquo", "JPype1")), sep=", ")
"""
_TRY_OPENSLIDE = "import openslide; print(openslide.__library_version__)"


class Finding(NamedTuple):
    what: str
    state: str
    remedy: str = ""  # empty if all is well


def diagnose() -> list[Finding]:
    """Each part is started in a process of its own, since a broken one may crash Python."""
    openslide = _try_python(
        "OpenSlide in Python",
        "Run: pip install --force-reinstall openslide-bin openslide-python",
        _TRY_OPENSLIDE,
    )
    installation = find_installation()
    if installation is None:
        state = "not found; the built-in engine, and reading projects, work without it"
        return [openslide, Finding("QuPath", state, HOW_TO_INSTALL)]
    remedy = "Run: pip install --upgrade paquo JPype1. Python and QuPath must be for the same processor."
    with tempfile.TemporaryDirectory(prefix="qpbridge-") as scratch:
        paquo = _try_python("Paquo", remedy, _TRY_PAQUO, str(Path(scratch, "project")))
        return [openslide, _version(installation), paquo, *_try_launcher(Path(scratch))]


def _version(installation: Installation) -> Finding:
    remedy = "" if installation.version.startswith(_SUPPORTED) else HOW_TO_INSTALL
    return Finding("QuPath", f"{installation.version}, in {installation.app_dir}", remedy)


def _try_python(what: str, remedy: str, code: str, *arguments: str) -> Finding:
    # -P keeps a user's own openslide.py, say, from being run in the library's place.
    command = [sys.executable, "-P", "-X", "utf8", "-c", code, *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", timeout=_PATIENCE_S
        )
    except subprocess.TimeoutExpired:
        return Finding(what, f"did not start within {_PATIENCE_S} s", remedy)
    if done.returncode:
        said = (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
        return Finding(what, f"does not start: {said}", remedy)
    return Finding(what, f"starts ({done.stdout.strip().splitlines()[-1]})")


def _try_launcher(scratch: Path) -> list[Finding]:
    report = scratch / "report.json"
    try:
        ending = launch("report", {"report": str(report)}, scratch, Limits(seconds=_PATIENCE_S))
    except QuPathError as error:
        ending = str(error)
    if not report.exists():
        return [Finding("Groovy scripts", f"do not run. {ending}", _REINSTALL)]
    return _describe(json.loads(report.read_bytes()))


def _describe(report: dict[str, Any]) -> list[Finding]:
    def finding(what: str, state: str | None, remedy: str) -> Finding:
        return Finding(what, state) if state else Finding(what, "not found", remedy)

    user_folder = report.get("user_folder", "the user directory that you set in QuPath's preferences")
    return [
        Finding("Groovy scripts", f"run (Java {report['java']})"),
        finding("OpenSlide in QuPath", report.get("openslide"), _REINSTALL),
        finding("OpenCV in QuPath", report.get("opencv"), _REINSTALL),
        finding(
            "StarDist extension",
            report.get("stardist"),
            "Only for the stardist script. Get the jar from "
            "https://github.com/qupath/qupath-extension-stardist/releases and drag it onto QuPath.",
        ),
        finding(
            "StarDist models",
            listing(report["models"]),
            "Only for the stardist script. Get he_heavy_augment.pb from https://github.com/qupath/models "
            f"and put it in {user_folder}, or give a model's path in the settings.",
        ),
    ]
