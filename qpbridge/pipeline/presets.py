"""The methods. A preset is data: its stages, and the settings that it changes."""

from dataclasses import dataclass

from qpbridge.errors import InputError, suggestion
from qpbridge.pipeline.stages.cells import find_cells
from qpbridge.pipeline.stages.classes import classify_cells
from qpbridge.pipeline.stages.features import compute_features
from qpbridge.pipeline.stages.model import fit_model
from qpbridge.pipeline.stages.registration import register_sections
from qpbridge.pipeline.stages.windows import find_tissue, narrow_windows
from qpbridge.pipeline.state import Stage


@dataclass(frozen=True)
class Preset:
    stages: tuple[Stage, ...]  # these follow the reading of sources and the finding of regions
    feature_sets: tuple[str, ...]


PRESETS = {
    "mi2021": Preset(
        (
            find_tissue,
            register_sections,
            narrow_windows,
            find_cells,
            classify_cells,
            compute_features,
            fit_model,
        ),
        ("morphology", "populations", "ihc"),
    ),
}


def preset_of(method: str) -> Preset:
    if method not in PRESETS:
        raise InputError(f"There is no method '{method}'. {suggestion(method, PRESETS)}")
    return PRESETS[method]
