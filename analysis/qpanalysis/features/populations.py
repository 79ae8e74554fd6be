"""How many cells of each class there are, and how the classes mix."""

import functools
import itertools

import numpy as np
import pandas as pd
import shapely
from pydantic import Field

from qpanalysis.arrays import Floats, Integers, ratio
from qpanalysis.features.feature_set import Feature, FeatureSet, Result, Settings
from qpanalysis.features.names import ascii_names
from qpanalysis.features.sample import Sample, density_per_mm2
from qpanalysis.features.summaries import WITH_SD, summarise
from qpanalysis.spatial import (
    colocalisation,
    colocalisation_threshold,
    cross_k,
    excess_area,
    mean_neighbour_counts,
    spatial_entropy,
)

FEWEST_FOR_PAIRS = 5  # cells of each class; with fewer, one chance neighbour decides the statistic
_MOST_CLASSES = 128
_RADIUS_STEPS = 200


class PopulationSettings(Settings):
    radius_um: float = Field(20.0, gt=0, le=1000)
    """The reach of the cross-K area and of neighbour counts."""
    doc_radius_um: float = Field(100.0, gt=10, le=1000)
    """The largest of the ten evenly spaced radii of the degree of colocalisation (DoC)."""
    doc_threshold: float | None = Field(None, ge=-1, le=1)
    """The DoC from which a cell is colocalised. Unless set, it is the score that 90% of a fixed, simulated
    random pattern of 500 cells/mm² reach against a copy shifted by 10 µm: 0.47 at the default radius."""


def cross_k_areas(
    points_um: Floats, codes: Integers, class_count: int, window_um: shapely.Geometry, radius_um: float
) -> Floats:
    """Classes × classes: the area between cross-K and πr² from 0 to the radius, in µm³."""
    radii = np.linspace(0, radius_um, _RADIUS_STEPS + 1)
    enough = np.bincount(codes, minlength=class_count) >= FEWEST_FOR_PAIRS
    areas = excess_area(cross_k(points_um, codes, class_count, window_um, radii), radii)
    return np.where(np.outer(enough, enough), areas, np.nan)


@functools.cache
def default_doc_threshold(radius_um: float) -> float:
    """Calibrated on a simulated pattern, so that it depends on no cohort."""
    # RandomState's numbers, unlike Generator's, are the same in every version of NumPy.
    points = np.random.RandomState(0).uniform(0, 6000, (18_000, 2))
    return round(colocalisation_threshold(points, radius=radius_um), 2)


def _objection(sample: Sample, settings: PopulationSettings) -> str | None:
    if len(sample.class_names) > _MOST_CLASSES:
        return f"there are {len(sample.class_names)} cell classes; merge or list them, up to {_MOST_CLASSES}"
    return None


def _populations(sample: Sample, settings: PopulationSettings) -> Result:
    window, names, codes = sample.window_um, ascii_names(sample.class_names), sample.class_codes()
    features = {"density_per_mm2": density_per_mm2(sample.cell_count, window)}
    if not names:
        return Result(features)
    rows = np.flatnonzero(codes >= 0)
    unclassified = len(rows) == 0 < len(codes)
    points, codes = np.asarray(sample.points_um)[rows], codes[rows]
    counts = np.full(len(names), np.nan) if unclassified else np.bincount(codes, minlength=len(names))
    for name, count in zip(names, counts, strict=True):
        features[f"density_per_mm2.{name}"] = density_per_mm2(count, window)
        features[f"fraction.{name}"] = ratio(count, len(rows))
    features["spatial_entropy"] = spatial_entropy(points, codes)

    areas = cross_k_areas(points, codes, len(names), window, settings.radius_um)
    neighbours = mean_neighbour_counts(points, codes, len(names), settings.radius_um)
    scores = colocalisation(points, codes, len(names), radius=settings.doc_radius_um, window=window)
    threshold = settings.doc_threshold
    if threshold is None:
        threshold = default_doc_threshold(settings.doc_radius_um)
    members = [np.flatnonzero(codes == code) for code in range(len(names))]
    for i, j in itertools.permutations(range(len(names)), 2):
        pair = f"{names[i]}.{names[j]}"
        features[f"cross_k_area.{pair}"] = areas[i, j]
        features[f"neighbours.{pair}"] = neighbours[i, j]
        scored = scores[members[i], j]
        scored = scored[np.isfinite(scored) & (counts[j] >= FEWEST_FOR_PAIRS)]
        features |= summarise(f"doc.{pair}", scored, WITH_SD, least=FEWEST_FOR_PAIRS)
        share = np.mean(scored >= threshold) if len(scored) >= FEWEST_FOR_PAIRS else np.nan
        features[f"colocalised_fraction.{pair}"] = float(share)
    per_cell = pd.DataFrame(scores, rows, [f"doc.{name}" for name in names], copy=False)
    return Result(features, per_cell.reindex(range(sample.cell_count)))


POPULATIONS = FeatureSet(
    name="populations",
    summary="How many cells of each class there are, and how the classes mix. Cells with none of the "
    "cohort's classes count only in the overall density. Each cell gets `doc.<B>`, its DoC against class B.",
    needs=("points_um",),
    features=(
        Feature(
            "density_per_mm2[.<class>]",
            "1/mm²",
            0,
            "Cells over the window's area. Missing for a class if there are cells but none is classified.",
        ),
        Feature("fraction.<class>", "", 1, "Cells of the class over all classified cells."),
        Feature(
            "spatial_entropy",
            "bits",
            2,
            "−Σ (d_int / d_ext) p log₂ p over the classes present, which must be two or more. p is a class's "
            "fraction, d_int the mean of its distance matrix, and d_ext the average of its mean distances to "
            "each other class. Low where classes keep apart.",
        ),
        Feature(
            "cross_k_area.<A>.<B>",
            "µm³",
            FEWEST_FOR_PAIRS,
            "The integral of K(r) − πr² from 0 to `radius_um`, in 200 trapezoids, where K is cross-K from "
            "A to B with the isotropic edge correction. Positive means attraction.",
        ),
        Feature(
            "neighbours.<A>.<B>",
            "cells",
            1,
            "The mean number of B cells within `radius_um` of an A cell, with no edge correction.",
        ),
        Feature(
            "doc.<A>.<B>.<summary>",
            "",
            FEWEST_FOR_PAIRS,
            "`mean`, `min`, `max` and `sd` of A cells' degree of colocalisation with B: Spearman's "
            "correlation between the densities of A and of B in ten discs around the cell, each cut to the "
            "window, times exp(−distance to the nearest B / `doc_radius_um`). A cell with no B in reach has "
            "no score.",
        ),
        Feature(
            "colocalised_fraction.<A>.<B>",
            "",
            FEWEST_FOR_PAIRS,
            "The share of scored A cells whose DoC with B is at least `doc_threshold`.",
        ),
    ),
    function=_populations,
    settings=PopulationSettings,
    objection=_objection,
)
