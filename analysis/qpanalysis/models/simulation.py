"""Simulated cohorts, to check that a validation finds what is there and nothing else."""

import numpy as np

from qpanalysis.arrays import Floats
from qpanalysis.models.cohort import Cohort

_FAMILIES = 5


def simulate_cohort(
    seed: int,
    *,
    patients: int = 52,
    rows: int = 142,
    features: int = 1187,
    planted: int = 5,
    effect: float = 0,
    shared: float = 0,
) -> Cohort:
    """Rows with a strong patient fingerprint: 80% of each feature's variance lies between patients.

    62% of patients are positive, and their first `planted` features are raised by `effect` SDs.
    Features fall in five families, and those of one family correlate by `shared`, as texture features do.
    """
    generator = np.random.default_rng(seed)
    patient = np.sort(np.r_[np.arange(patients), generator.integers(patients, size=rows - patients)])
    positive = (generator.permutation(patients) < round(0.62 * patients))[patient]

    def draw(columns: int) -> Floats:
        fingerprint = np.sqrt(0.8) * generator.normal(size=(patients, columns))[patient]
        return np.asarray(fingerprint + np.sqrt(0.2) * generator.normal(size=(rows, columns)))

    own, families = draw(features), draw(_FAMILIES)
    values = np.sqrt(1 - shared) * own + np.sqrt(shared) * families[:, np.arange(features) % _FAMILIES]
    values[positive, :planted] += effect
    return Cohort(values, positive, patient)
