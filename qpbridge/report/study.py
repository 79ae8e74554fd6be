"""The parts of the report that only a whole study has."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors

from qpbridge.pipeline.accounting import flows, region_table, section_table
from qpbridge.pipeline.state import State, by_region
from qpbridge.report.page import write_report

_PITCH = 46


@dataclass(frozen=True)
class _Spot:
    x: float
    y: float
    label: str
    kind: str  # a CSS class
    colour: str | None
    dark: bool
    wrong: bool
    tooltip: str


def write_study_report(state: State, path: Path) -> None:
    sections = section_table(state)
    write_report(
        path,
        state.study.name,
        validation=state.validation,
        simulated=state.study.simulated,
        notes=state.notes,
        flows=flows(state),
        unused_images=state.unused_images,
        core_maps=_core_maps(state) if state.region_kind == "cores" else {},
        scale=[_colour(share) for share in np.linspace(0, 1, 9)],
        stains=_by_stain(sections),
        problems=sections[
            (sections["status"] != "measured") & sections["patient"].notna()
            | (sections["status"] == "failed")
        ].fillna({"detail": "", "patient": ""}),
        feature_counts=state.features.columns.str.partition(".")
        .get_level_values(0)
        .value_counts(sort=False)
        .to_dict()
        if state.features.size
        else {},
    )


def _by_stain(sections: pd.DataFrame) -> pd.DataFrame:
    measured = sections[sections["status"] == "measured"].groupby("stain", sort=False)
    return measured.agg(sections=("region", "size"), cells=("cells", "sum"), area_mm2=("area_mm2", "sum"))


def _core_maps(state: State) -> dict[str, list[_Spot]]:
    regions, maps = region_table(state), defaultdict(list)
    predictions = state.validation.predictions if state.validation else pd.DataFrame()
    for name, sections in by_region(state.sections).items():
        if (place := next((section.place for section in sections if section.place), None)) is None:
            continue
        region, colour, dark, wrong = regions.loc[name], None, False, False
        lines = [name, *([f"Patient {region['patient']}"] if pd.notna(region["patient"]) else [])]
        if name in predictions.index:
            row = predictions.loc[name]
            colour, dark, wrong = (
                _colour(row["probability"]),
                abs(row["probability"] - 0.5) > 0.3,
                row["predicted"] != row["outcome"],
            )
            lines += [
                f"Outcome: {row['outcome']}",
                f"Predicted: {row['predicted']} (probability {row['probability']:.2f})",
            ]
        elif pd.notna(region["reason"]):
            lines.append(f"Left out: {region['reason']}")
        kind = (
            "failed"
            if region["failed"]
            else "absent"
            if not region["measured"]
            else "unused"
            if pd.notna(region["reason"])
            else "measured"
        )
        y, x = (np.array(place) + 0.5) * _PITCH
        maps[region["block"]].append(
            _Spot(x, y, region["label"], kind, colour, dark, wrong, "\n".join(lines))
        )
    return maps


def _colour(probability: float) -> str:
    return colors.to_hex(colormaps["RdBu_r"](0.1 + 0.8 * probability))
