"""Gini trees, grown by the thousand for forests and for boosting. Features are sorted once for them all."""

from typing import NamedTuple

import numpy as np

from qpanalysis.arrays import Flags, Floats, Integers, compiled
from qpanalysis.errors import AnalysisError
from qpanalysis.models.deciders import Trees

_ROUNDING = 1e-12  # of a node's weight: gains closer than this are equal
_MOST_NODES, _MOST_NUMBERS = 4096, 4_000_000  # that boosting remembers


class _Table(NamedTuple):
    columns: Floats  # features × rows
    order: Integers  # each feature's rows, from its least value
    sign: Floats  # 1 for a positive row, −1 for a negative one


class _Memory(NamedTuple):
    """What boosting knows of nodes that it has met before, in slots found by a hash of their rows."""

    row_keys: Integers
    keys: Integers
    weights: Floats  # slots × rows, when last met
    floors: Floats  # slots × features: no cut leaves less impurity
    winners: Integers


def forest_importances(values: Floats, positive: Flags, trees: int, seed: int) -> Floats:
    """Mean Gini importance over fully grown trees on bootstrap samples, with every feature eligible."""
    table, generator = _table(values, positive, trees), np.random.default_rng(seed)
    total = np.zeros(values.shape[1])
    for _ in range(trees):
        weights = np.bincount(generator.integers(len(values), size=len(values)), minlength=len(values))
        gains = _gains_of_full_tree(table, weights.astype(float), generator)
        total += gains / (gains.sum() or 1)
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

    The negative class starts with `cost` times the weight of the positive class. Each node tries `tried`
    features. Importance is the fall in Gini impurity, summed over the trees with their votes' weights.
    """
    table, generator, (rows, width) = (
        _table(values, positive, trees),
        np.random.default_rng(seed),
        values.shape,
    )
    if not (min(splits, tried) >= 1 and min(rate, cost) > 0):
        raise AnalysisError(
            "boosting needs `splits` and `tried` of at least 1, and `rate` and `cost` above 0"
        )
    weights = np.where(positive, 1 / positive.sum(), cost / (~positive).sum())
    slots, size = min(_MOST_NODES, _MOST_NUMBERS // (rows + width) + 1), 2 * min(splits, rows) + 1
    keys, winners = np.zeros((2, slots), np.int64)
    row_keys = np.asarray(generator.integers(1, 2**63, rows))
    memory = _Memory(row_keys, keys, np.zeros((slots, rows)), np.zeros((slots, width)), winners)
    # Until it is split, each node is a leaf, and so its own child.
    nodes = np.arange(trees * size)
    grown = np.zeros_like(nodes), np.zeros(len(nodes)), np.column_stack([nodes, nodes]), np.zeros(len(nodes))
    importance = _boost(table, memory, weights, grown, size, min(tried, width), float(rate), generator)
    return Trees(nodes[::size].copy(), *grown), importance


def _table(values: Floats, positive: Flags, trees: int) -> _Table:
    columns = np.ascontiguousarray(values.T, np.float32)
    if trees < 1 or len(positive) != len(values) or len(np.unique(positive)) < 2:
        raise AnalysisError("trees need an outcome for each row, both classes, and `trees` of at least 1")
    if not (columns.size and np.isfinite(columns).all()):
        raise AnalysisError("trees need at least one feature, with no missing or infinite values")
    order = np.argsort(columns, axis=1, kind="stable").astype(np.uint32)
    return _Table(columns, order, np.where(positive, 1.0, -1.0))


@compiled
def _gains_of_full_tree(table: _Table, weights: Floats, generator: np.random.Generator) -> Floats:
    """Rows with no weight take no part. A node's rows are one stretch of every feature's sorted list."""
    columns, order, sign = table
    width, signed, used = len(columns), weights * sign, 0
    rows, spare = np.empty((width, len(sign) + 1), np.uint32), np.empty(len(sign) + 1, np.uint32)
    for f in range(width):
        used = 0
        for row in order[f]:
            rows[f, used] = row
            used += weights[row] > 0
    gains, goes_left, waiting = np.zeros(width), np.zeros(len(sign), np.uint32), [(0, used)]
    while waiting:
        start, end = waiting.pop()
        total, balance = _sums(rows[0, start:end], weights, signed)
        best, chosen, middle, ties = -1.0, 0, 0, 0
        for f in range(width if abs(balance) < total else 0):
            gain, place = _best_cut(columns[f], rows[f, start:end], weights, signed, total, balance, best)
            if place:
                ties = 1 if gain > best + _ROUNDING * total else ties + 1
                if generator.random() * ties < 1:  # each of the best has the same chance
                    best, chosen, middle = gain, f, start + place
        if not middle:
            continue
        gains[chosen] += max(best, 0.0)
        for n in range(start, end):
            goes_left[rows[chosen, n]] = n < middle
        for f in range(width):
            own, left, right = rows[f, start:], np.uint32(0), np.uint32(0)
            for row in rows[f, start:end]:
                own[left] = spare[right] = row
                left, right = np.uint32(left + goes_left[row]), np.uint32(right + 1 - goes_left[row])
            for n in range(right):
                own[left + n] = spare[n]
        waiting.append((start, middle))
        waiting.append((middle, end))
    return gains


@compiled
def _boost(
    table: _Table,
    memory: _Memory,
    weights: Floats,
    grown: tuple[Integers, Floats, Integers, Floats],
    size: int,
    tried: int,
    rate: float,
    generator: np.random.Generator,
) -> Floats:
    """Fills `grown`, with `size` nodes a tree. A tree makes its best split until it has enough."""
    (feature, threshold, children, vote), (columns, _, sign) = grown, table
    importance, candidates = np.zeros(len(columns)), np.arange(len(columns))
    leaf, gain = np.zeros(len(sign), np.int64), np.zeros(len(vote))
    for root in range(0, len(vote), size):
        weights = weights / weights.sum()
        signed, judged, count = weights * sign, root, root + 1
        leaf.fill(root)
        while True:
            for node in range(judged, count):
                member = leaf == node
                vote[node] = 1 if (signed * member).sum() > 0 else -1
                if count < root + size:
                    gain[node], feature[node], threshold[node] = _best_split(
                        table, memory, member, weights, signed, candidates, tried, generator
                    )
            judged, best, split = count, 0.0, -1
            for node in range(root, count):
                if children[node, 0] == node and gain[node] > best:
                    best, split = gain[node], node
            if count == root + size or split < 0:
                break
            children[split, 0], children[split, 1] = count, count + 1
            for row in range(len(leaf)):
                if leaf[row] == split:
                    leaf[row] = count + (columns[feature[split], row] > threshold[split])
            count += 2
        error = 0.0
        for row in range(len(leaf)):
            error += weights[row] * (vote[leaf[row]] != sign[row])
        error = min(max(error, 1e-3 / len(sign)), 0.5)  # so that a perfect tree's vote is finite
        alpha = rate * np.log((1 - error) / error) / 2
        for row in range(len(leaf)):
            weights[row] = max(weights[row] * np.exp(-alpha * vote[leaf[row]] * sign[row]), 1e-30)
        for node in range(root, count):
            vote[node] *= alpha
            importance[feature[node]] += alpha * gain[node] * (children[node, 0] != node)
    return importance


@compiled
def _best_split(
    table: _Table,
    memory: _Memory,
    member: Flags,
    weights: Floats,
    signed: Floats,
    candidates: Integers,
    tried: int,
    generator: np.random.Generator,
) -> tuple[float, int, float]:
    """A node's gain, feature and threshold. Features that cannot win are not looked at.

    Slow boosting meets the same nodes again and again. If no row's weight has fallen below r times what it
    was, neither has any cut's impurity, so each feature's last result gives a floor for it now.
    """
    (columns, order, _), width = table, len(candidates)
    rows, count, key = np.empty(len(member) + 1, np.uint32), 0, 0
    for row in range(len(member)):
        rows[count], count, key = row, count + member[row], key ^ memory.row_keys[row] * member[row]
    total, balance = _sums(rows[:count], weights, signed)
    impurity, slack, slot = (total - balance**2 / total) / 2, _ROUNDING * total, key % len(memory.keys)
    if impurity <= slack:
        return 0.0, 0, 0.0
    floors, before, ratio = memory.floors[slot], memory.weights[slot], np.inf
    for row in rows[:count]:
        ratio, before[row] = min(ratio, weights[row] / before[row]), weights[row]
    floors *= ratio if memory.keys[slot] == key else 0.0
    best, chosen, threshold, ties, first = -1.0, 0, 0.0, 0, memory.winners[slot]
    for n in range(tried):
        f = first + n - width * (first + n >= width)  # the last winner sets a high bar at once
        if tried < width:
            other = n + int(generator.random() * (width - n))
            candidates[n], candidates[other] = candidates[other], candidates[n]
            f = candidates[n]
        if impurity - floors[f] < best - 2 * slack:
            continue
        count = 0
        for row in order[f]:
            rows[count], count = row, count + member[row]
        gain, place = _best_cut(columns[f], rows[:count], weights, signed, total, balance, -1.0)
        floors[f] = impurity - max(gain, 0.0) - slack
        if place and gain >= best - slack:
            ties = 1 if gain > best + slack else ties + 1
            if generator.random() * ties < 1:
                below, above = columns[f, rows[place - 1]], columns[f, rows[place]]
                best, chosen, threshold = gain, f, (np.float64(below) + above) / 2
    memory.keys[slot], memory.winners[slot] = key, chosen
    return best, chosen, threshold


@compiled
def _sums(rows: Integers, weights: Floats, signed: Floats) -> tuple[float, float]:
    """The rows' weight, and that of the positive less that of the negative."""
    total = balance = 0.0
    for row in rows:
        total, balance = total + weights[row], balance + signed[row]
    return total, balance


@compiled
def _best_cut(
    column: Floats,
    rows: Integers,
    weights: Floats,
    signed: Floats,
    total: float,
    balance: float,
    to_match: float,
) -> tuple[float, int]:
    """The fall in weighted Gini impurity, and how many rows go left: 0 if no cut gains `to_match`."""
    whole = balance**2 / total
    best, place, left, own = 2 * (to_match - _ROUNDING * total) + whole, 0, 0.0, 0.0
    for n in range(len(rows) - 1):
        left, own = left + weights[rows[n]], own + signed[rows[n]]
        right = total - left
        purity = own**2 * right + (balance - own) ** 2 * left
        if purity > best * left * right and right > 0 and column[rows[n]] < column[rows[n + 1]]:
            best, place = purity / (left * right), n + 1
    return (best - whole) / 2, place
