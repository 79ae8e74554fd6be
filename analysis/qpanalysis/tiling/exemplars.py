"""A few tiles that stand for the rest, by affinity propagation (Frey and Dueck 2007)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from qpanalysis.arrays import Flags, Floats, Integers, compiled
from qpanalysis.errors import AnalysisError

_DAMPING, _MOST_ROUNDS, _STEADY_ROUNDS = 0.9, 1000, 100
MOST_AT_ONCE = 5000  # the three tables of pairs then take 0.6 GB


@dataclass(frozen=True)
class Exemplars:
    rows: Integers
    cluster: Integers  # for each tile, a place in `rows`
    converged: bool  # if not, every tile is its own exemplar

    @property
    def sizes(self) -> Integers:
        return np.bincount(self.cluster)


def find_exemplars(
    textures: Floats,
    centres_px: Floats,
    *,
    distance: Literal["squared", "plain"] = "squared",
    standardise: bool = False,
    seed: int = 0,
) -> Exemplars:
    """More than `MOST_AT_ONCE` tiles are clustered in equal runs, in the order given.

    Tiles alike in both texture and position count once. Of only two tiles, both are kept.
    """
    points = np.hstack([textures, centres_px]).astype(float)
    if not (len(points) and np.isfinite(points).all()):
        raise AnalysisError("exemplars need at least one tile, and textures with no missing value")
    if standardise:
        points = (points - points.mean(axis=0)) / np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1)
    _, first, twin = np.unique(points, axis=0, return_index=True, return_inverse=True)
    leaders = np.arange(len(points))
    for part in np.array_split(np.sort(first), -(-len(first) // MOST_AT_ONCE)):
        metric = "sqeuclidean" if distance == "squared" else "euclidean"
        if (found := _leaders(-cdist(points[part], points[part], metric), seed)) is None:
            return Exemplars(np.arange(len(points)), np.arange(len(points)), False)
        leaders[part] = part[found]
    return Exemplars(*np.unique(leaders[first[twin.ravel()]], return_inverse=True), True)


def _leaders(similarity: Floats, seed: int) -> Integers | None:
    """Each tile's exemplar."""
    count = len(similarity)
    if count < 3:
        return np.arange(count)
    np.fill_diagonal(similarity, np.median(similarity[np.triu(np.ones((count, count), bool), 1)]))
    generator = np.random.default_rng(seed)
    for row in similarity:  # ties would oscillate
        row += (np.finfo(float).eps * row + 1e-300) * generator.standard_normal(count)
    if not len(chosen := np.flatnonzero(_propagate(similarity))):
        return None

    def nearest() -> Integers:
        cluster = similarity[:, chosen].argmax(axis=1)
        cluster[chosen] = np.arange(len(chosen))
        return np.asarray(cluster)

    clusters = nearest()
    for number in range(len(chosen)):
        members = np.flatnonzero(clusters == number)
        chosen[number] = members[similarity[np.ix_(members, members)].sum(axis=0).argmax()]
    return chosen[nearest()]


@compiled
def _propagate(similarity: Floats) -> Flags:
    """Which tiles are exemplars; none, if that does not settle."""
    count = len(similarity)
    responsibility, availability = np.zeros((count, count)), np.zeros((count, count))
    chosen, steady, support = np.zeros(count, np.bool_), 0, np.zeros(count)
    for _ in range(_MOST_ROUNDS):
        support[:] = 0
        for i in range(count):
            own, sent, received = similarity[i], responsibility[i], availability[i]
            best, second, favourite = -np.inf, -np.inf, 0
            for k in range(count):
                value = received[k] + own[k]
                if value > second:
                    favourite = k if value > best else favourite
                    second = min(value, best)
                    best = max(value, best)
            sent[favourite] += (1 - _DAMPING) * (best - second) / _DAMPING
            for k in range(count):
                sent[k] = _DAMPING * sent[k] + (1 - _DAMPING) * (own[k] - best)
                support[k] += max(sent[k], 0)
            support[i] += min(sent[i], 0)
        steady += 1
        for i in range(count):
            sent, received = responsibility[i], availability[i]
            itself = _DAMPING * received[i] + (1 - _DAMPING) * (support[i] - sent[i])
            for k in range(count):
                received[k] = _DAMPING * received[k] + (1 - _DAMPING) * min(support[k] - max(sent[k], 0), 0)
            received[i] = itself
            if chosen[i] != (itself + sent[i] > 0):
                chosen[i], steady = not chosen[i], 1
        if steady >= _STEADY_ROUNDS and chosen.any():
            return chosen
    return np.zeros(count, np.bool_)
