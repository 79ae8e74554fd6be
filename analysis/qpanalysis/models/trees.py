"""Gini trees, grown by the thousand for forests and for boosting. Features are sorted once for them all."""

import numpy as np

from qpanalysis.arrays import Flags, Floats, Integers, compiled
from qpanalysis.models.deciders import Trees

_LEAST_GAIN = 1e-14


def forest_importances(values: Floats, positive: Flags, trees: int, seed: int) -> Floats:
    """Mean Gini importance over fully grown trees on bootstrap samples, with every feature eligible."""
    columns, order = _sorted(values)
    generator, total = np.random.default_rng(seed), np.zeros(len(columns))
    for _ in range(trees):
        weights = np.bincount(generator.integers(len(values), size=len(values)), minlength=len(values))
        gains = _grow(columns, order, positive, weights.astype(float), len(values), len(columns), generator)[
            -1
        ]
        total += gains / max(gains.sum(), _LEAST_GAIN)
    return total / trees


def boost(
    values: Floats,
    positive: Flags,
    *,
    trees: int,
    splits: int,
    rate: float,
    cost: float,
    tried: int,
    seed: int,
) -> tuple[Trees, Floats]:
    """AdaBoost.M1 with shrinkage, and each feature's importance. The decision is the weighted votes.

    The negative class starts with `cost` times the weight of the positive class.
    """
    columns, order = _sorted(values)
    weights = np.where(positive, 1 / positive.sum(), cost / (~positive).sum())
    limits = splits, min(tried, len(columns))
    *nodes, importance = _boost(
        columns, order, positive, weights, trees, *limits, rate, np.random.default_rng(seed)
    )
    feature, threshold, children, vote = nodes
    roots = np.arange(trees) * feature.shape[1]
    joined = (children + roots[:, None, None]).reshape(-1, 2)
    return Trees(roots, feature.ravel(), threshold.ravel(), joined, vote.ravel()), importance


def _sorted(values: Floats) -> tuple[Floats, Integers]:
    columns = np.ascontiguousarray(values.T, np.float32)
    return columns, np.argsort(columns, axis=1, kind="stable").astype(np.uint32)


@compiled
def _boost(
    columns: Floats,
    order: Integers,
    positive: Flags,
    weights: Floats,
    trees: int,
    splits: int,
    tried: int,
    rate: float,
    generator: np.random.Generator,
) -> tuple[Integers, Floats, Integers, Floats, Floats]:
    nodes, importance = 2 * splits + 1, np.zeros(len(columns))
    features, children = np.zeros((trees, nodes), np.int64), np.zeros((trees, nodes, 2), np.int64)
    thresholds, votes = np.zeros((trees, nodes)), np.zeros((trees, nodes))
    for tree in range(trees):
        weights = weights / weights.sum()
        feature, threshold, child, says, leaf, gains = _grow(
            columns, order, positive, weights, splits, tried, generator
        )
        wrong = says[leaf] != positive
        error = min(max((weights * wrong).sum(), 1e-3 / len(weights)), 0.5)
        alpha = rate * np.log((1 - error) / error) / 2
        weights = np.maximum(weights * np.exp(alpha * (2 * wrong - 1)), 1e-30)
        for node in range(nodes):
            features[tree, node], thresholds[tree, node] = feature[node], threshold[node]
            children[tree, node, 0], children[tree, node, 1] = child[node, 0], child[node, 1]
            votes[tree, node] = alpha if says[node] else -alpha
        importance += alpha * gains
    return features, thresholds, children, votes, importance


@compiled
def _grow(
    columns: Floats,
    order: Integers,
    positive: Flags,
    weights: Floats,
    splits: int,
    tried: int,
    generator: np.random.Generator,
) -> tuple[Integers, Floats, Integers, Flags, Integers, Floats]:
    """Make the best split until there are enough. Rows with no weight take no part.

    Returns each node's feature, threshold, children and class; each row's leaf; and each feature's gain.
    """
    nodes, gains = 2 * splits + 1, np.zeros(len(columns))
    feature, threshold, says = np.zeros(nodes, np.int64), np.zeros(nodes), np.zeros(nodes, np.bool_)
    children, leaf = np.zeros((nodes, 2), np.int64), np.zeros(len(weights), np.int64)
    for node in range(nodes):
        children[node, 0] = children[node, 1] = node
    # A node's rows are one stretch of every feature's sorted list.
    rows, spare, used = (
        np.empty((len(order), len(weights) + 1), np.uint32),
        np.empty(len(weights) + 1, np.uint32),
        0,
    )
    for f in range(len(order)):
        used = 0
        for row in order[f]:
            rows[f, used] = row
            used += weights[row] > 0
    start, end, cut, gain = (
        np.zeros(nodes, np.int64),
        np.full(nodes, used),
        np.zeros(nodes, np.int64),
        np.zeros(nodes),
    )
    signed, candidates, judged, count = weights * (2 * positive - 1), np.arange(len(columns)), 0, 1
    while True:
        for node in range(judged, count):
            total = balance = 0.0
            for row in rows[0, start[node] : end[node]]:
                total, balance = total + weights[row], balance + signed[row]
            says[node] = balance > 0
            for n in range(tried if count < nodes and abs(balance) < total * (1 - 1e-12) else 0):
                other = n + int(generator.random() * (len(columns) - n))  # which also breaks ties fairly
                candidates[n], candidates[other] = candidates[other], candidates[n]
                f = candidates[n]
                found, place = _best_cut(
                    columns[f], rows[f, start[node] : end[node]], weights, signed, total, balance, gain[node]
                )
                if place:
                    gain[node], feature[node], cut[node] = found, f, start[node] + place
        judged, node = count, gain.argmax()
        if count == nodes or gain[node] < _LEAST_GAIN:
            return feature, threshold, children, says, leaf, gains
        chosen, middle = feature[node], cut[node]
        below, above = columns[chosen, rows[chosen, middle - 1]], columns[chosen, rows[chosen, middle]]
        threshold[node], children[node, 0], children[node, 1] = (
            (np.float64(below) + above) / 2,
            count,
            count + 1,
        )
        gains[chosen], gain[node] = gains[chosen] + gain[node], 0
        for n in range(start[node], end[node]):
            leaf[rows[chosen, n]] = count + (n >= middle)
        start[count], end[count], start[count + 1], end[count + 1] = start[node], middle, middle, end[node]
        for f in range(len(rows) if count + 2 < nodes else 1):
            own, left, right = rows[f], start[node], 0
            for n in range(start[node], end[node]):
                row = own[n]
                own[left] = spare[right] = row
                left, right = left + (leaf[row] == count), right + (leaf[row] != count)
            for n in range(right):
                own[left + n] = spare[n]
        count += 2


@compiled
def _best_cut(
    column: Floats,
    rows: Integers,
    weights: Floats,
    signed: Floats,
    total: float,
    balance: float,
    to_beat: float,
) -> tuple[float, int]:
    """The fall in weighted Gini impurity, and how many rows go left: 0 if no cut is better than `to_beat`."""
    whole = balance**2 / total
    best, place, left, own = 2 * to_beat + whole + _LEAST_GAIN * total, 0, 0.0, 0.0
    for n in range(len(rows) - 1):
        left, own = left + weights[rows[n]], own + signed[rows[n]]
        right = total - left
        purity = own**2 * right + (balance - own) ** 2 * left
        if purity > best * left * right and right > 0 and column[rows[n]] < column[rows[n + 1]]:
            best, place = purity / (left * right), n + 1
    return (best - whole) / 2, place
