"""The shapes in which statistics come back. Intervals are 95%, tests are two-sided, undefined is NaN."""

from typing import Any, NamedTuple

import numpy as np
import scipy

Z_95 = 1.959963984540054


class Verdict(NamedTuple):
    test: str
    statistic: float
    p: float


class Estimate(NamedTuple):
    value: float
    ci: tuple[float, float]
    p: float

    @classmethod
    def of(cls, value: float, error: float, distribution: Any = None, null: float = 0) -> "Estimate":
        """Wald's interval and test, normal by default. With no standard error to go on, there is no p."""
        distribution = distribution or scipy.stats.norm
        reach = distribution.ppf(0.975) * error
        p = 2 * distribution.sf(abs(value - null) / error) if error > 0 else np.nan
        return cls(float(value), (float(value - reach), float(value + reach)), float(p))

    def exp(self) -> "Estimate":
        with np.errstate(over="ignore"):
            value, low, high = np.exp([self.value, *self.ci]).tolist()
        return Estimate(value, (low, high), self.p)

    def within_0_and_1(self) -> "Estimate":
        return self._replace(ci=(float(np.maximum(self.ci[0], 0)), float(np.minimum(self.ci[1], 1))))


def defined(number: float) -> float | None:
    """A number as JSON can hold it."""
    return float(number) if np.isfinite(number) else None
