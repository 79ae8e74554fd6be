"""Two images in one frame: the transform, an overlay, the scores, and points moved across."""

import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from qpanalysis.registration import TissueSection
from qpbridge.errors import InputError
from qpbridge.outputs import Outputs, write_json
from qpbridge.pipeline.runner import scratch_runner
from qpbridge.pipeline.sections import Alignment
from qpbridge.pipeline.stages.registration import align
from qpbridge.steps.images import named_images, pixel_size_if_any
from qpbridge.study.settings import RegistrationSettings
from qpbridge.tables import column, numbers, read_table, write_csv

_OVERLAY_PX = 1024


def register(
    fixed: Path,
    moving: Path,
    out: Path,
    *,
    points: Path | None = None,
    pixel_size_um: float | None = None,
    moving_pixel_size_um: float | None = None,
    settings: RegistrationSettings | None = None,
) -> Alignment:
    """All files are written whatever the verdict, which scores.json holds."""
    outputs = Outputs(out, "register", [fixed, moving, *filter(None, [points])])
    settings, sections, inputs = settings or RegistrationSettings(), [], {}
    table = read_table(points) if points else pd.DataFrame(columns=["x", "y"], dtype="str")
    given = pd.concat([numbers(column(table, axis)) for axis in "xy"], axis=1)
    for role, path, size in (
        ("fixed", fixed, pixel_size_um),
        ("moving", moving, moving_pixel_size_um or pixel_size_um),
    ):
        image, *more = named_images([path]).values()
        if more:
            raise InputError(f"{path} holds several images. Give one file.")
        sections.append(TissueSection.of_image(image.pixels().open(), pixel_size_if_any(image, size)))
        inputs[role] = {"name": image.name, "digest": image.pixels().fingerprint}
    with scratch_runner(1) as runner:
        found = align(runner.cache, sections[0], sections[1], settings, _OVERLAY_PX)
        assert found.file and found.overlay
        with outputs.replacing({"settings": settings.model_dump(), "inputs": inputs}) as folder:
            shutil.copyfile(found.file.path, folder / "transform.json")
            shutil.copyfile(found.overlay.path, folder / "overlay.jpg")
            scores = {name: score if math.isfinite(score) else None for name, score in found.scores.items()}
            write_json(
                {"format": 1, "passed": found.passed, "reason": found.reason, **scores},
                folder / "scores.json",
            )
            if points:
                placed = given[np.isfinite(given).all(axis=1)]
                moved = found.attempt.to_fixed(placed.to_numpy())
                write_csv(
                    table.assign(**pd.DataFrame(moved, placed.index, placed.columns)), folder / "points.csv"
                )
    return found
