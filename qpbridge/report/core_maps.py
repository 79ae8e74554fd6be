"""Each block's cores, laid out as in its map and coloured by a value."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors

from qpbridge.pipeline.accounting import region_table
from qpbridge.pipeline.sections import by_region
from qpbridge.pipeline.state import State

_PITCH = 46
_LARGEST_CV = 0.5  # that the colours tell apart


@dataclass(frozen=True)
class _Spot:
    x: float
    y: float
    label: str
    classes: str  # of CSS
    colour: str | None
    tooltip: str


def _probability_colour(probability: float) -> str:
    return colors.to_hex(colormaps["RdBu_r"](0.1 + 0.8 * probability))


SCALE = [_probability_colour(share) for share in np.linspace(0, 1, 9)]


def outcome_maps(state: State) -> dict[str, list[_Spot]]:
    looks = {}
    predictions = state.predictions[1].dropna(subset="probability") if state.predictions else pd.DataFrame()
    for row in predictions.itertuples():
        flags = {"dark": abs(row.probability - 0.5) > 0.3, "wrong": row.predicted != row.outcome}
        said = f"Outcome: {row.outcome}\nPredicted: {row.predicted} (probability {row.probability:.2f})"
        looks[row.Index] = _probability_colour(row.probability), " ".join(n for n in flags if flags[n]), said
    return _maps(state, looks)


def variation_maps(state: State) -> dict[str, list[_Spot]]:
    """How much each core's area varies between its sections."""
    looks = {
        section.region: (
            colors.to_hex(colormaps["Oranges"](0.7 * min(cv / _LARGEST_CV, 1))),
            "",
            f"Its area varies by {cv:.0%}",
        )
        for section in state.sections
        if np.isfinite(cv := section.values.get("area_cv", np.nan))
    }
    return _maps(state, looks, unlisted="unused") if looks else {}


def _maps(state: State, looks: dict[str, tuple[str, str, str]], unlisted: str = "") -> dict[str, list[_Spot]]:
    """`looks` gives some regions a colour, classes and a line of text."""
    regions, maps = region_table(state), defaultdict(list)
    for name, sections in by_region(state.sections).items():
        if (place := next((section.place for section in sections if section.place), None)) is None:
            continue
        region = regions.loc[name]
        left_out = f"Left out: {region['reason']}" if pd.notna(region["reason"]) else ""
        colour, classes, said = looks.get(name, (None, "unused" if left_out else unlisted, left_out))
        classes = "failed" if region["failed"] else classes if region["measured"] or colour else "absent"
        lines = name, f"Patient {region['patient']}" if pd.notna(region["patient"]) else "", said
        y, x = (np.array(place) + 0.5) * _PITCH
        maps[region["block"]].append(
            _Spot(x, y, region["label"], classes, colour, "\n".join(filter(None, lines)))
        )
    return maps
