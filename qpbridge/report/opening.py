"""What the report opens with: the result, and then what to check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qpanalysis.statistics import Survival
from qpbridge.errors import listing
from qpbridge.modelling.validation import Validation
from qpbridge.modelling.verdict import survival_verdict, verdict
from qpbridge.pipeline.review_queue import CONFIDENT
from qpbridge.sentences import Caution, Fact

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
    result, warnings = _split(sentences, Caution)
    checks, facts = _split(notes, Fact)
    return Opening(result, [*warnings, *checks, *(_doubts(validation) if validation else ())], facts)


def _split(sentences: Sequence[str], kind: type[str]) -> tuple[list[str], list[str]]:
    """The others, and those of this kind."""
    return [s for s in sentences if not isinstance(s, kind)], [s for s in sentences if isinstance(s, kind)]


def _doubts(validation: Validation) -> Iterator[str]:
    metrics, rows = validation.metrics, validation.predictions.dropna(subset="probability")
    name, fewest = min(metrics["patients_by_class"].items(), key=lambda item: item[1])
    if fewest < _FEW_PATIENTS:
        yield f"Only {fewest} patients are in the class {name}, so go by the AUC's interval, not its value."
    stability = metrics["selection_stability"]
    if validation.settings.selector != "pca" and stability is not None and stability < _LEAST_STABILITY:
        yield (
            f"The folds chose different features (stability {stability:.2f}, where 1 is all alike). "
            "Do not read much into any one of them."
        )
    sure = (rows["probability"] - 0.5).abs() >= CONFIDENT - 0.5
    if len(errors := rows[sure & (rows["predicted"] != rows["outcome"])]):
        yield (
            f"The model was at least {CONFIDENT:.0%} sure, and wrong, in {len(errors)} of {len(rows)} rows "
            "of predictions.csv. Check the tissue and the recorded outcome of "
            f"{listing(errors['patient'].unique())}."
        )
    if not validation.settings.predictors:
        yield (
            "There is no clinical baseline, so the model may add nothing to what is known already. Name "
            "clinical columns as `predictors` under [model], or give them to `model` as `--baseline`."
        )
    if not metrics["external"]:
        yield "No external cohort was tested. Try the model on other patients before you rely on it."
