"""The methods. A preset is data: its stages, and the settings that it changes."""

from dataclasses import dataclass

from qpbridge.errors import InputError, suggestion
from qpbridge.pipeline.stages.carrying import carry_annotations
from qpbridge.pipeline.stages.cells import find_cells
from qpbridge.pipeline.stages.classes import check_markers, classify_cells
from qpbridge.pipeline.stages.features import compute_features
from qpbridge.pipeline.stages.model import check_cohort, fit_model
from qpbridge.pipeline.stages.quality import judge_quality, measure_quality
from qpbridge.pipeline.stages.regions import find_regions
from qpbridge.pipeline.stages.registration import register_sections
from qpbridge.pipeline.stages.review import check_segmentation, draw_arrays, draw_galleries
from qpbridge.pipeline.stages.statistics import analyse_survival, check_statistics, describe_patients
from qpbridge.pipeline.stages.windows import check_bands, check_classes, find_tissue, narrow_windows
from qpbridge.pipeline.state import Stage


@dataclass(frozen=True)
class Preset:
    measuring: tuple[Stage, ...]  # from regions to features
    analysing: tuple[Stage, ...]  # from features to results
    feature_sets: tuple[str, ...]
    surveying: tuple[Stage, ...] = (
        check_markers,
        check_classes,
        find_regions,
        check_bands,
        check_cohort,
        check_statistics,
    )


PRESETS = {
    "mi2021": Preset(
        (
            find_tissue,
            measure_quality,
            register_sections,
            narrow_windows,
            carry_annotations,
            find_cells,
            classify_cells,
            judge_quality,
            compute_features,
        ),
        (draw_arrays, draw_galleries, check_segmentation, fit_model, describe_patients, analyse_survival),
        ("populations", "clustering", "morphology", "texture", "ihc"),
    ),
}


def preset_of(method: str) -> Preset:
    if method not in PRESETS:
        raise InputError(f"There is no method '{method}'. {suggestion(method, PRESETS)}")
    return PRESETS[method]
