"""Results in plain words, for the terminal and the report."""

import math
from typing import Any

from qpanalysis.models import CLINICAL
from qpanalysis.models.combination import COMBINED
from qpanalysis.statistics import Survival
from qpbridge.errors import listing
from qpbridge.modelling.rivals import MAIN
from qpbridge.modelling.validation import Validation
from qpbridge.sentences import Caution

_SCHEMES = {
    "folds": "out of fold",
    "leave_one_out": "leaving one out",
    "sites": "with sites held out",
    "fixed": "on the test set",
}
_SIGNIFICANT = 0.05
_FEW_EVENTS_A_TERM = 10


def verdict(validation: Validation) -> list[str]:
    metrics, outcome = validation.metrics, validation.outcome
    scored = f"{metrics['scored']} {'row' if metrics['split'] == 'row' else validation.unit}s"
    cohort = f" (of a cohort of {metrics['patients']} patients and {metrics['rows']} rows)"
    sentences = [
        f"{auc_text(metrics)} for {outcome.name}, {outcome.positive} against {outcome.negative}, "
        f"{_SCHEMES[metrics['scheme']]} in {scored}"
        f"{'' if metrics['scored'] == metrics['patients'] else cohort}.",
        f"Accuracy is {metrics['accuracy']:.0%}; "
        f"always naming the larger class gives {metrics['majority_accuracy']:.0%}.",
    ]
    if (p := metrics["permutation_p"]) is None:
        above = "lies above" if metrics["auc_ci"][0] > 0.5 else "does not lie above"
        sentences.append(f"It was not tested against chance. Its interval {above} 0.5.")
    else:
        finding = "is" if p <= _SIGNIFICANT else "is not shown to be"
        within = f" of the same {listing(metrics['shuffled_within'])}" if metrics["shuffled_within"] else ""
        sentences.append(
            f"This {finding} better than chance: p = {p:.2g}, from {metrics['permutations']} shuffles of the "
            f"outcome among patients{within}."
        )
    if len(compared := validation.comparison) and CLINICAL in set(compared["model"]):
        ours, baseline = (compared.set_index("model").loc[name] for name in (MAIN, CLINICAL))
        better = ours["difference"] > 0 and ours["difference_p"] <= _SIGNIFICANT
        sentences.append(
            f"It {'is' if better else 'is not shown to be'} better than the clinical baseline, whose AUC is "
            f"{baseline['auc']:.2f}{_p_text(ours['difference_p'], ' (p = {})')}."
        )
    for name, compared in validation.comparisons.items() if validation.saved.combination else ():
        both = compared.set_index("model").loc[COMBINED]
        sentences.append(
            f"Adding the image's score to the clinical model ({name}) gives {auc_text(both)}, a change of "
            f"{both['difference']:+.2f}{_p_text(both['difference_p'], ' (p = {})')}."
        )
    sentences += [
        Caution(
            f"Outcomes differ by {name} (p = {effect['p']:.2g}), which alone gives an AUC of "
            f"{effect['auc_alone']:.2f}. The model may have learned the {name}: "
            + _held_out_text(validation, name)
        )
        for name, effect in metrics["batches"].items()
        if effect["p"] is not None and effect["p"] <= _SIGNIFICANT
    ]
    sentences += [
        f"In the external cohort {name}: {auc_text(tested)}, in {tested['patients']} patients."
        for name, tested in metrics["external"].items()
    ]
    sentences += [
        Caution(f"Rows left out{where} for having none of the model's features: {found['unmeasured_rows']}.")
        for where, found in [("", metrics), *((f" of {n}", one) for n, one in metrics["external"].items())]
        if found["unmeasured_rows"]
    ]
    if metrics["split"] == "row":
        sentences.append(
            Caution(
                "The folds split rows, so the model was tested on patients that it had trained on. "
                "These scores are too high for new patients: do not report them as a validation."
            )
        )
    return sentences


def _held_out_text(validation: Validation, batch: str) -> str:
    settings = validation.settings
    if (auc := validation.metrics["batches"][batch]["auc_held_out"]) is not None:
        return f"with each held out, its AUC is {auc:.2f}."
    if not validation.is_nested:
        return "this cohort cannot tell the two apart."
    if settings.scheme == "sites" and settings.site == batch:
        return "the AUC above holds them out."
    return f'to hold them out from the networks too, set `scheme = "sites"` and `site = "{batch}"`.'


def _p_text(p: float, form: str) -> str:
    """Two models that differ alike in every fold have no p."""
    return "" if math.isnan(p) else form.format(f"{p:.2g}")


def auc_text(metrics: dict[str, Any]) -> str:
    low, high = metrics["auc_ci"]
    return f"AUC {metrics['auc']:.2f} (95% interval {low:.2f} to {high:.2f})"


def survival_verdict(survival: Survival, subject: str = "") -> list[str]:
    summary = survival.summary
    tested = "" if summary["logrank_p"] is None else f"; log-rank p = {summary['logrank_p']:.2g}"
    sentences = [
        f"Survival{subject}: {summary['patients']} patients, {summary['events']} with an event{tested}."
    ]
    if len(summary["groups"]) == 1 and (only := summary["groups"][0]["name"]) != "all":
        sentences.append(f"Every patient is in the group {only}, so there are no groups to compare.")
    sentences += [
        Caution(
            f"Left out, {lost['reason']}: {lost['events']} with an event, {lost['censored']} censored and "
            f"{lost['unknown']} of unknown status."
        )
        for lost in summary["dropped"]
    ]
    if not (fit := summary["cox_fit"]):
        return sentences
    if fit["patients"] < summary["patients"]:
        sentences.append(
            f"The Cox model has the {fit['patients']} patients with all terms, {fit['events']} with an event."
        )
    for term in summary["cox"]:
        ratio, (low, high) = term["hazard_ratio"], term["ci"]
        sentences.append(
            Caution(f"The hazard ratio for {term['term']} cannot be estimated.")
            if None in (ratio, low, high, term["p"])
            else f"Hazard ratio {ratio:.3g} (95% interval {low:.3g} to {high:.3g}; "
            f"p = {term['p']:.2g}) for {term['term']}."
        )
    if doubted := [
        name for name, p in fit["proportional_hazards_p"].items() if p is not None and p <= _SIGNIFICANT
    ]:
        sentences.append(
            Caution(f"Hazards are not proportional for {listing(doubted)}: the ratio is a mean over time.")
        )
    if fit["events"] < _FEW_EVENTS_A_TERM * len(summary["cox"]):
        sentences.append(
            Caution(f"With under {_FEW_EVENTS_A_TERM} events a term, the hazard ratios are unreliable.")
        )
    return sentences
