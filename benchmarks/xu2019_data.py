"""Xu 2019's results, from the textures, slide vectors and scores that its authors released.

python benchmarks/xu2019_data.py [detector] [classifier] [survival]

It needs the public data sets, in the folder that QPBRIDGE_TEST_DATA names. It takes about 3 minutes.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from qpanalysis import models, statistics, tiling

DATA = Path(os.environ.get("QPBRIDGE_TEST_DATA", ""), "xu2019")


def detector():
    """Five folds by patient."""
    tiles = np.load(DATA / "tumour_tile_lbp.npz")
    values, tumour = tiles["lbp"].astype(float), tiles["tumour"] == 1
    patients = pd.Series(tiles["slide"]).str[:12]
    folds, decisions = patients.map(tiling.patient_folds(patients)).to_numpy(), np.empty(len(values))
    for held in (folds == fold for fold in np.unique(folds)):
        decisions[held] = tiling.fit_tile_classifier(values[~held], tumour[~held]).decide(values[held])
    scores = ", ".join(f"{name} {value:.3f}" for name, value in tiling.tile_scores(decisions, tumour).items())
    print(f"detector, {len(values)} tiles of {patients.nunique()} patients: {scores}")


def classifier():
    """Ten folds, five times over. A patient's site is the second part of the barcode."""
    slides = np.load(DATA / "slide_features_xception.npz")
    kept = slides["tmb_class"] != "Mid"
    patients, high = pd.Series(slides["patient"][kept]), pd.Series(slides["tmb_class"][kept] == "High")
    cohort = models.Cohort.of(pd.DataFrame(slides["features"][kept]), high, patients, sites=patients.str[5:7])
    fixed = models.Plan(100, folds=10, repeats=5, selector="pca", cut_at_zero=True)
    nested = replace(fixed, feature_count=[20, 40, 60, 80, 100, 120])
    for name, plan in {
        "100 components": fixed,
        "nested choice": nested,
        "100 components, sites held out": replace(fixed, scheme="sites"),
        "nested choice, sites held out": replace(nested, scheme="sites"),
    }.items():
        found = models.summarise(models.cross_validate(cohort, plan)[0])
        low, high = found["auc_ci"]
        print(f"{name}: AUC {found['auc']:.3f} ({low:.3f} to {high:.3f}), accuracy {found['accuracy']:.3f}")


def survival():
    table = pd.read_csv(DATA / "loo_scores.csv").merge(pd.read_csv(DATA / "tmb_labels.csv"), on="patient")
    days, dead = pd.to_numeric(table["days"], errors="coerce"), statistics.decode_events(table["dead"])
    table["xception_earlier_call"] = np.where(table["xception_earlier_call"] == "High", 1, -1)
    for name in "xception_earlier_call", "xception", "lbp":
        found = statistics.analyse_survival(days, dead, group=table[name], cut=0)
        print(f"{name}: log-rank p {found.summary['logrank_p']:.4f}")


if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit("Skipped: the public data sets were not found; set QPBRIDGE_TEST_DATA.")
    with threadpool_limits(1):
        for part in survival, detector, classifier:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part()
