"""Our forests and boosting beside scikit-learn's, in CPU time on one thread. The tables are simulated.

python benchmarks/trees.py
"""

import sys
from pathlib import Path

import numpy as np

from features import timed
from qpanalysis.models.trees import boost, forest_importances

sys.path.append(str(Path(__file__).parents[1] / "tests" / "models"))
from tree_cases import simulated_table, their_boosting, their_importances


def report(name, theirs, ours, agreement):
    print(f"{name}: scikit-learn {theirs:.2f} s, ours {ours:.3f} s, {theirs / ours:.1f}x; {agreement}")


def forest():
    values, positive = simulated_table(644, 470)
    forest_importances(values, positive, 1, 0)
    ours, our_time = timed(lambda: forest_importances(values, positive, 200, 0), 1)
    theirs, their_time = timed(lambda: their_importances(values, positive, 200, 0), 1)
    agreement = f"importances r = {np.corrcoef(ours, theirs)[0, 1]:.4f}"
    report("200 trees, 644 rows × 470 features", their_time, our_time, agreement)


def boosting(features, tried, trees):
    values, positive = simulated_table(1219, features)
    training, new = (values[:219], positive[:219]), values[219:]
    options = {"trees": trees, "splits": 3, "rate": 0.001, "cost": 1.382, "tried": tried, "seed": 0}
    (ours, _), our_time = timed(lambda: boost(*training, **options), 2)
    (theirs, _), their_time = timed(lambda: their_boosting(*training, **options), 1)
    gap = np.abs(ours(training[0]) - theirs(training[0])).max()
    alike = np.corrcoef(ours(new), theirs(new))[0, 1]
    agreement = f"decisions differ by {gap:.1g} in training, r = {alike:.4f} on new rows"
    report(
        f"AdaBoost, {trees} trees, 219 rows, {tried} of {features} features", their_time, our_time, agreement
    )


if __name__ == "__main__":
    forest()
    boosting(26, 15, 4000)
    boosting(716, 716, 1000)
