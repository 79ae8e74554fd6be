"""What the page shows of a region when it is selected."""

import json
from typing import Any

import pandas as pd

from qpbridge.pipeline.sections import Section, by_region
from qpbridge.pipeline.stages.portraits import OTHER_COLOUR
from qpbridge.pipeline.state import Portrait, State
from qpbridge.report.page import data_url

_MOST_FEATURES, _MOST_CLASSES = 12, 20
_NOT_SHOWN = ["region", "object_id", "patient", "detail", "registered_to"]


def region_list(state: State, regions: pd.DataFrame) -> pd.DataFrame:
    """A row for each region that can be selected."""
    listed = regions.loc[list(state.review.portraits), ["region", "patient", "outcome", "reason", "failed"]]
    predictions = state.predictions[1] if state.predictions else pd.DataFrame()
    listed = listed.join(predictions.reindex(columns=["probability", "predicted"]))
    wrong = listed["predicted"].notna() & (listed["predicted"] != listed["outcome"])
    note = ("Left out: " + listed["reason"]).fillna("")
    note = note.mask((note == "") & wrong, "Wrong prediction")
    note = note.mask(
        listed["failed"] & listed["reason"].isna(), (note + "; a section failed").str.lstrip("; ")
    )
    return listed.assign(note=note).fillna({"patient": "", "outcome": ""})


def region_cards(state: State, sections: pd.DataFrame) -> dict[str, Any]:
    """Plain data for the page's script. A table's first row is its headings."""
    portraits, own = state.review.portraits, by_region(state.sections)
    sections = sections[sections["region"].isin(portraits)].dropna(axis=1, how="all")
    shown = sections.drop(columns=_NOT_SHOWN, errors="ignore")
    measures: dict[str, list[Any]] = {name: [[c.replace("_", " ") for c in shown]] for name in portraits}
    for name, row in zip(sections["region"], _plain(shown), strict=True):
        measures[name].append(row)
    features = state.features[_leading_features(state)]
    values, places = (
        dict(zip(portraits, _plain(table.reindex(list(portraits))), strict=True))
        for table in (features, (100 * features.rank(pct=True)).round())
    )
    return {
        "features": list(features),
        "regions": {
            name: {
                "sections": measures[name],
                "values": values[name],
                "percentiles": places[name],
                "problems": [
                    *dict.fromkeys(s.problem.detail for s in own[name] if s.problem and s.problem.detail)
                ],
                **(_pictured(portrait, own[name]) if portrait else {}),
            }
            for name, portrait in portraits.items()
        },
    }


def _leading_features(state: State) -> list[str]:
    """Those most often chosen, else the first."""
    chosen = state.validation.chosen["feature"] if state.validation else []
    return ([name for name in chosen if name in state.features] or list(state.features))[:_MOST_FEATURES]


def _pictured(portrait: Portrait, sections: list[Section]) -> dict[str, Any]:
    cells = next((s.cells for s in sections if s.image.stain == portrait.stain and s.cells), None)
    counts = sorted(cells.classes.items() if cells else (), key=lambda item: -item[1])[:_MOST_CLASSES]
    return {
        "stain": portrait.stain,
        "pictures": {name: data_url(picture) for name, picture in portrait.pictures.items()},
        "widths": [round(portrait.width_um), round(portrait.close_up_um)],
        "classes": [
            [name or "No class", int(count), portrait.colours.get(name, OTHER_COLOUR)]
            for name, count in counts
        ],
    }


def _plain(table: pd.DataFrame) -> list[list[Any]]:
    """Rows, with None for what is undefined."""
    return json.loads(table.to_json(orient="values", double_precision=10))  # type: ignore[no-any-return]
