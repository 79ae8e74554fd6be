"""What is reported of the clinical, image and combined models, beyond their comparison in the folds."""

from collections.abc import Mapping

import pandas as pd

from qpanalysis import models
from qpanalysis.models import Cohort
from qpanalysis.statistics import table_one
from qpbridge.modelling.dataset import Dataset
from qpbridge.modelling.saved import SavedModel
from qpbridge.study.model_settings import ModelSettings


def describe_combination(
    data: Dataset,
    cohort: Cohort,
    scores: pd.DataFrame,
    saved: SavedModel,
    external: Mapping[str, Dataset],
    settings: ModelSettings,
) -> dict[str, pd.DataFrame]:
    """Odds ratios, the predictors by predicted class, and the predictors by cohort."""
    held_out = scores.groupby("row")[["decision", "probability"]].mean().reindex(range(len(data.rows)))
    kept = list(saved.combination["models"][models.CLINICAL]["levels"])
    tables = {
        "odds_ratios": models.odds_ratios(cohort, data.predictors, held_out["decision"].to_numpy(), kept)
    }
    if data.unit != "patient":  # a patient's specimens are not independent
        return tables
    patients, outcome = data.rows["patient"].array, saved.outcome
    called = (held_out["probability"].groupby(patients).mean().dropna() >= 0.5).rename("predicted")
    classes = called.map({True: outcome.positive, False: outcome.negative})
    if classes.nunique() == 2:
        tables["predicted_classes"] = table_one(
            data.predictors.groupby(patients).first().loc[classes.index], classes
        )
    roles = data.design[settings.assignment] if settings.assignment else "development"
    parts = [(data, roles), *((other, name) for name, other in external.items())]
    everyone = pd.concat(
        [
            part.predictors.assign(**{" cohort": name}).groupby(part.rows["patient"]).first()
            for part, name in parts
        ]
    )
    if (cohorts := everyone.pop(" cohort").rename("cohort")).nunique() > 1:
        tables["cohort_balance"] = table_one(everyone, cohorts)
    return tables
