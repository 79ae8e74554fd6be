"""The parts of the report that only a whole study has."""

from collections import Counter
from pathlib import Path

import pandas as pd

from qpbridge.modelling.dataset import family_of
from qpbridge.pipeline.accounting import flows, section_table
from qpbridge.pipeline.cache import Stored
from qpbridge.pipeline.presets import preset_of
from qpbridge.pipeline.sections import Alignment, Section
from qpbridge.pipeline.state import State
from qpbridge.report.core_maps import SCALE, outcome_maps, variation_maps
from qpbridge.report.page import write_report

_MOST_PICTURES = 12  # of one kind; the rest are in files


def write_study_report(state: State, path: Path) -> None:
    sections, review = section_table(state), state.review
    lost = (sections["status"] != "measured") & sections["patient"].notna() | (sections["status"] == "failed")
    grids = sorted(review.grids, key=lambda name: name not in review.doubted_grids)
    write_report(
        path,
        state.study.name,
        validation=state.validation,
        survival=state.survival,
        state=state,
        simulated=state.study.simulated,
        notes=state.notes,
        flows=flows(state),
        outcome_maps=outcome_maps(state),
        variation_maps=variation_maps(state),
        scale=SCALE,
        workflow=preset_of(state.study.method).workflow,
        slides=_most_doubtful_slides(state),
        grids={name: review.grids[name] for name in grids[:_MOST_PICTURES]},
        stains=_by_stain(sections),
        pairs=_pairs(state),
        overlays=_worst_pairs(state),
        problems=sections[lost].fillna({"detail": "", "patient": ""}),
        pictured=[s for s in state.sections if s.problem and s.problem.picture][:_MOST_PICTURES],
        feature_counts=Counter(map(family_of, state.features)),
    )


def _most_doubtful_slides(state: State) -> dict[str, Stored]:
    """Those with the most pen and blur."""
    lost = {s.region: s.values.get("pen_mm2", 0) + s.values.get("blurred_mm2", 0) for s in state.sections}
    worst = sorted(state.review.slides, key=lambda region: -lost[region])
    return {region: state.review.slides[region] for region in worst[:_MOST_PICTURES]}


def _by_stain(sections: pd.DataFrame) -> pd.DataFrame:
    measured = sections[sections["status"] == "measured"]
    stains = measured.reindex(columns=["stain", "cells", "area_mm2", "percent_positive", "h_score"])
    by_stain = stains.groupby("stain", sort=False)
    totals = by_stain[["cells", "area_mm2"]].sum(min_count=1).assign(sections=by_stain.size())
    return totals.join(by_stain[["percent_positive", "h_score"]].median())


def _pairs(state: State) -> pd.DataFrame:
    rows = [
        {"moving": section.image.name, "fixed": fixed, "passed": one.passed, **one.scores}
        for section in state.sections
        for fixed, one in section.alignments.items()
    ]
    pairs = pd.DataFrame(rows, columns=["moving", "fixed", "passed", "dice", "error_um"])
    by_slides = pairs.groupby(["moving", "fixed"], sort=False)
    medians = pairs[pairs["passed"].astype(bool)].groupby(["moving", "fixed"])[["dice", "error_um"]].median()
    return by_slides["passed"].agg(["size", "sum"]).join(medians).reset_index()


def _worst_pairs(state: State) -> list[tuple[Section, Alignment]]:
    """Some that failed, then the passed ones with the largest errors."""
    pairs = [
        (section, one) for section in state.sections for one in section.alignments.values() if one.overlay
    ]
    passed = sorted((pair for pair in pairs if pair[1].passed), key=lambda pair: -pair[1].scores["error_px"])
    return [*[pair for pair in pairs if not pair[1].passed][: _MOST_PICTURES - 4], *passed[:4]]
