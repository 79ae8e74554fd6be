"""Whether validation is honest on simulated cohorts, and how fast it is, in CPU time on one thread.

python benchmarks/models.py [null] [planted] [intervals] [mrmr] [speed]

All of it takes about 6 minutes. `mrmr` needs mrmr-selection.
"""

import itertools
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from qpanalysis import models
from qpanalysis.models import Plan, simulate_cohort
from qpanalysis.models.splits import outer_folds

COHORTS = 200
PERMUTATIONS = 19  # the fewest that can give p = 0.05
PLANTED = 5


def rejects(cohort, estimate):
    """Whether p ≤ 0.05. Shuffling stops as soon as the answer is certain."""
    shuffles = (models.permuted_aucs(cohort, Plan(), [number])[0] for number in range(PERMUTATIONS))
    as_good, allowed = (auc for auc in shuffles if auc >= estimate - 1e-12), (PERMUTATIONS + 1) // 20 - 1
    return len(list(itertools.islice(as_good, allowed + 1))) <= allowed


def scored(cohort, plan, truth=0.5):
    scores = models.held_out_decisions(cohort, plan)
    low, high = models.overall_interval(scores)
    return {"auc": models.overall_auc(scores), "covered": low <= truth <= high}


def report(name, rows):
    table = pd.DataFrame(rows)
    auc = table.pop("auc")
    others = ", ".join(f"{column} {mean:.3f}" for column, mean in table.mean().items())
    print(f"{name}, {len(table)} cohorts: AUC {auc.mean():.3f} ± {auc.std():.3f}, {others}", flush=True)


def null():
    rows = []
    for cohort in map(simulate_cohort, range(COHORTS)):
        row = scored(cohort, Plan())
        by_row = scored(cohort, Plan(split="row", repeats=1))["auc"]
        rows.append(row | {"rejected": rejects(cohort, row["auc"]), "AUC split by row": by_row})
    report("No signal", rows)


def planted():
    """The truth is how the first repeat's fold models do on 500 fresh patients."""
    for effect in (1.0, 1.5):
        rows = []
        for seed in range(COHORTS // 4):
            cohort = simulate_cohort(seed, planted=PLANTED, effect=effect)
            fresh = simulate_cohort(COHORTS + seed, patients=500, rows=1365, planted=PLANTED, effect=effect)
            fitted = (
                models.fit_model(cohort.rows(f.train), Plan()) for f in outer_folds(cohort, Plan(repeats=1))
            )
            truth = np.mean(
                [models.auc(m.decide(fresh.values), fresh.positive, fresh.patient) for m in fitted]
            )
            found = np.count_nonzero(models.fit_model(cohort, Plan()).columns < PLANTED)
            rows.append(scored(cohort, Plan(), truth) | {"true AUC": truth, f"of {PLANTED} found": found})
        report(f"An effect of {effect} SD", rows)


def intervals():
    """Cohorts with no signal on which the AUC varies more than on `null`'s."""
    cases = {
        "300 correlated features": ({"features": 300, "shared": 0.9}, Plan()),
        "3 features": ({"features": 3}, Plan()),
        "26 patients, 18 features": ({"patients": 26, "rows": 71, "features": 18}, Plan()),
        "3 features, one repeat": ({"features": 3}, Plan(repeats=1)),
        "18 features, four sites": ({"features": 18}, Plan(scheme="sites")),
        "300 features, leave-one-out": ({"features": 300}, Plan(scheme="leave_one_out")),
    }
    for name, (shape, plan) in cases.items():
        cohorts = (simulate_cohort(seed, **shape) for seed in range(COHORTS))
        report(name, [scored(replace(cohort, site=cohort.patient % 4), plan) for cohort in cohorts])


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def mrmr():
    from mrmr import mrmr_classif

    cohort = simulate_cohort(0, effect=1, shared=0.5)
    table, outcome = pd.DataFrame(cohort.values), pd.Series(cohort.positive)
    theirs, slow = timed(lambda: mrmr_classif(table, outcome, 45, n_jobs=1, show_progress=False))
    runs = [timed(lambda: models.MrmrSelector(45).fit(cohort.values, cohort.positive)) for _ in range(9)]
    fast, same = np.median([seconds for _, seconds in runs]), runs[0][0].order_.tolist() == theirs
    print(f"45 of 1,187: peer {slow:.1f} s, ours {fast * 1e3:.1f} ms, {slow / fast:.0f}x; same: {same}")


def speed():
    cohort, plan = simulate_cohort(0), Plan()
    _, plain = timed(
        lambda: (models.summarise(models.cross_validate(cohort, plan)[0]), models.fit_model(cohort, plan))
    )
    _, shuffling = timed(lambda: models.permuted_aucs(cohort, plan, range(199)))
    print(f"142 × 1,187: validation and the final fit {plain:.1f} s, 199 permutations {shuffling:.0f} s more")


PARTS = {part.__name__: part for part in (null, planted, intervals, mrmr, speed)}

if __name__ == "__main__":
    with threadpool_limits(1):
        for chosen in sys.argv[1:] or PARTS:
            PARTS[chosen]()
