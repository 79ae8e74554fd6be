"""Figures of a model's features, and of its rivals."""

import itertools
from typing import Any

import pandas as pd
from matplotlib.ticker import PercentFormatter

from qpanalysis import models
from qpbridge.modelling.validation import HELD_OUT, Validation
from qpbridge.report.figures import DASHES, Chart, chart, drawing, roc_curves
from qpbridge.report.palette import BLUE, GREY, ORANGE

_RIVALS_A_FIGURE, _LEADING_FEATURES = 5, 15


def stability_figure(validation: Validation) -> Chart:
    leading = validation.chosen.head(_LEADING_FEATURES)
    with drawing(8.5, 0.9 + 0.22 * len(leading)) as axes:
        axes.barh(leading["feature"], leading["chosen"], color=BLUE)
        axes.set(xlim=(0, 1), ylim=(len(leading) - 0.5, -0.5), xlabel="Share of folds that chose it")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        return chart("feature stability", axes, leading[["feature", "chosen", "mean_rank"]])


def roc_figures(validation: Validation, cohort: str) -> list[Chart]:
    """The main model beside a few of the others at a time."""
    main, *others = (
        (f"{name}, AUC {models.overall_auc(own):.2f}", own) for name, own in validation.rivals[cohort].items()
    )
    return [
        roc_curves(f"roc {cohort} {number}", dict([main, *others[start : start + _RIVALS_A_FIGURE]]))
        for number, start in enumerate(range(0, len(others), _RIVALS_A_FIGURE), 1)
    ]


def accuracy_figure(validation: Validation) -> Chart:
    accuracies = {}
    for name, scores in validation.rivals[HELD_OUT].items():
        units = models.by_unit(scores)
        right = (units["probability"] >= 0.5) == units["positive"]
        accuracies[name] = right.groupby([units["repeat"], units["fold"]]).mean().rename("accuracy")
    with drawing(4.6, 1 + 0.34 * len(accuracies)) as axes:
        lines = {"medianprops": {"color": BLUE, "linewidth": 2}, "flierprops": {"markersize": 3}}
        axes.boxplot([*accuracies.values()], tick_labels=[*accuracies], orientation="horizontal", **lines)  # type: ignore[arg-type]
        axes.invert_yaxis()
        axes.set(xlim=(0, 1.02), xlabel="Accuracy in each test fold")
        return chart("accuracy by fold", axes, pd.concat(accuracies, names=["model"]).reset_index())


def curve_figure(validation: Validation) -> Chart:
    curves, components = validation.tables["feature_curve"], validation.settings.selector == "pca"
    with drawing(8, 3.8) as axes:
        for (name, own), dashes in zip(curves.groupby("classifier", sort=False), itertools.cycle(DASHES)):
            axes.plot(own["count"], own["accuracy"], marker=".", linestyle=dashes, label=name)
        axes.axhline(
            validation.metrics["majority_accuracy"],
            color=GREY,
            linestyle=":",
            label="always the larger class",
        )
        axes.set(xscale="log", xlabel="Components" if components else "Features", ylabel="Accuracy")
        axes.set_xticks(ticks := sorted(set(curves["count"])), [*map(str, ticks)])
        axes.minorticks_off()
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, handlelength=3)
        return chart("feature curve", axes, curves)


def components_figure(validation: Validation) -> Chart:
    rows, outcome = validation.tables["components"], validation.outcome
    with drawing() as axes:
        for (positive, cluster), own in rows.groupby(["positive", "cluster"]):
            label = f" {outcome.positive if positive else outcome.negative}, cluster {cluster}"
            look: Any = {"color": ORANGE} if positive else {"color": BLUE, "markerfacecolor": "none"}
            axes.plot(own["component_1"], own["component_2"], "o^"[cluster - 1], ms=5, label=label, **look)
        axes.set(xlabel="Principal component 1", ylabel="Principal component 2")
        axes.legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
        return chart("components", axes, rows)


def gain_figure(validation: Validation) -> Chart:
    gains = validation.tables["k_means"]
    with drawing() as axes:
        axes.bar(gains["clusters"], gains["information_gain"], color=BLUE)
        axes.set(xlabel="Clusters", ylabel="Information gain, bits", xticks=gains["clusters"])
        return chart("k-means", axes, gains)
