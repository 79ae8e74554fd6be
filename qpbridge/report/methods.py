"""A paper's methods, from what this run did: the model, survival and the software."""

import itertools
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from qpanalysis.models import CLINICAL
from qpanalysis.models.classifiers import CLASSIFIERS
from qpanalysis.models.ranking import RANKERS
from qpanalysis.models.reduction import KEEPING_ALL
from qpanalysis.statistics import Survival
from qpbridge.modelling.dataset import plan_of
from qpbridge.modelling.validation import Validation
from qpbridge.report.citations import Citations
from qpbridge.report.wording import counted, series

# Each in words, and the work to cite.
_SELECTORS: dict[str, tuple[str, str | None]] = {
    "mrmr": ("minimum redundancy and maximum relevance (mRMR; F statistic over mean correlation)", "mrmr"),
    "mrmr-selection": ("minimum redundancy and maximum relevance (the package mrmr-selection)", "mrmr"),
    "mrmre": ("minimum redundancy and maximum relevance, with the rule of mRMRe", "mrmre"),
    "forest": ("Gini importance in bootstrap trees", "forest"),
    "boosting": ("the votes of AdaBoost models in inner folds", "adaboost"),
    "shuffled": ("chance, as a control", None),
}
_CLASSIFIERS: dict[str, tuple[str, str | None]] = {
    "forest": ("a random forest", "forest"),
    "logistic": ("penalised logistic regression", None),
    "adaboost": ("AdaBoost", "adaboost"),
    "adaboost_m1": ("AdaBoost.M1", "adaboost"),
    "perceptron": ("a perceptron with one hidden layer", None),
    "pnn": ("a probabilistic neural network", "pnn"),
    "score": ("the score itself", None),
} | {
    f"{prefix}svm_{kernel}": (f"a {kind}support vector machine with {words} kernel", "svm")
    for prefix, kind in (("", ""), ("nu_", "nu-"))
    for kernel, words in (
        ("rbf", "a radial basis"),
        ("linear", "a linear"),
        ("polynomial", "a polynomial"),
        ("sigmoid", "a sigmoid"),
    )
}

_UNITS = {"gamma": "1 / inputs", "width": "√inputs"}


class StudyMethods(NamedTuple):
    """The sentences that only a whole study has."""

    before_model: Callable[[Citations], Iterable[str]]
    after_model: Callable[[Citations], Iterable[str]]


@dataclass(frozen=True)
class Methods:
    paragraphs: list[str]
    references: list[str]

    def __str__(self) -> str:
        return "\n\n".join([*self.paragraphs, "\n".join(self.references)]).strip() + "\n"


def methods(validation: Validation | None, survival: Survival | None, study: StudyMethods | None) -> Methods:
    cite = Citations()
    libraries = ["numpy", "scipy", *(["scikit-learn"] if validation else [])]
    parts = (
        study.before_model(cite) if study else (),
        _model(validation, cite) if validation else (),
        itertools.chain(
            study.after_model(cite) if study else (), _survival(survival, cite) if survival else ()
        ),
        [
            f"The analysis used {version('qpbridge')} on Python {platform.python_version()}, "
            f"with {series(map(version, libraries))}."
        ],
    )
    return Methods([text for part in parts if (text := " ".join(part))], cite.references)


def version(package: str) -> str:
    return f"{package} {metadata.version(package)}"


def saved_model(validation: Validation) -> str:
    """What the final fit settled on."""
    selector, fitted = validation.settings.selector, validation.saved.model.candidate
    inputs = counted(validation.metrics["features"], "feature")
    if selector == "pca":
        inputs = f"up to {fitted.feature_count} principal components of {inputs}"
    elif selector not in KEEPING_ALL and validation.metrics["features"] > 1:
        inputs = f"{len(validation.saved.used):,} of {inputs}"
    classifier = _CLASSIFIERS[fitted.classifier][0] + _in_brackets(fitted.settings, fitted.classifier)
    return f"The saved model takes {inputs}, and its classifier is {classifier}."


def _in_brackets(settings: Mapping[str, Any], classifier: str = "") -> str:
    """Numbers by their names in the study file; nothing if there are none."""
    units = _UNITS | ({"tried": "√inputs"} if classifier == "forest" else {})
    named = [
        f"{name} {series((f'{n:g}' for n in np.ravel(own)), 'or')}"
        + (f", in units of {units[name]}" if name in units else "")
        for name, own in settings.items()
    ]
    return f" ({'; '.join(named)})" if named else ""


def _cited(named: tuple[str, str | None], cite: Citations) -> str:
    words, work = named
    return f"{words} {cite(work)}" if work else words


def _model(validation: Validation, cite: Citations) -> Iterator[str]:
    metrics, outcome, settings = validation.metrics, validation.outcome, validation.settings
    counts = series(f"{count} {name}" for name, count in metrics["patients_by_class"].items())
    rule = f"; {outcome.rule}" if outcome.rule else ""
    inputs = counted(metrics["features"], "feature")
    yield (
        f"{outcome.name} ({outcome.positive} against {outcome.negative}{rule}) was predicted from {inputs} "
        f"in {metrics['patients']} patients ({counts})."
    )
    yield from _pipeline(validation, cite)
    yield from _validation(validation, cite)
    if len(compared := validation.comparison):
        yield f"For comparison, other models were tested on the same splits: {series(compared['model'][1:])}."
    if len(compared) and CLINICAL in set(compared["model"]):
        test = (
            f"DeLong's test {cite('delong')}"
            if metrics["scheme"] in ("fixed", "leave_one_out")
            else f"the corrected resampled t test {cite('nadeau')}"
        )
        yield f"AUCs were compared with that of the clinical model ({series(settings.predictors)}) by {test}."
    if validation.saved.combination:
        yield (
            "The clinical model was a logistic regression, reduced by backward AIC within each training set; "
            "the combined model added the image's score."
        )
    for name, tested in metrics["external"].items():
        yield (
            f"The final model was applied unchanged to the external cohort {name} ({tested['patients']} "
            f"patients), with DeLong's interval {cite('delong')}."
        )


def _pipeline(validation: Validation, cite: Citations) -> Iterator[str]:
    plan, selector = plan_of(validation.settings), validation.settings.selector
    count = series(np.unique(np.minimum(plan.feature_count, validation.metrics["features"])), "or")
    if selector == "pca":
        yield f"The features were reduced to at most {count} whitened principal components."
    elif selector in _SELECTORS and validation.metrics["features"] > 1:
        own = {**RANKERS[selector].settings, **plan.selector_settings} if selector in RANKERS else {}
        rule = _cited(_SELECTORS[selector], cite)
        yield f"Up to {count} features were selected by {rule}{_in_brackets(own)}."
    classifiers = [
        _cited(_CLASSIFIERS[name], cite)
        + _in_brackets(
            {key: plan.settings.get(key, usual) for key, usual in CLASSIFIERS[name].settings.items()}, name
        )
        for name in validation.settings.classifier
    ]
    yield f"The classifier was {series(classifiers, 'or')}."
    if len(plan.candidates()) > 1:
        yield "Inner folds chose among these alternatives by AUC."
    yield "Every step of the model, from imputation to calibration, was fitted to the training set alone."


def _validation(validation: Validation, cite: Citations) -> Iterator[str]:
    metrics, settings = validation.metrics, validation.settings
    scheme, folds, split = metrics["scheme"], metrics["folds"], metrics["split"]
    repeats = f", repeated {metrics['repeats']} times" if metrics["repeats"] > 1 else ""
    design = {
        "folds": f"by stratified {folds}-fold cross-validation, split by {split}{repeats}",
        "leave_one_out": f"by leaving out each {split} in turn",
        "sites": f"in {folds} folds that held out whole sites ({settings.site})",
        "fixed": f"on a fixed test set of {metrics['scored']} {validation.unit}s",
    }
    yield f"The model was validated {design[scheme]} (seed {settings.seed})."
    if split == "row":
        yield "A patient's rows could fall on both sides of a split, which overstates performance."
    elif metrics["rows"] > metrics["scored"] and scheme != "fixed":
        yield f"A {validation.unit} with several samples was scored by their mean."
    if scheme == "fixed":
        yield f"The AUC has DeLong's 95% interval {cite('delong')}."
    else:
        how = "pooled over" if scheme == "leave_one_out" else "the mean over"
        yield (
            f"The AUC is {how} the test folds; its 95% interval is a score interval {cite('newcombe')}, "
            "widened to allow for variation in training."
        )
    if count := metrics["permutations"]:
        within = f" within each {series(metrics['shuffled_within'])}" if metrics["shuffled_within"] else ""
        yield f"To test against chance, it was all repeated for {count} permutations of the outcome{within}."


def _survival(survival: Survival, cite: Citations) -> Iterator[str]:
    summary, events = survival.summary, counted(survival.summary["events"], "event")
    tested = "" if summary["logrank_p"] is None else ", and groups were compared by the log-rank test"
    yield (
        f"Survival in {summary['patients']} patients ({events}) was estimated by the "
        f"Kaplan–Meier method {cite('kaplan')}, with 95% bands on the log-log scale{tested}."
    )
    if fit := summary["cox_fit"]:
        terms = "; ".join(term["term"] for term in summary["cox"])
        yield (
            f"Hazard ratios came from a Cox model {cite('cox')} ({terms}) in {fit['patients']} patients with "
            "complete data, with Efron's ties and Wald's intervals."
        )
        if fit["global_proportional_hazards_p"] is not None:
            yield f"Proportional hazards were checked by Grambsch and Therneau's test {cite('grambsch')}."
    if summary["concordance"] is not None:
        yield f"Concordance is Harrell's C {cite('harrell')}."
    if summary["horizon_auc"] is not None:
        yield f"The AUC at {summary['horizon_years']:g} years is the cumulative/dynamic AUC {cite('uno')}."
    if tested or fit:
        yield "These tests were two-sided."
