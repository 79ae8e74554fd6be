"""The 716 features of a slide's maps. Lengths are in map pixels."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from scipy import ndimage

from qpanalysis.arrays import Flags, Floats, Integers, ratio
from qpanalysis.errors import AnalysisError
from qpanalysis.features import Settings
from qpanalysis.maps.clusters import MOST_EPS, Cluster, box_of, each_cluster, find_clusters
from qpanalysis.maps.distances import Spread, distances_to_others, spread_of
from qpanalysis.maps.painting import combine
from qpanalysis.patches import SCALES

THRESHOLDS = {"product": (0.05, 0.1, 0.15), "vote": (0, 1 / 3, 2 / 3)}
USUAL_THRESHOLDS, LYMPHOCYTE_THRESHOLDS, PRODUCT_WITH_LYMPHOCYTES = (0.4, 0.5, 0.6), (0.5, 0.75), (0.25, 0.5)
_ROUNDING = 1e-7  # the mean of three 0.4s is not above 0.4
_SHAPE = ("largest_pixels", "largest_share", "largest_gap", "gap", "separation", "diameter", "c_index")
_VALUES = ("largest_median", "median", "cv", "se", "cluster_median", "cluster_cv", "cluster_se")
_OVERLAP = ("union", "intersection", "lymphocytes_only", "clusters_only")
_DISTANCES = ("least_gap", "mean_gap", "least_distance", "mean_distance")

_Statistics = dict[str, float]


class _Clustering(NamedTuple):
    pixels: Flags
    clusters: list[Cluster]
    shape: _Statistics


class MapSettings(Settings):
    eps: Annotated[float, Field(ge=1, le=MOST_EPS)] = 10
    """DBSCAN's radius, in map pixels."""
    least_pixels: Annotated[int, Field(ge=1)] = 100
    """The pixels within that radius, itself included, that make a pixel the core of a cluster."""
    least_lymphocyte_pixels: Annotated[int, Field(ge=1)] = 10
    """The same, for the map of lymphocytes."""


def map_features(scales: Floats, lymphocytes: Floats, settings: MapSettings | None = None) -> _Statistics:
    """From the four scales' maps and that of lymphocytes, named `<block>.<map>.over_<percent>.<statistic>`.

    The features of a map that has no value anywhere are missing.
    """
    scales, lymphocytes = np.asarray(scales, float), np.asarray(lymphocytes, float)
    if lymphocytes.ndim != 2 or not lymphocytes.size or scales.shape != (len(SCALES), *lymphocytes.shape):
        raise AnalysisError(
            f"the maps have the shapes {scales.shape} and {lymphocytes.shape}; "
            "give 4 × rows × columns for the scales, and rows × columns for lymphocytes"
        )
    if any(((layer < 0) | (layer > 1)).any() for layer in (scales, lymphocytes)):
        raise AnalysisError(
            "a map has values outside 0 to 1; give probabilities, and NaN where there is none"
        )
    box = box_of(np.isfinite(scales).sum(axis=0) > 0)
    layers = combine(scales[:, *box].copy())
    lymphocytes = np.where(layers["mean"] > 0, lymphocytes[box], np.nan)
    known = {name: layer[~np.isnan(layer)] for name, layer in layers.items()}
    absent = {name for name, layer in (*known.items(), ("lymphocytes", lymphocytes)) if np.isnan(layer).all()}
    features = {
        f"{block}.over_{round(100 * threshold):02}.{name}": np.nan if absent & sources else float(value)
        for block, sources, threshold, statistics in _blocks(layers, lymphocytes, settings or MapSettings())
        for name, value in statistics.items()
    }
    features |= {f"summary.mean.{name}": ratio(values.sum(), len(values)) for name, values in known.items()}
    shares = {scale: ratio(_above(known[scale], 0.5).sum(), len(known[scale])) for scale in SCALES}
    return features | {f"summary.over_50.{scale}": share for scale, share in shares.items()}


def _blocks(
    layers: dict[str, Floats], lymphocytes: Floats, settings: MapSettings
) -> Iterator[tuple[str, set[str], float, _Statistics]]:
    """Each condition's name, the maps that it needs, its threshold and its statistics."""

    def clusters(layer: Floats, threshold: float, least: int = settings.least_pixels) -> _Clustering:
        mask = _above(layer, threshold)
        if (key := (least, np.packbits(mask).tobytes())) not in met:
            labels = find_clusters(mask, settings.eps, least)
            each = each_cluster(labels)
            met[key] = _Clustering(labels > 0, each, _shape(labels, each))
        return met[key]

    met: dict[tuple[int, bytes], _Clustering] = {}
    lymphocytes = np.nan_to_num(lymphocytes)
    area, infiltrated = _count(layers["mean"] > 0), _above(lymphocytes, 0.5)
    to_lymphocytes = ndimage.distance_transform_edt(~infiltrated) if infiltrated.any() else None
    for name, layer in layers.items():
        both = {name, "lymphocytes"}
        for threshold in THRESHOLDS.get(name, USUAL_THRESHOLDS):
            found = clusters(layer, threshold)
            yield f"clusters.{name}", {name}, threshold, _fifteen(found, layer)
            if name not in SCALES:
                against = _against(found, infiltrated, to_lymphocytes, area)
                yield f"against_lymphocytes.{name}", both, threshold, against
        if name not in SCALES:
            for threshold in PRODUCT_WITH_LYMPHOCYTES if name == "product" else LYMPHOCYTE_THRESHOLDS:
                found = clusters(layer + lymphocytes, threshold)
                yield f"with_lymphocytes.{name}", both, threshold, _fifteen(found, layer)
    for threshold in LYMPHOCYTE_THRESHOLDS:
        mask = _above(lymphocytes, threshold)
        found = clusters(lymphocytes, threshold, settings.least_lymphocyte_pixels)
        yield "lymphocytes.clustered", {"lymphocytes"}, threshold, _counts(found.pixels, area) | found.shape
        yield "lymphocytes.all", {"lymphocytes"}, threshold, _counts(mask, area) | _unclustered(mask)


def _above(layer: Floats, threshold: float) -> Flags:
    return layer > threshold + _ROUNDING


def _fifteen(found: _Clustering, layer: Floats) -> _Statistics:
    shape = {name: value for name, value in found.shape.items() if name != "largest_gap"}
    return _counts(found.pixels, _count(layer > 0)) | shape | _values(found.clusters, layer)


def _counts(pixels: Flags, area: int) -> _Statistics:
    count = _count(pixels)
    return {"pixels": count, "share": ratio(count, area) if count else 0}


def _shape(labels: Integers, clusters: list[Cluster]) -> _Statistics:
    if not clusters:
        return dict.fromkeys(_SHAPE, np.nan)
    sizes, spreads = [one.size for one in clusters], [spread_of(one.mask) for one in clusters]
    gaps = separations = [0.0]
    if len(clusters) > 1:
        distances = distances_to_others(labels)
        own = [one.of(distances) for one in clusters]
        gaps, separations = [part.min() for part in own], [part.mean() for part in own]
    largest = int(np.argmax(sizes))
    means = (
        float(np.mean(values)) for values in (gaps, separations, [spread.diameter for spread in spreads])
    )
    index = _c_index(Spread(*np.sum(spreads, axis=0)))
    return dict(
        zip(_SHAPE, (sizes[largest], sizes[largest] / sum(sizes), gaps[largest], *means, index), strict=True)
    )


def _values(clusters: list[Cluster], layer: Floats) -> _Statistics:
    if not clusters:
        return dict.fromkeys(_VALUES, np.nan)
    parts = [one.of(layer) for one in clusters]
    each = np.array([_described(part) for part in parts])
    largest = each[np.argmax([len(part) for part in parts]), 0]
    pooled = each[0] if len(parts) == 1 else _described(np.concatenate(parts))
    return dict(zip(_VALUES, (largest, *pooled, *each.mean(axis=0)), strict=True))


def _described(values: Floats) -> tuple[float, float, float]:
    """The median, the coefficient of variation and the standard error, sooner than by NumPy's own."""
    ordered, mean, count = np.sort(values), values.mean(), len(values)
    spread = np.linalg.norm(values - mean) / np.sqrt(max(count - 1, 1))
    median = (ordered[count // 2] + ordered[(count - 1) // 2]) / 2
    return median, ratio(spread, mean), spread / np.sqrt(count)


def _against(found: _Clustering, infiltrated: Flags, distances: Floats | None, area: int) -> _Statistics:
    clustered = found.pixels
    parts = (
        clustered | infiltrated,
        clustered & infiltrated,
        infiltrated & ~clustered,
        clustered & ~infiltrated,
    )
    shares = dict(zip(_OVERLAP, (ratio(_count(part), area) for part in parts), strict=True))
    if distances is None or not clustered.any():
        return shares | dict.fromkeys(_DISTANCES, np.nan)
    gaps, means = np.transpose(
        [(part.min(), part.mean()) for part in (one.of(distances) for one in found.clusters)]
    )
    return shares | dict(zip(_DISTANCES, (gaps.min(), gaps.mean(), means.min(), means.mean()), strict=True))


def _unclustered(mask: Flags) -> _Statistics:
    count = _count(mask)
    spread = spread_of(mask[box_of(mask)]) if count > 1 else Spread(*[np.nan] * 4)
    return {
        "pair_distance": ratio(spread.every, count * (count - 1)),
        "nearest_distance": ratio(spread.nearest, count),
        "c_index": _c_index(spread),
    }


def _c_index(spread: Spread) -> float:
    return ratio(spread.every - spread.nearest, spread.farthest - spread.nearest)


def _count(mask: Flags) -> int:
    return int(np.count_nonzero(mask))
