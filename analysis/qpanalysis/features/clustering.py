"""Clusters of cells, and the order within them."""

from typing import Literal

import numpy as np
import pandas as pd
import shapely
from pydantic import Field

from qpanalysis.arrays import Floats
from qpanalysis.features.feature_set import Feature, FeatureSet, Result, Settings
from qpanalysis.features.morphology import describe_shapes
from qpanalysis.features.orientation import orientation_matrices, orientation_statistics
from qpanalysis.features.sample import Sample, density_per_mm2
from qpanalysis.features.summaries import WITH_COV, summarise
from qpanalysis.shapes import area_of
from qpanalysis.spatial import find_clusters

_SMALLEST_CLUSTER = 30
_ORIENTATION = {  # unit and definition
    "correlation": ("", "The correlation of i with j. Over all pairs of n cells it is −1 / (n − 1)."),
    "idm": ("", "The inverse difference moment, Σ p / (1 + d²)."),
    "dissimilarity": ("bin", "Σ d p."),
    "contrast": ("bin²", "Σ d² p."),
    "entropy": ("nats", "−Σ p ln p."),
    "energy": ("", "√Σp²."),
    "difference_entropy": ("nats", "The entropy of d."),
    "difference_variance": ("", "The sample variance of the probabilities of d = 0 to 10."),
    "information1": (
        "",
        "Haralick's first measure, −I / H: I is the mutual information, H the entropy of i.",
    ),
    "information2": ("", "Haralick's second measure, √(1 − exp(−2I))."),
    "sum_average": ("bin", "The mean of i + j."),
    "sum_entropy": ("nats", "The entropy of i + j."),
    "sum_variance": ("bin²", "The variance of i + j."),
}


class ClusteringSettings(Settings):
    max_edge_um: float = Field(20.0, gt=0, le=1000)
    """Delaunay edges this long or longer are cut."""
    min_cells: int = Field(_SMALLEST_CLUSTER, ge=3)
    """The fewest cells in a cluster, and so the minimum below."""
    classes: tuple[str, ...] = ()
    """Cluster only the cells of these classes; by default, all cells."""
    orientation_pairs: Literal["all", "edges"] = "all"
    """Compare the orientations of `all` pairs in a cluster, or only of neighbours along its `edges`."""


def _objection(sample: Sample, settings: ClusteringSettings) -> str | None:
    if unknown := [name for name in settings.classes if name not in sample.class_names]:
        return f"there is no class '{unknown[0]}'; the classes are {', '.join(sample.class_names) or 'none'}"
    return "it needs cell classes" if settings.classes and sample.classes is None else None


def _clustering(sample: Sample, settings: ClusteringSettings) -> Result:
    rows, window = np.arange(sample.cell_count), sample.window_um
    if settings.classes:
        rows = rows[np.isin(sample.class_codes(), [sample.class_names.index(c) for c in settings.classes])]
    points = np.asarray(sample.points_um)[rows]
    clusters = find_clusters(points, max_edge=settings.max_edge_um, min_size=settings.min_cells)
    outlines = [hull if window.covers(hull) else area_of(hull & window) for hull in clusters.outlines]
    clustered = clusters.labels >= 0
    densities = np.bincount(clusters.labels[clustered]) / shapely.area(outlines) * 1e6
    perimeters, areas = _measure_triangles(points[clusters.triangles])
    features = {
        "clusters_per_mm2": density_per_mm2(len(outlines), window),
        "clustered_fraction": clustered.mean() if len(rows) else np.nan,
        **summarise("density_per_mm2", densities, WITH_COV),
        "triangles": len(areas) if len(rows) else np.nan,
        **summarise("triangle_perimeter_um", perimeters, WITH_COV),
        **summarise("triangle_area_um2", areas, WITH_COV),
    }

    angles = np.full(len(rows), np.nan)
    if sample.nuclei_um is not None:
        nuclei = np.asarray(sample.nuclei_um, object)[rows[clustered]]
        angles[clustered] = describe_shapes(nuclei)["orientation_deg"]
    edges = clusters.edges if settings.orientation_pairs == "edges" else None
    matrices = orientation_matrices(angles, clusters.labels, len(outlines), edges)
    for name, values in orientation_statistics(matrices).items():
        features |= summarise(f"core_{name}", values, ("mean", "min", "max"))

    numbers = np.full(sample.cell_count, np.nan)
    numbers[rows] = clusters.labels + 1
    named = {f"Cluster {number}": outline for number, outline in enumerate(outlines, 1)}
    return Result(features, pd.DataFrame({"cluster": numbers}), named)


def _measure_triangles(corners: Floats) -> tuple[Floats, Floats]:
    a, b, c = corners.view(complex)[:, :, 0].T
    return np.abs(a - b) + np.abs(b - c) + np.abs(c - a), np.abs(((b - a).conj() * (c - a)).imag) / 2


CLUSTERING = FeatureSet(
    name="clustering",
    summary="A cluster is a group of cells connected by short Delaunay edges. Its outline is a concave hull: "
    "all that its edges enclose, with a margin of a quarter of `max_edge_um`, cut to the window. Each cell "
    "gets `cluster`, which is 1 for the largest and 0 for none, and outlines are named `Cluster 1` and so "
    "on.\n\n"
    "`core_` features are cell orientation entropy (COrE), as `mean`, `min` and `max` over clusters, and are "
    "missing without nucleus outlines. Each nucleus's long axis falls in one of 20 bins of 9°, numbered "
    "from 1, with the cluster's mean axis at the centre of bin 11. p is the share of ordered cell pairs in "
    "bins i and j, and d their distance around the circle.",
    needs=("points_um",),
    features=(
        Feature("clusters_per_mm2", "1/mm²", 0, "Clusters over the window's area."),
        Feature("clustered_fraction", "", 1, "The share of cells that are in a cluster."),
        Feature(
            "density_per_mm2.<summary>",
            "1/mm²",
            _SMALLEST_CLUSTER,
            "A cluster's cells over its outline's area: `mean`, `min`, `max` and `cov` over clusters.",
        ),
        Feature("triangles", "count", 1, "Delaunay triangles in clusters whose three edges are all short."),
        Feature(
            "triangle_perimeter_um.<summary>",
            "µm",
            _SMALLEST_CLUSTER,
            "`mean`, `min`, `max` and `cov` of their perimeters.",
        ),
        Feature("triangle_area_um2.<summary>", "µm²", _SMALLEST_CLUSTER, "The same of their areas."),
        *(
            Feature(f"core_{name}.<summary>", unit, _SMALLEST_CLUSTER, text)
            for name, (unit, text) in _ORIENTATION.items()
        ),
    ),
    function=_clustering,
    settings=ClusteringSettings,
    objection=_objection,
)
