"""A validation's result in plain words, for the terminal and the report."""

from qpbridge.modelling.validation import Validation


def verdict(validation: Validation) -> list[str]:
    metrics, outcome = validation.metrics, validation.outcome
    low, high = metrics["auc_ci"]
    sentences = [
        f"AUC {metrics['auc']:.2f} (95% interval {low:.2f} to {high:.2f}) for {outcome.name}, "
        f"{outcome.positive} against {outcome.negative}, out of fold in {metrics['patients']} patients "
        f"({metrics['rows']} rows).",
        f"Accuracy is {metrics['accuracy']:.0%}; "
        f"always naming the larger class gives {metrics['majority_accuracy']:.0%}.",
    ]
    if (p := metrics["permutation_p"]) is None:
        sentences.append("It was not tested against chance.")
    else:
        finding = "This is better than chance" if p <= 0.05 else "This is not shown to be better than chance"
        sentences.append(
            f"{finding}: p = {p:.2g}, from {metrics['permutations']} shuffles of the outcome among patients."
        )
    if metrics["split"] == "row":
        sentences.append(
            "The folds split rows, so the model was tested on patients that it had trained on. "
            "These scores are too high for new patients: do not report them as a validation."
        )
    return sentences
