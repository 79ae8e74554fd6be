"""Which features the folds agree on, and how those differ between the outcomes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from qpanalysis.models.cohort import Cohort
from qpanalysis.statistics.comparisons import benjamini_hochberg


def selection_stability(choices: pd.DataFrame, feature_count: int) -> float | None:
    """Nogueira's index for `cross_validate`'s choices among this many features.

    It is 1 if every fold chose alike and about 0 if they chose at random; None if there was one fold, or
    no choice. Folds share most of their patients, so even noise scores above 0.
    """
    folds = choices.groupby(["repeat", "fold"]).ngroups
    shares = np.bincount(choices["column"], minlength=feature_count) / folds
    if folds < 2 or shares.mean() == 1:
        return None
    return float(
        1 - folds / (folds - 1) * np.mean(shares * (1 - shares)) / (shares.mean() * (1 - shares.mean()))
    )


def leading_features(
    cohort: Cohort, choices: pd.DataFrame, names: Sequence[str], count: int = 10
) -> pd.DataFrame:
    """The features that most folds chose, compared between the outcomes with one value a patient.

    Columns: `feature`, `chosen` (the share of folds), `mean_rank`, `positive_mean`, `negative_mean`, `p`
    (Welch's) and `q`. These features were picked for differing, so `p` flatters them; `q` is corrected
    across all the features of the cohort.
    """
    by_fold = choices.groupby(["repeat", "fold"])
    ranks = (by_fold.cumcount() + 1).groupby(choices["column"])
    table = pd.DataFrame({"chosen": ranks.size() / by_fold.ngroups, "mean_rank": ranks.mean()})
    table = table.sort_values(["chosen", "mean_rank"], ascending=[False, True]).head(count)
    table.insert(0, "feature", [names[column] for column in table.index])
    return table.join(_differences(cohort)).reset_index(drop=True)


def patient_means(cohort: Cohort) -> pd.DataFrame:
    """Every feature's mean, indexed by `positive` and `patient`: the points behind `leading_features`."""
    means = pd.DataFrame(cohort.values).groupby([cohort.positive, cohort.patient]).mean()
    return means.rename_axis(["positive", "patient"])


def _differences(cohort: Cohort) -> pd.DataFrame:
    """Welch's test, extended to patients with specimens in both classes, for whom it is the paired test."""
    means = patient_means(cohort)
    high, low = (means.xs(outcome, level="positive") for outcome in (True, False))
    high_pull, low_pull = ((x - x.mean()) / np.sqrt(x.count() * (x.count() - 1)) for x in (high, low))
    pulls = high_pull.sub(low_pull, fill_value=0)
    high_variance, low_variance = (high_pull**2).sum(), (low_pull**2).sum()
    freedom = (high_variance + low_variance) ** 2 / (
        high_variance**2 / (high.count() - 1) + low_variance**2 / (low.count() - 1)
    )
    t = (high.mean() - low.mean()) / np.sqrt((pulls**2).sum())
    varies = means.std() > 1e-10 * means.mean().abs()
    p = np.where(varies, 2 * scipy.stats.t.sf(t.abs(), np.minimum(freedom, pulls.count() - 1)), np.nan)
    return pd.DataFrame(
        {"positive_mean": high.mean(), "negative_mean": low.mean(), "p": p, "q": benjamini_hochberg(p)}
    )
