"""From scored patches and typed cells to maps."""

import numpy as np

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.patches import SCALES

_WEIGHTS = {"mean": (1, 1, 1, 1), "weighted": (2 / 5, 8 / 5, 1 / 2, 1 / 2), "three": (1, 1, 1, 0)}


def paint(shape: tuple[int, int], boxes: Integers, values: Floats) -> Floats:
    """Each box, as left, top, right, bottom, with its value. Overlaps are averaged."""
    total, count = np.zeros((2, *shape))
    for (left, top, right, bottom), value in zip(np.maximum(boxes, 0).tolist(), values, strict=True):
        if not np.isnan(value):
            total[top:bottom, left:right] += value
            count[top:bottom, left:right] += 1
    return np.asarray(total / np.where(count > 0, count, np.nan))


def combine(scales: Floats) -> dict[str, Floats]:
    """The nine maps, from those of the four scales. At each pixel, only scales with a value count."""
    known = ~np.isnan(scales)
    count = known.sum(axis=0)

    def average(layers: Floats | Flags, weights: tuple[float, ...]) -> Floats:
        counted = np.tensordot(weights, known, 1)
        total = np.tensordot(weights, np.where(known, layers, 0), 1)
        return np.asarray(total / np.where(counted > 0, counted, np.nan))

    return {
        "mean": average(scales, _WEIGHTS["mean"]),
        "product": np.where(count > 0, np.nanprod(scales, axis=0) ** (4 / count.clip(1)), np.nan),
        "weighted": average(scales, _WEIGHTS["weighted"]),
        "vote": average(scales >= 0.5, _WEIGHTS["three"]),
        "three": average(scales, _WEIGHTS["three"]),
        **dict(zip(SCALES, scales, strict=True)),
    }


def lymphocyte_map(points: Floats, inside: Flags, least: int = 2) -> Floats:
    """From x and y in map pixels. It passes 0.5 at `least` cells in a pixel, and 0.75 near thrice that."""
    counts, _ = np.histogramdd(points[:, ::-1], inside.shape, [(0, extent) for extent in inside.shape])
    return np.where(inside, counts / (counts + least - 0.5), np.nan)


def lymphocyte_shares(probability: Floats, lymphocytes: Floats) -> tuple[float, float]:
    """The share of pixels with lymphocytes where the probability is above 0.5, and where it is not."""
    parts = (lymphocytes[part & ~np.isnan(lymphocytes)] for part in (probability > 0.5, probability <= 0.5))
    above, below = (float(np.mean(part > 0.5)) if len(part) else np.nan for part in parts)
    return above, below
