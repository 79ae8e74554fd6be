"""The 716 features straight from their definitions, and maps to try them on. The benchmark uses them too."""

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

SCALES = "2_5x", "5x", "10x", "20x"
FIFTEEN = (
    *("pixels", "share", "largest_pixels", "largest_share", "largest_median", "median", "cv", "se"),
    *("cluster_median", "cluster_cv", "cluster_se", "gap", "separation", "diameter", "c_index"),
)
NINE = *FIFTEEN[:4], "largest_gap", *FIFTEEN[-4:]


def direct_features(scales, lymphocytes, eps=10, least_pixels=100, least_lymphocyte_pixels=10):
    layers, found = nine_maps(scales), {}
    tumour = layers["mean"] > 0
    area, lymphocytes = tumour.sum(), np.nan_to_num(lymphocytes) * tumour

    def add(block, threshold, statistics, names=None):
        for name in names or statistics:
            found[f"{block}.over_{threshold * 100:02.0f}.{name}"] = statistics.get(name, np.nan)

    for name, layer in layers.items():
        own = {"product": (0.05, 0.1, 0.15), "vote": (0, 1 / 3, 2 / 3)}.get(name, (0.4, 0.5, 0.6))
        for threshold in own:
            groups = clusters(above(layer, threshold), eps, least_pixels)
            add(f"clusters.{name}", threshold, describe(groups, layer, np.sum(layer > 0)), FIFTEEN)
            if name not in SCALES:
                add(f"against_lymphocytes.{name}", threshold, against(groups, above(lymphocytes, 0.5), area))
        for threshold in () if name in SCALES else (0.25, 0.5) if name == "product" else (0.5, 0.75):
            groups = clusters(above(layer + lymphocytes, threshold), eps, least_pixels)
            add(f"with_lymphocytes.{name}", threshold, describe(groups, layer, np.sum(layer > 0)), FIFTEEN)
        found[f"summary.mean.{name}"] = np.nanmean(layer)
        if name in SCALES:
            found[f"summary.over_50.{name}"] = len(above(layer, 0.5)) / np.isfinite(layer).sum()
    for threshold in (0.5, 0.75):
        points = above(lymphocytes, threshold)
        groups = clusters(points, eps, least_lymphocyte_pixels)
        add("lymphocytes.clustered", threshold, describe(groups, lymphocytes, area), NINE)
        n = len(points)
        every, nearest, farthest = within(points).sum(axis=1) if n > 1 else [np.nan] * 3
        unclustered = {
            "pixels": n,
            "share": n / area,
            "pair_distance": divide(every, n * (n - 1)),
            "nearest_distance": divide(nearest, n),
            "c_index": divide(every - nearest, farthest - nearest),
        }
        add("lymphocytes.all", threshold, unclustered)
    return found


def nine_maps(scales):
    known = np.ma.masked_invalid(scales)
    combined = {
        "mean": known.mean(axis=0),
        "product": known.prod(axis=0) ** (4 / known.count(axis=0).clip(1)),
        "weighted": np.ma.average(known, axis=0, weights=[2 / 5, 2 * 4 / 5, 1 / 2, 1 / 2]),
        "vote": (known[:3] >= 0.5).mean(axis=0),
        "three": known[:3].mean(axis=0),
    }
    return {name: layer.filled(np.nan) for name, layer in combined.items()} | dict(
        zip(SCALES, scales, strict=True)
    )


def above(layer, threshold):
    return np.argwhere(layer > threshold + 1e-7)


def clusters(points, eps, least):
    labels = DBSCAN(eps, min_samples=least).fit_predict(points) if len(points) else np.array([-1])
    return [points[labels == label] for label in range(labels.max() + 1)]


def distances(points, others):
    """The table of pairs, some rows at a time so that it fits in memory."""
    return (cdist(points[start : start + 128], others) for start in range(0, len(points), 128))


def to_nearest(points, others):
    return np.concatenate([rows.min(axis=1) for rows in distances(points, others)])


def within(points):
    """Each point's distance to all the others, to the nearest and to the farthest."""
    parts = []
    for rows in distances(points, points):
        every, farthest = rows.sum(axis=1), rows.max(axis=1)
        np.fill_diagonal(rows[:, 128 * len(parts) :], np.inf if len(points) > 1 else 0)
        parts.append([every, rows.min(axis=1), farthest])
    return np.hstack(parts)


def describe(groups, layer, area):
    if not groups:
        return {"pixels": 0, "share": 0}
    values, sizes = [layer[*group.T] for group in groups], [len(group) for group in groups]
    largest, inner = np.argmax(sizes), [within(group) for group in groups]
    outer = [
        to_nearest(group, np.vstack(groups[:n] + groups[n + 1 :])) if len(groups) > 1 else np.zeros(1)
        for n, group in enumerate(groups)
    ]
    every, nearest, farthest = np.hstack(inner).sum(axis=1)
    pooled, each = spread(np.concatenate(values)), [spread(part) for part in values]
    return {
        "pixels": sum(sizes),
        "share": divide(sum(sizes), area),
        "largest_pixels": sizes[largest],
        "largest_share": sizes[largest] / sum(sizes),
        "largest_median": each[largest]["median"],
        "largest_gap": outer[largest].min(),
        **pooled,
        **{f"cluster_{name}": np.mean([one[name] for one in each]) for name in pooled},
        "gap": np.mean([part.min() for part in outer]),
        "separation": np.mean([part.mean() for part in outer]),
        "diameter": np.mean([part[2].max() for part in inner]),
        "c_index": divide(every - nearest, farthest - nearest),
    }


def spread(values):
    sd = values.std(ddof=1) if len(values) > 1 else 0
    return {"median": np.median(values), "cv": divide(sd, values.mean()), "se": sd / len(values) ** 0.5}


def against(groups, points, area):
    clustered, infiltrated = (
        {*(part @ [1 << 20, 1]).tolist()} for part in (np.vstack([points[:0], *groups]), points)
    )
    away = [to_nearest(group, points) for group in groups] if groups and len(points) else [np.full(1, np.nan)]
    gaps, means = [part.min() for part in away], [part.mean() for part in away]
    return {
        "union": len(clustered | infiltrated) / area,
        "intersection": len(clustered & infiltrated) / area,
        "lymphocytes_only": len(infiltrated - clustered) / area,
        "clusters_only": len(clustered - infiltrated) / area,
        "least_gap": min(gaps),
        "mean_gap": np.mean(gaps),
        "least_distance": min(means),
        "mean_distance": np.mean(means),
    }


def divide(part, whole):
    return part / whole if whole else np.nan


def in_patches(field, side):
    """The mean of the known values in each square of this side."""
    rows, columns = np.indices(field.shape) // side
    known, patch = np.isfinite(field), rows * field.shape[1] + columns
    means = np.bincount(patch[known], field[known], field.size) / np.bincount(
        patch[known], minlength=field.size
    ).clip(1)
    return np.where(known, means[patch], np.nan)


def random_maps(shape, seed):
    """Simulated: smooth fields in an outline with holes, with some patches unscored."""
    generator = np.random.default_rng(seed)

    def field(sigma):
        smooth = ndimage.gaussian_filter(generator.normal(size=shape), sigma)
        return smooth / smooth.std()

    inside, shared = np.where(field(6) > -0.8, 1, np.nan), field(4)
    scales = [
        in_patches(inside / (1 + np.exp(-shared - field(2))), side)
        + np.where(in_patches(generator.random(shape), side) < 0.5 - 0.4 / side, np.nan, 0)
        for side in (8, 4, 2, 1)
    ]
    return np.array(scales), inside / (1 + np.exp(2 - field(3) - field(0.5)))


def real_maps(path, step=1):
    """Xu's overlay of lymphocytes (red), mutational burden (green) and tumour (blue).

    The four scales are the one map of burden, averaged in patches of the paper's sizes.
    Every `step`th pixel is kept.
    """
    red, green, blue = np.moveaxis(np.asarray(Image.open(path).convert("RGB"))[::step, ::step] / 255, 2, 0)
    inside = np.where(blue > 0.4, 1, np.nan)
    return np.array(
        [in_patches((green + 0.2).clip(max=1) * inside, side) for side in (24, 12, 6, 3)]
    ), red * inside


def disagreement(ours, theirs):
    """The largest difference, as a share of the value where that is over 1. A lone NaN is infinitely far."""
    assert ours.keys() == theirs.keys()
    one, other = np.array([(ours[name], theirs[name]) for name in ours], float).T
    gaps = np.where(np.isnan(one) & np.isnan(other), 0, np.abs(one - other) / np.maximum(np.abs(other), 1))
    return np.nan_to_num(gaps, nan=np.inf).max()
