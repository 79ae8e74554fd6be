"""A fitted model, and its saved form."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from qpanalysis.arrays import Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.deciders import DECIDERS, Decider, from_plain, plain
from qpanalysis.models.plan import Candidate
from qpanalysis.models.reduction import Reduction

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Model:
    """Its methods take rows of all the features of the training cohort, in the same order."""

    candidate: Candidate
    reduction: Reduction
    decider: Decider
    slope: float
    offset: float
    ranges: Floats  # the least and greatest training value of each feature used

    @property
    def columns(self) -> Integers:
        """The features that the model uses, in order of choice."""
        return self.reduction.columns

    def decide(self, values: Floats) -> Floats:
        """Decision values: higher means more like the positive class. A gap takes the training mean."""
        return self.decider(self.reduction(values))

    def calibrate(self, decisions: Floats) -> Floats:
        return np.asarray(special.expit(self.slope * decisions + self.offset))

    def probability(self, values: Floats) -> Floats:
        """The chance of the positive class; NaN for a row that has none of the features used."""
        measured = np.isfinite(values[:, self.columns]).any(axis=1)
        return np.where(measured, self.calibrate(self.decide(values)), np.nan)

    def outside_training(self, features: pd.DataFrame) -> pd.DataFrame:
        """Each `value` missing or outside the training range, with `row`, `feature`, `low`, `high`."""
        used = features.iloc[:, self.columns]
        values, (low, high) = used.to_numpy(float, na_value=np.nan), self.ranges
        row, column = np.nonzero(~((low <= values) & (values <= high)))
        where = {"row": list(used.index[row]), "feature": used.columns[column]}
        return pd.DataFrame(where | {"value": values[row, column], "low": low[column], "high": high[column]})

    def to_data(self) -> dict[str, Any]:
        """Plain numbers, text and lists, for JSON."""
        return {
            "version": FORMAT_VERSION,
            "candidate": asdict(self.candidate),
            "reduction": plain(self.reduction),
            "kind": next(name for name, kind in DECIDERS.items() if isinstance(self.decider, kind)),
            "decider": plain(self.decider),
            "slope": self.slope,
            "offset": self.offset,
            "ranges": self.ranges.tolist(),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Model":
        if isinstance(data, dict) and data.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise AnalysisError(
                f"the model is in format {data['version']}, not {FORMAT_VERSION}; use a later release"
            )
        try:
            model = cls(
                Candidate(**data["candidate"]),
                Reduction(**from_plain(data["reduction"])),
                DECIDERS[data["kind"]](**from_plain(data["decider"])),
                float(data["slope"]),
                float(data["offset"]),
                np.array(data["ranges"], float).reshape(2, len(data["reduction"]["columns"])),
            )
            model.probability(np.broadcast_to(0.0, (1, model.columns.max() + 1)))  # do the parts fit?
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise AnalysisError(f"the model is damaged ({error!r}); restore it, or fit it again") from error
        return model
