"""The methods. A preset is data: its stages here, and the settings that it changes in study/methods."""

from dataclasses import dataclass

from qpbridge.errors import InputError, suggestion
from qpbridge.pipeline.stages.carrying import carry_annotations
from qpbridge.pipeline.stages.cells import find_cells
from qpbridge.pipeline.stages.classes import check_markers, classify_cells
from qpbridge.pipeline.stages.exemplars import check_exemplars, embed_exemplars, find_tumour
from qpbridge.pipeline.stages.features import compute_features
from qpbridge.pipeline.stages.lymphocytes import check_lymphocytes, map_lymphocytes
from qpbridge.pipeline.stages.model import check_cohort, fit_model
from qpbridge.pipeline.stages.networks import check_networks
from qpbridge.pipeline.stages.patches import check_patches, cut_patches, train_scales
from qpbridge.pipeline.stages.portraits import draw_portraits
from qpbridge.pipeline.stages.probability_maps import measure_maps, show_maps
from qpbridge.pipeline.stages.quality import judge_quality, measure_quality
from qpbridge.pipeline.stages.regions import find_regions
from qpbridge.pipeline.stages.registration import register_sections
from qpbridge.pipeline.stages.review import check_segmentation, draw_arrays, draw_galleries, draw_masks
from qpbridge.pipeline.stages.risk import check_risk, cut_tiles, score_risk, train_plexus
from qpbridge.pipeline.stages.risk_groups import describe_risk_groups, draw_risk_tiles
from qpbridge.pipeline.stages.slides import (
    keep_to_annotations,
    note_several_slides,
    outline_slides,
    take_whole_slides,
)
from qpbridge.pipeline.stages.statistics import analyse_survival, check_statistics, describe_patients
from qpbridge.pipeline.stages.windows import check_bands, check_classes, find_tissue, narrow_windows
from qpbridge.pipeline.state import Stage
from qpbridge.study.settings import Study


@dataclass(frozen=True)
class Preset:
    surveying: tuple[Stage, ...]  # from images to regions, with every check that is quick
    measuring: tuple[Stage, ...]  # from regions to features
    analysing: tuple[Stage, ...]  # from features to results
    workflow: tuple[str, ...]  # in words, for the report
    feature_sets: tuple[str, ...] = ()  # where the study names none
    sections: tuple[str, ...] = ()  # of the study file, that only some methods read


_COHORT = check_cohort, check_statistics
_SLIDES = take_whole_slides, check_classes, find_regions, note_several_slides
_TISSUE = narrow_windows, keep_to_annotations, outline_slides
_RESULTS = fit_model, describe_patients, analyse_survival, draw_portraits

PRESETS = {
    "mi2021": Preset(
        (check_markers, check_classes, find_regions, check_bands, *_COHORT),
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
        (draw_arrays, draw_galleries, check_segmentation, draw_masks, *_RESULTS),
        ("Cores", "Tissue", "Registration", "Cells", "Features", "Selection", "Classifier"),
        feature_sets=("populations", "clustering", "morphology", "texture", "ihc"),
    ),
    "xu2019": Preset(
        (*_SLIDES, check_exemplars, *_COHORT),
        (*_TISSUE, find_tumour, embed_exemplars, compute_features),
        _RESULTS,
        ("Tissue", "Tiles", "Tumour", "Exemplars", "Embeddings", "Slide vector", "Classifier"),
        sections=("backbone", "tumour", "exemplars"),
    ),
    "yin2020": Preset(
        (*_SLIDES, *_COHORT),
        (*_TISSUE, compute_features),
        (draw_masks, *_RESULTS),
        ("Tissue", "Crops", "Masks", "Features", "Ranking", "Classifier"),
    ),
    "harmon2020": Preset(
        (*_SLIDES, check_patches, check_lymphocytes, *_COHORT, check_networks),
        (*_TISSUE, cut_patches, map_lymphocytes, compute_features, train_scales, measure_maps, show_maps),
        _RESULTS,
        ("Tumour outlines", "Patches", "Networks", "Maps", "Spatial features", "Selection", "Classifier"),
        sections=("backbone", "patches", "lymphocytes", "maps", "training"),
    ),
    "eminaga2023": Preset(
        (*_SLIDES, check_risk, *_COHORT, check_networks),
        (*_TISSUE, cut_tiles, compute_features, train_plexus, score_risk),
        (*_RESULTS, describe_risk_groups, draw_risk_tiles),
        ("Tissue", "Tiles", "PlexusNet", "Tile scores", "Histogram", "Risk score", "Threshold"),
        sections=("risk", "network", "search", "training"),
    ),
}


def preset_of(method: str) -> Preset:
    if method not in PRESETS:
        raise InputError(f"There is no method '{method}'. {suggestion(method, PRESETS)}")
    return PRESETS[method]


def check_sections(study: Study) -> None:
    """A setting that would have no effect is a mistake."""
    for name in sorted(study.model_fields_set - set(preset_of(study.method).sections)):
        if readers := [method for method, preset in PRESETS.items() if name in preset.sections]:
            raise InputError(f"[{name}] is for {' and '.join(readers)}, not for {study.method}. Take it out.")
