"""Figures of tile networks and of the risk score."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from qpbridge.report.figures import Chart, chart, drawing
from qpbridge.report.palette import BLUE, GREY, ORANGE

if TYPE_CHECKING:  # `model` has no need of the pipeline
    from qpbridge.pipeline.state import State

_MOST_SIGNATURES = 20


def learning_figures(curves: pd.DataFrame) -> list[Chart]:
    charts, several = [], curves["tiles"].nunique() > 1
    for tiles, own in curves.groupby("tiles", sort=False):
        with drawing(4.6, 3.2) as axes:
            for (saved, _), one in own.groupby(["saved", "network"]):
                for part, colour, dashes in (("training", BLUE, "--"), ("validation", ORANGE, "-")):
                    look = {"label": part, "linewidth": 2.2} if saved else {"alpha": 0.2, "linewidth": 1}
                    axes.plot(one["epoch"], one[f"{part}_loss"], dashes, color=colour, **look)
            axes.set(xlabel="Epoch", ylabel="Loss", title=tiles.replace("_", ".") if several else "")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.legend(frameon=False)
            charts.append(chart(f"learning {tiles}", axes, own))
    return charts


def score_figure(state: "State") -> Chart:
    assert state.validation
    rows = state.validation.predictions[["patient", "outcome"]].join(state.features["risk.score"])
    rows, outcome = rows.drop_duplicates().dropna(), state.validation.outcome
    names = [outcome.negative, outcome.positive]
    with drawing() as axes:
        scores = [rows.loc[rows["outcome"] == name, "risk.score"] for name in names]
        # No bar may straddle the threshold, which is a tick.
        edges = MaxNLocator(14).tick_values(
            min(rows["risk.score"].min(), 0), max(rows["risk.score"].max(), 0)
        )
        axes.hist(
            scores,
            [*edges],
            color=[BLUE, ORANGE],
            hatch=["", "///"],
            edgecolor="white",
            label=[f" {name}" for name in names],
        )
        axes.axvline(0, color=GREY, linestyle=":")
        axes.set(xlabel="Risk score", ylabel="Patients")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False)
        return chart("risk score", axes, rows)


def embedding_figure(tiles: pd.DataFrame) -> Chart:
    with drawing() as axes:
        points = axes.scatter(tiles["x"], tiles["y"], 9, tiles["bin"], cmap="viridis", vmin=1, vmax=10)
        axes.figure.colorbar(points, label="Bin", shrink=0.7)
        axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
        return chart("t-SNE", axes, tiles)


def feature_map_figure(state: "State") -> Chart:
    assert state.validation
    maps, outcome = state.review.tables["feature_maps"], state.validation.outcome
    with drawing(8.5, 3) as axes:
        for side, colour, marker, shift in (("negative", BLUE, "o", -0.15), ("positive", ORANGE, "^", 0.15)):
            values = maps["map"] + shift, maps[f"{side}_mean"], maps[f"{side}_sd"]
            axes.errorbar(*values, fmt=marker, ms=4, color=colour, label=f" {getattr(outcome, side)}")
        axes.set(xlabel="Feature map", ylabel="Mean activation")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
        return chart("feature maps", axes, maps)


def screen_figure(tests: pd.DataFrame) -> Chart:
    leading = tests.dropna().sort_values("p").head(_MOST_SIGNATURES)
    with drawing(4.6, 1.2 + 0.22 * len(leading)) as axes:
        axes.barh(leading["signature"].str[:30], -np.log10(leading["q"].clip(1e-300)), color=BLUE)
        axes.axvline(-np.log10(0.2), color="black", linestyle=":")
        axes.invert_yaxis()
        axes.set(xlabel="−log10 q; the line is at q = 0.20")
        return chart("screen", axes, leading)
