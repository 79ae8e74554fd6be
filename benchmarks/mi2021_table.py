"""Mi et al. 2021's models of their IHC features: split by core as in the paper, and by patient.

python benchmarks/mi2021_table.py [category5_model_table.csv]

Without a path, the table is looked for in the folder that QPBRIDGE_TEST_DATA names.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from qpanalysis import models
from qpanalysis.models import Cohort, Plan
from qpanalysis.models.scores import by_unit
from qpanalysis.models.splits import shuffled

# 100 splits that each hold out a fifth of the cores; ten features by mRMRe's rule; no class weights.
PAPER = Plan(split="row", repeats=20, selector="mrmre", balanced=False)
CLASSIFIERS = ("svm_rbf", "svm_polynomial", "nu_svm_rbf", "nu_svm_polynomial", "forest")
SHUFFLES = 20


def rate(runs):
    """Accuracy and AUC, as means over (cohort, plan) pairs."""
    results = []
    for cohort, plan in runs:
        scores = models.held_out_decisions(cohort, plan)
        units = by_unit(scores)
        results.append([((units["decision"] > 0) == units["positive"]).mean(), models.overall_auc(scores)])
    return "{:.1%} / {:.2f}".format(*np.mean(results, axis=0))


def side_by_side(cohort):
    print("| Accuracy / AUC | By core (the paper) | By core, outcomes shuffled | By patient |")
    print("|---|---|---|---|")
    for name in CLASSIFIERS:
        plan = replace(PAPER, classifier=name)
        cells = (
            rate([(cohort, plan)]),
            rate((shuffled(cohort, plan, n), replace(plan, repeats=1, seed=n)) for n in range(SHUFFLES)),
            rate([(cohort, replace(plan, split="patient"))]),
        )
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    cores, patients = (
        cohort.positive.mean(),
        pd.Series(cohort.positive).groupby(cohort.patient).first().mean(),
    )
    print(f"| Always the larger class | {cores:.1%} | | {patients:.1%} |")


def default_analysis(cohort):
    permuted = models.permuted_aucs(cohort, Plan(), range(199))
    metrics = models.summarise(models.cross_validate(cohort, Plan())[0], permuted)
    print(
        "\nThe default analysis, by patient: AUC {auc:.2f} ({auc_ci[0]:.2f} to {auc_ci[1]:.2f}), accuracy "
        "{accuracy:.1%} against {majority_accuracy:.1%}, permutation p {permutation_p:.2f}".format(**metrics)
    )


def main():
    usual = Path(os.environ.get("QPBRIDGE_TEST_DATA", ""), "mi2021", "category5_model_table.csv")
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else usual
    if not path.is_file():
        sys.exit(f"Skipped: {path} was not found; give the table's path, or set QPBRIDGE_TEST_DATA")
    table = pd.read_csv(path).query("in_paper == 1")
    features = table.drop(columns=["TMA", "TMA.core", "Case", "nonresponder", "in_paper"])
    print(f"{len(table)} cores, {table['Case'].nunique()} patients, {features.shape[1]} features\n")
    cohort = Cohort.of(features, table["nonresponder"], table["Case"], batches=table[["TMA"]])
    side_by_side(replace(cohort, batch=None))
    default_analysis(cohort)


if __name__ == "__main__":
    main()
