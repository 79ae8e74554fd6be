"""One run of QuPath's own launcher, with no window."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qpbridge.errors import QuPathError
from qpbridge.qupath.install import HOW_TO_INSTALL, groovy_folder, java_environment, require_installation


@dataclass(frozen=True)
class Limits:
    """What one QuPath process may use. None leaves QuPath's default: all cores, half of the memory."""

    threads: int | None = None
    memory_gb: float | None = None
    seconds: float | None = None


def launch(program: str, request: Mapping[str, Any], folder: Path, limits: Limits) -> str:
    """Run `groovy/headless/<program>.groovy` on a request that is saved in `folder`.

    QuPath's exit status says little, so programs write their own records. This returns how QuPath
    ended, for the case that a record is missing.
    """
    installation = require_installation()
    if installation.launcher is None:
        raise QuPathError(f"The QuPath in {installation.app_dir} has no launcher. {HOW_TO_INSTALL}")
    request_file, log = folder / "request.json", folder / "qupath.log"
    request_file.write_text(json.dumps(request, allow_nan=False), "utf-8")
    script = groovy_folder() / "headless" / f"{program}.groovy"
    with log.open("wb") as output:
        try:
            status = subprocess.run(
                [installation.launcher, "script", script],
                env=_environment(request_file, limits),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                timeout=limits.seconds,
            ).returncode
        except subprocess.TimeoutExpired:
            return f"QuPath was stopped after {limits.seconds:g} s."
        except OSError as error:
            raise QuPathError(
                f"{installation.launcher} cannot be started ({error.strerror}). Make it executable."
            ) from error
    lines = [line for line in log.read_text("utf-8", "replace").splitlines() if not line.startswith("\t")]
    return "\n".join([f"QuPath stopped with exit status {status}. Its log ends:", *lines[-8:]])


def _environment(request_file: Path, limits: Limits) -> dict[str, str]:
    options = [os.environ.get("JAVA_TOOL_OPTIONS", ""), "-Djava.awt.headless=true"]
    if limits.threads:
        options.append(f"-XX:ActiveProcessorCount={limits.threads:d}")
    if limits.memory_gb:
        options.append(f"-Xmx{round(1024 * limits.memory_gb)}m")
    ours = {"QPBRIDGE_REQUEST": str(request_file), "JAVA_TOOL_OPTIONS": " ".join(options).strip()}
    return java_environment() | ours
