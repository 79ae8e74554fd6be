"""A fitted model's scores, on patients that it has never seen."""

from typing import Any

import pandas as pd

from qpanalysis import models
from qpanalysis.models.combination import with_logits
from qpanalysis.statistics.estimates import defined
from qpbridge.modelling.dataset import Dataset
from qpbridge.modelling.rivals import MAIN
from qpbridge.modelling.saved import SavedModel


def score_saved(saved: SavedModel, data: Dataset) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """The metrics, and each model's scores. A row with none of the model's features takes no part."""
    measured = saved.predict(data)["probability"].notna()
    data = data.take(measured)
    data.cohort(data.rows[[]], saved.outcome)  # enough patients?
    own = models.validate_external(saved.model, data.cohort(saved.inputs(data), saved.outcome))
    others = {name: with_logits(own, logits) for name, logits in saved.combined_logits(data).items()}
    metrics = data.head_counts() | {"unmeasured_rows": int((~measured).sum())} | models.summarise(own)
    for name, scores in others.items():
        p = models.pooled_delong(scores, others[models.CLINICAL])
        metrics[f"{name}_model"] = models.summarise(scores) | {"delong_p": defined(p)}
    return metrics, {MAIN: own} | others
