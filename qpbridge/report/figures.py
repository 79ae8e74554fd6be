"""Figures as SVG, to go inside the page."""

import io
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from qpanalysis.models import calibration_curve, mean_roc
from qpanalysis.statistics import Survival
from qpbridge.modelling.rivals import MAIN
from qpbridge.modelling.validation import Validation
from qpbridge.modelling.verdict import auc_text
from qpbridge.report.palette import BLUE, COLOURS, GREY

if TYPE_CHECKING:  # `model` has no need of numba
    from qpanalysis.registration import SectionGroups

DASHES: list[Any] = ["-", "--", "-.", (0, (8, 2)), (0, (2, 1)), (0, (5, 1, 1, 1, 1, 1)), (0, (4, 4))]
_RATES = "false_positive_rate", "true_positive_rate"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "qpbridge",
    "text.parse_math": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def drawing(width_in: float = 4.6, height_in: float = 4.4) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):
        yield Figure((width_in, height_in), layout="constrained").subplots()


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    svg: Markup
    data: pd.DataFrame


def chart(name: str, axes: Axes, data: pd.DataFrame) -> Chart:
    """Call within `drawing`."""
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Chart(name, Markup("<svg" + text.getvalue().partition("<svg")[2]), data)


def roc_figure(validation: Validation) -> Chart:
    """Held out, and then in each external cohort."""
    external = validation.metrics["external"]
    scores = {f"{'Held out: ' if external else ''}{auc_text(validation.metrics)}": validation.scores}
    scores |= {f"{name}: {auc_text(own)}": validation.rivals[name][MAIN] for name, own in external.items()}
    return roc_curves("roc", scores)


def roc_curves(name: str, scores: Mapping[str, pd.DataFrame]) -> Chart:
    """By their labels. The first is drawn on top."""
    with drawing() as axes:
        return chart(name, axes, draw_roc(axes, scores))


def draw_roc(axes: Axes, scores: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Returns the points drawn. `qpbridge.plot_roc` calls this too."""
    curves = {
        label: pd.DataFrame(dict(zip(_RATES, mean_roc(own), strict=True))) for label, own in scores.items()
    }
    for number, ((label, curve), dashes) in enumerate(zip(curves.items(), itertools.cycle(DASHES))):
        style: Any = {
            "linestyle": dashes,
            "linewidth": 1.3 if number else 2,
            "zorder": 2 if number else 3,
        }
        axes.plot(*curve.T.to_numpy(), label=f" {label}", clip_on=False, **style)
    _unit_square(axes, " Chance", "1 − specificity", "Sensitivity")
    return pd.concat(curves, names=["model", None]).reset_index("model")


def _unit_square(axes: Axes, diagonal: str, xlabel: str, ylabel: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label=diagonal)
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xlabel=xlabel, ylabel=ylabel)
    axes.legend(loc="lower right", edgecolor="none", fontsize="small", handlelength=3)


def calibration_figure(validation: Validation) -> Chart:
    curve = calibration_curve(validation.scores)
    with drawing() as axes:
        axes.plot(curve["predicted"], curve["observed"], "o-", color=BLUE, clip_on=False, label="Held out")
        _unit_square(axes, "Perfect calibration", "Predicted probability", "Observed share")
        return chart("calibration", axes, curve)


def survival_figure(survival: Survival, name: str, grouped_by: str | None) -> Chart:
    with drawing(7.5, 4.4 + 0.3 * len(survival.curves)) as axes:
        draw_survival(axes, survival, grouped_by)
        return chart(name, axes, pd.concat(survival.curves, names=["group", None]).reset_index("group"))


def draw_survival(axes: Axes, survival: Survival, grouped_by: str | None = None) -> None:
    """Kaplan-Meier curves with their bands, and the numbers at risk beneath. Also for `plot_survival`."""
    unit = survival.summary["unit"]
    colours: list[Any] = []
    for (name, curve), dashes in zip(survival.curves.items(), itertools.cycle(DASHES)):
        time, level = np.r_[0, curve["time"]], np.r_[1, curve["survival"]]
        # A label that starts with an underscore would be left out of the legend.
        [line] = axes.step(time, level, where="post", linestyle=dashes, label=f" {name}")
        colours.append(line.get_color())
        band = curve["time"], curve["low"], curve["high"]
        axes.fill_between(*band, step="post", color=colours[-1], alpha=0.12, linewidth=0)
        censored = curve[curve["censored"] > 0]
        axes.plot(censored["time"], censored["survival"], "|", color=colours[-1])
    axes.set(
        xlim=(0, None),
        ylim=(0, 1.02),
        xlabel=f"Time, {unit}" if unit else "Time",
        ylabel="Share with no event",
    )
    # A title is too long to go among the curves.
    above: Any = {"title": grouped_by, "bbox_to_anchor": (0, 1), "ncols": 2} if grouped_by else {}
    axes.legend(loc="lower left", frameon=False, alignment="left", **above)
    _numbers_at_risk(axes, survival, colours)


def _numbers_at_risk(axes: Axes, survival: Survival, colours: list[Any]) -> None:
    ticks = [float(tick) for tick in axes.get_xticks() if tick <= axes.get_xlim()[1]]
    rows = [("At risk", [""] * len(ticks), "black")]
    rows += [
        (n[:24], [*map(str, at)], c)
        for (n, at), c in zip(survival.at_risk(ticks).items(), colours, strict=True)
    ]
    for number, (name, counts, colour) in enumerate(rows):
        below: Any = {
            "xycoords": ("data", "axes fraction"),
            "textcoords": "offset points",
            "color": colour,
        }
        axes.annotate(name, (0, 0), (-22, -46 - 14 * number), ha="right", **below)
        for tick, count in zip(ticks, counts, strict=True):
            axes.annotate(count, (tick, 0), (0, -46 - 14 * number), ha="center", **below)


def groups_figure(found: "SectionGroups", block: str) -> Chart:
    with drawing(4.6, 3.4) as axes:
        for group in found.groups:
            places = found.embedding.loc[group]
            axes.plot(places["x"], places["y"], "o")
            for name, place in places.iterrows():
                axes.annotate(str(name), (place["x"], place["y"]), (4, 4), textcoords="offset points")
        axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
        axes.margins(0.15)
        return chart(f"groups {block}", axes, found.embedding.rename_axis("section").reset_index())
