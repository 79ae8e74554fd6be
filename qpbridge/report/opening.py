"""What the report opens with: the result, and then what to check."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qpanalysis.statistics import Survival
from qpbridge.modelling.validation import Validation
from qpbridge.modelling.verdict import survival_verdict, verdict
from qpbridge.pipeline.review_queue import CONFIDENT

# Words that mark a sentence of the verdict as a warning.
WARNINGS = (
    "The model may have learned the",
    "The folds split rows",
    "Left out, ",
    "cannot be estimated",
    "Hazards are not proportional",
    "the hazard ratios are unreliable",
)
# Words that mark a note as a mere fact. Any other note is a warning, so that none is missed.
FACTS = (
    "patients have several images",
    "Against your marks in",
    "annotated tiles",
    "Lymphocytes cover a median of",
    "columns screened",
    "labelled cells; balanced accuracy",
    "take their labels from",
    "rows are left out because",
    "are features only if named",
)
_FEW_PATIENTS, _LEAST_STABILITY = 20, 0.4


@dataclass(frozen=True)
class Opening:
    result: list[str]
    checks: list[str]
    facts: list[str]


def opening(validation: Validation | None, survival: Survival | None, notes: Sequence[str]) -> Opening:
    sentences = [
        *(verdict(validation) if validation else ()),
        *(survival_verdict(survival) if survival else ()),
    ]
    result, warnings = _split(sentences, WARNINGS)
    checks, facts = _split(notes, FACTS)
    return Opening(result, [*warnings, *checks, *(_doubts(validation) if validation else ())], facts)


def _split(sentences: Sequence[str], marks: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those without any of the marks, and those with one."""
    marked = re.compile("|".join(map(re.escape, marks))).search
    return [one for one in sentences if not marked(one)], [one for one in sentences if marked(one)]


def _doubts(validation: Validation) -> Iterator[str]:
    metrics, rows = validation.metrics, validation.predictions.dropna(subset="probability")
    name, fewest = min(metrics["patients_by_class"].items(), key=lambda item: item[1])
    if fewest < _FEW_PATIENTS:
        yield f"Only {fewest} patients are in the class {name}. Go by the AUC's interval, not by its value."
    stability = metrics["selection_stability"]
    if validation.settings.selector != "pca" and stability is not None and stability < _LEAST_STABILITY:
        yield (
            f"The folds chose different features (stability {stability:.2f}, where 1 is all alike). "
            "Do not read much into any one of them."
        )
    sure = (rows["probability"] - 0.5).abs() >= CONFIDENT - 0.5
    if errors := int((sure & (rows["predicted"] != rows["outcome"])).sum()):
        yield (
            f"The model was at least {CONFIDENT:.0%} sure, and wrong, in {errors} of {len(rows)} rows of "
            "predictions.csv. Check their tissue and their recorded outcomes."
        )
    if not metrics["external"]:
        yield "No external cohort was tested. Try the model on other patients before you rely on it."
