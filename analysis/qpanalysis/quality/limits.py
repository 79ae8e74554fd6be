"""Which sections of which cores pass, and why the others do not."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qpanalysis.errors import AnalysisError

_MEASURES = ["area_um2", "folded_share", "blurred_share", "cells"]


@dataclass(frozen=True)
class QualityLimits:
    most_lost_share: float = 0.75
    most_folded_share: float = 0.15
    most_blurred_share: float = 0.5
    fewest_cells: int = 50
    most_area_cv: float = np.inf  # the paper maps it, and states no limit
    every_section: bool = False  # the paper's rule: a core that fails in one section fails in all


_DEFAULT_LIMITS = QualityLimits()


def area_variation(areas: pd.DataFrame) -> pd.Series:
    """Each core's coefficient of variation, from a row of its areas. NaN if any section lacks it."""
    present = areas.where(areas > 0)
    return present.std(axis=1, skipna=False) / present.mean(axis=1, skipna=False)


def judge_sections(measures: pd.DataFrame, limits: QualityLimits = _DEFAULT_LIMITS) -> pd.DataFrame:
    """Judge one block, from a row for each `core` and `section` with its measures and `cells`.

    Adds `lost_share`, against the upper quartile of that section's cores, `area_cv`, `passed` and `reason`.
    A measure that is NaN fails nothing, except the area. An optional column `usable` holds the user's own
    True or False, which wins.
    """
    if lacking := {"core", "section", *_MEASURES} - set(measures):
        raise AnalysisError(f"the quality measures lack the columns {', '.join(sorted(lacking))}")
    if measures.duplicated(["core", "section"]).any():
        raise AnalysisError("a core is listed twice for one section; judge each block on its own")
    table = measures.reset_index(drop=True).astype(dict.fromkeys(_MEASURES, float))
    area = table["area_um2"].where(table["area_um2"] > 0)
    table["lost_share"] = (
        (1 - area / area.groupby(table["section"]).transform("quantile", 0.75)).clip(0).fillna(1)
    )
    areas = table.pivot(index="core", columns="section", values="area_um2")
    table["area_cv"] = table["core"].map(area_variation(areas))

    faults = {
        "no tissue": area.isna(),
        "tissue lost": table["lost_share"] > limits.most_lost_share,
        "folded": table["folded_share"] > limits.most_folded_share,
        "blurred": table["blurred_share"] > limits.most_blurred_share,
        "too few cells": table["cells"] < limits.fewest_cells,
        "area varies between sections": table["area_cv"] > limits.most_area_cv,
    }
    reason = pd.Series(np.select(list(faults.values()), list(faults), ""), dtype=str)
    usable = table.get("usable", pd.Series(pd.NA, table.index)).astype("boolean")
    kept = usable.fillna(False) & area.notna()
    reason = reason.mask(kept, "").mask(~usable.fillna(True), "flagged by the user")
    if limits.every_section:
        incomplete = (reason == "").groupby(table["core"]).transform("sum") < areas.shape[1]
        reason = reason.mask(incomplete & (reason == "") & ~kept, "failed in another section")
    return table.assign(passed=reason == "", reason=reason).set_axis(measures.index)
