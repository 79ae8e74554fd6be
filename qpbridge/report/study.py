"""The parts of the report that only a whole study has."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from qpbridge.errors import listing
from qpbridge.modelling.dataset import family_of
from qpbridge.pipeline.accounting import flows, region_table, section_table
from qpbridge.pipeline.cache import Stored
from qpbridge.pipeline.presets import preset_of
from qpbridge.pipeline.sections import Alignment, Section
from qpbridge.pipeline.state import State
from qpbridge.report.core_maps import core_maps
from qpbridge.report.page import write_report
from qpbridge.report.regions import region_cards, region_list
from qpbridge.report.study_methods import study_methods

_MOST_PICTURES = 12  # of one kind; the rest are in files
_MOST_GRID_BYTES = 2e6
_SIGNIFICANT = 0.05


def write_study_report(state: State, path: Path) -> None:
    sections, regions, review = section_table(state), region_table(state), state.review
    lost = (sections["status"] != "measured") & sections["patient"].notna() | (sections["status"] == "failed")
    write_report(
        path,
        state.study.name,
        validation=state.validation,
        survival=state.survival,
        state=state,
        simulated=state.study.simulated,
        notes=[*_losses(state, regions), *state.notes],
        study_methods=study_methods(state),
        flows=flows(state),
        maps=core_maps(state, regions),
        listed=region_list(state, regions),
        region_count=len(regions),
        cards=region_cards(state, sections),
        extremes=review.extremes if any(review.portraits.values()) else (),
        workflow=_workflow(state),
        slides=_most_doubtful_slides(state),
        grids=_most_doubtful_grids(state),
        stains=_by_stain(sections),
        pairs=_pairs(state),
        overlays=_worst_pairs(state),
        problems=sections[lost].fillna({"detail": "", "patient": ""}),
        pictured=[s for s in state.sections if s.problem and s.problem.picture][:_MOST_PICTURES],
        feature_counts=Counter(map(family_of, state.features)),
    )


def _workflow(state: State) -> list[str]:
    """Without the steps that this study had no need of."""
    done = {
        "Cores": state.region_kind == "cores",
        "Tissue": state.reads_slides,
        "Registration": any(section.alignments for section in state.sections),
    }
    return [step for step in preset_of(state.study.method).workflow if done.get(step, True)]


def _losses(state: State, regions: pd.DataFrame) -> Iterator[str]:
    if failed := [section for section in state.sections if section.problem and section.problem.failed]:
        lost = sorted(
            set(regions.loc[regions["failed"], "patient"].dropna())
            - set(regions.loc[regions["measured"], "patient"])
        )
        yield (
            f"Sections that failed ({len(failed)}): {listing(dict.fromkeys(s.region for s in failed))}. "
            + (
                f"Patients lost as a result ({len(lost)}): {listing(lost, 50)}."
                if lost
                else "No patient was lost."
            )
        )
    if "p" in state.inclusion and len(differing := state.inclusion[state.inclusion["p"] <= _SIGNIFICANT]):
        yield (
            "Patients with usable tissue differ from those without in "
            f"{listing(differing['variable'].unique())}, so the result may not hold for the whole cohort."
        )


def _most_doubtful_grids(state: State) -> dict[str, Stored]:
    review, shown, size = state.review, {}, 0
    for name in sorted(review.grids, key=lambda name: name not in review.doubted_grids)[:_MOST_PICTURES]:
        if (size := size + review.grids[name].path.stat().st_size) <= _MOST_GRID_BYTES:
            shown[name] = review.grids[name]
    return shown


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
