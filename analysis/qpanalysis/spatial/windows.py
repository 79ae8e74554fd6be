"""Choosing where to measure."""

from collections.abc import Iterable

import numpy as np
import shapely

from qpanalysis.errors import AnalysisError
from qpanalysis.shapes import area_of

_SLIVER_UM = 2.0
_OVERLAP_UM = 0.01  # lest rounding leave a crack between the halves of a band


def make_window(
    tissue_um: shapely.Geometry,
    *,
    include: Iterable[shapely.Geometry] | None = None,
    ignore: Iterable[shapely.Geometry] = (),
    band_um: tuple[float, float] | None = None,
) -> shapely.Geometry:
    """The tissue within any outline to `include` and no outline to `ignore`, as a valid, maybe empty polygon.

    With `include=None` all the tissue counts, and with no outlines none does.

    `band_um=(start, end)` takes the tissue between two distances from the included outlines' edge instead,
    negative inside and positive outside: `(-50, 50)` is an invasive margin. Only an edge with tissue on
    both sides is a margin. With `include=None`, the band follows the tissue's own edge.
    """
    tissue = area_of(tissue_um)
    window = tissue if include is None else area_of(tissue.intersection(_union(include)))
    if band_um is not None:
        start, end = band_um
        if not -np.inf < start < end < np.inf:
            raise AnalysisError(
                f"the band runs from {start} to {end} µm; give two distances, the lesser first"
            )
        if include is None:
            band = tissue.buffer(end).difference(tissue.buffer(start))
        else:
            # Outlines that were meant to follow the tissue's edge leave slivers, which are no margin.
            beyond = tissue.difference(window).buffer(-_SLIVER_UM / 2, join_style="mitre")
            beyond = beyond.buffer(_SLIVER_UM / 2, join_style="mitre")
            inner, outer = _ring(beyond, -end, -start), _ring(window, start, end)
            outer = area_of(outer.intersection(beyond.buffer(_OVERLAP_UM)))
            band = area_of(window.intersection(inner)).union(area_of(outer.difference(window)))
        window = area_of(tissue.intersection(band))
    return area_of(window.difference(_union(ignore)))


def _union(outlines: Iterable[shapely.Geometry]) -> shapely.Geometry:
    return shapely.union_all([shapely.Polygon(), *map(area_of, outlines)])


def _ring(shape: shapely.Geometry, start: float, end: float) -> shapely.Geometry:
    """What lies between two distances of a shape; the shape itself is at 0."""
    if end <= 0:
        return shapely.Polygon()
    return shape.buffer(end).difference(shape.buffer(start)) if start > 0 else shape.buffer(end)
