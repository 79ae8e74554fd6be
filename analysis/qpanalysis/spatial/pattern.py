"""Points in a window."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from qpanalysis.arrays import Floats, Integers
from qpanalysis.errors import AnalysisError

Between = tuple[Hashable, Hashable] | None  # from one class to another, or from all points to all


class PointPattern:
    """Rows of x, y in a window, which is a Shapely polygon that may have holes and several parts.

    `classes` optionally gives each point a label. Every statistic is in the units of the points.
    """

    def __init__(self, points: ArrayLike, window: shapely.Geometry, classes: ArrayLike | None = None) -> None:
        self.points, self.window = checked_points(points), window
        self.classes: NDArray[Any] | None = None if classes is None else np.asarray(classes)
        if self.classes is not None and self.classes.shape != (len(self.points),):
            raise AnalysisError(f"there are {len(self.points)} points; give each of them one class")
        if not (isinstance(window, shapely.Polygon | shapely.MultiPolygon) or _is_empty(window)):
            raise AnalysisError("the window must be a Shapely Polygon or MultiPolygon; see make_window")
        if not window.is_valid:
            reason = shapely.is_valid_reason(window)
            raise AnalysisError(f"the window is invalid ({reason}); mend it with make_window")
        shapely.prepare(window)
        if outside := np.count_nonzero(~shapely.intersects_xy(window, self.points)):
            raise AnalysisError(f"{outside} points lie outside the window; remove them first")

    def rows(self, between: Between) -> tuple[Integers, Integers]:
        """The rows of the points to look from, and of those to look for."""
        if between is None:
            return np.arange(len(self.points)), np.arange(len(self.points))
        if self.classes is None:
            raise AnalysisError("the pattern has no classes; give them to PointPattern")
        return np.flatnonzero(self.classes == between[0]), np.flatnonzero(self.classes == between[1])


def _is_empty(window: object) -> bool:
    return isinstance(window, shapely.Geometry) and window.is_empty


def is_one_class(between: Between) -> bool:
    return between is None or between[0] == between[1]


def checked_points(points: ArrayLike) -> Floats:
    array = np.ascontiguousarray(points, float)
    if (array.size and array.shape[1:] != (2,)) or not np.isfinite(array).all():
        raise AnalysisError("points must be rows of finite x, y")
    return array.reshape(-1, 2)


def checked_codes(classes: ArrayLike, point_count: int, class_count: int) -> Integers:
    codes = np.asarray(classes)
    whole = codes.dtype.kind in "iub" or codes.size == 0
    if not whole or codes.shape != (point_count,) or ((codes < 0) | (codes >= class_count)).any():
        raise AnalysisError(f"each point needs one class, from 0 to {class_count - 1}")
    return codes.astype(np.int64)


def checked_radii(radii: ArrayLike) -> Floats:
    array = np.array(radii, float, ndmin=1)
    usable = array.ndim == 1 and array.size and np.isfinite(array).all()
    if not usable or array[0] < 0 or array[-1] <= 0 or (np.diff(array) <= 0).any():
        raise AnalysisError("radii must be finite and ascend from 0 or more, and the last must be positive")
    return array
