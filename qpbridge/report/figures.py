"""Figures as SVG, to go inside the page."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qpanalysis.models import mean_roc
from qpbridge.modelling.validation import Validation

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#777777"  # distinct for colour-blind readers
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "qpbridge",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def drawing(width_in: float = 4.6, height_in: float = 4.4) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):
        yield Figure((width_in, height_in), layout="constrained").subplots()


def svg(axes: Axes) -> Markup:
    """Call within `drawing`."""
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Markup("<svg" + text.getvalue().partition("<svg")[2])


def roc_figure(validation: Validation) -> Markup:
    low, high = validation.metrics["auc_ci"]
    label = f"AUC {validation.metrics['auc']:.2f} (95% interval {low:.2f} to {high:.2f})"
    with drawing() as axes:
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="Chance")
        axes.plot(*mean_roc(validation.scores), color=BLUE, linewidth=2, label=label, clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xlabel="1 − specificity", ylabel="Sensitivity")
        axes.legend(loc="lower right", frameon=False, reverse=True)
        return svg(axes)
