"""Each cell's grade by its DAB, and the cells that lie nearest a threshold."""

from collections.abc import Sequence

import numpy as np

from qpanalysis.arrays import Floats, Integers
from qpanalysis.errors import AnalysisError

DAB_THRESHOLDS = (0.2, 0.4, 0.6)  # optical density for 1+, 2+ and 3+; QuPath's defaults


def dab_grades(dab_density: Floats, thresholds: Sequence[float] = DAB_THRESHOLDS) -> Floats:
    """How many of the thresholds each cell reaches: 0 is negative, 3 is 3+. NaN stays NaN."""
    if not (1 <= len(thresholds) <= 3 and np.isfinite(thresholds).all() and (np.diff(thresholds) > 0).all()):
        raise AnalysisError(f"give one to three DAB thresholds in rising order, not {list(thresholds)}")
    return np.where(np.isnan(dab_density), np.nan, np.digitize(dab_density, thresholds))


def borderline_cells(dab_density: Floats, threshold: float, count: int = 8) -> tuple[Integers, Integers]:
    """For a gallery: the rows of the cells just under the threshold, and just over it, palest first."""
    order = np.argsort(dab_density, kind="stable")[: np.sum(~np.isnan(dab_density))]
    split = int(np.searchsorted(dab_density[order], threshold))
    return order[max(split - count, 0) : split], order[split : split + count]
