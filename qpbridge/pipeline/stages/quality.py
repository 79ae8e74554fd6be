"""Which sections of a TMA's cores are fit to measure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import shapely

from qpanalysis import quality
from qpbridge.objects.classes import has_class
from qpbridge.pipeline.annotations import USABLE
from qpbridge.pipeline.colours import Scan, on_sections
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Key, Problem, Section, by_image
from qpbridge.pipeline.state import State

_SHARES = ["lost_share", "folded_share", "blurred_share", "area_cv"]
_FEW_CELLS_SHARE = 0.1  # of the median core's, for arrays whose cores are all small


def measure_quality(state: State) -> State:
    if _applies(state) and state.reads_slides:
        found = on_sections(
            state.runner, "Checking quality", state.usable, lambda s, scan: partial(_measure, scan, s.tissue)
        )
        state = state.changed(
            s.failed("quality could not be checked", shares.message)
            if isinstance(shares := found[s.key], Failure)
            else s.adding(shares)
            for s in state.usable
        )
    return judge_quality(state)


def judge_quality(state: State) -> State:
    """By what is known so far, so it runs again once the cells are counted."""
    if not _applies(state):
        return state
    kept, blocks = (
        set(_marked_usable(state)),
        pd.Series(state.sections).groupby([s.image.block for s in state.sections]),
    )
    return state.changed(section for _, members in blocks for section in _judged([*members], kept, state))


def _applies(state: State) -> bool:
    return state.region_kind == "cores" and state.study.quality.check


def _measure(scan: Scan, tissue: shapely.Geometry) -> dict[str, float]:
    measures = quality.measure_section(scan.section(tissue))
    return {name: measures[name] for name in _SHARES if name in measures}


def _judged(sections: Sequence[Section], kept: set[Key], state: State) -> Iterator[Section]:
    settings = state.study.quality
    measures = pd.DataFrame(
        {
            "core": s.label,
            "section": s.image.name,
            # A section that was never judged has no tissue that we know of.
            "area_um2": s.tissue.area * s.image.pixel_size_um**2 if s.values or not s.problem else 0,
            "folded_share": s.values.get("folded_share"),
            "blurred_share": s.values.get("blurred_share"),
            "cells": s.cells.count if s.cells else np.nan,
            "usable": False if s.problem else True if s.key in kept else None,
        }
        for s in sections
    )
    usual = np.fmin(quality.QualityLimits.fewest_cells, _FEW_CELLS_SHARE * measures["cells"].median())
    named = settings.model_dump(exclude={"check"}, exclude_none=True)
    limits = replace(quality.QualityLimits(fewest_cells=int(usual)), **named)
    judged = quality.judge_sections(measures, limits)
    for section, shares, reason in zip(
        sections, judged[_SHARES].to_dict("records"), judged["reason"], strict=True
    ):
        if section.problem is None:
            yield replace(
                section, values={**section.values, **shares}, problem=Problem(reason) if reason else None
            )


def _marked_usable(state: State) -> Iterator[Key]:
    """The cores of class `Usable`, and those that hold an annotation of that class."""
    for image, sections in by_image(state.usable).items():
        outlines = state.inventories[image.name].outlines.load(["outline", "classification"])
        marks = outlines[has_class(outlines["classification"], [USABLE])].representative_point()
        yield from (section.key for section in sections if len(marks) and marks.within(section.outline).any())
