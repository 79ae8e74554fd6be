"""Each block's cores, laid out as in its map and coloured by a value."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors

from qpbridge.pipeline.sections import Section, by_region
from qpbridge.pipeline.state import State
from qpbridge.report.wording import held_out_probability

_PITCH, _SHADES = 46, 100
_DAMAGE = "lost_share", "folded_share", "blurred_share"
_MOST_CORES = 1500  # on the page, in one kind of map


class _Look(NamedTuple):
    fill: str
    stroke: str = "#666666"
    width: float = 1
    dashes: str = ""
    ink: str = "black"


# None of these is told by its colour alone.
_PLAIN, _RINGED = _Look("#b8d8ea"), _Look("white", "black", 3.5)
_STATES = {
    "Left out": _Look("#c8c8c8", "none"),
    "Not measured": _Look("white", "#888888", dashes="2 3", ink="#666666"),
    "A section failed": _Look("#f0e442", "black", 2, "7 3"),
}


@dataclass(frozen=True)
class _Scale:
    title: str
    colour_map: str
    top: float
    top_label: str
    ringed: str = ""  # what a thick ring means

    def look(self, value: float) -> _Look:
        return _shade(self.colour_map, round(_SHADES * min(max(value / self.top, 0), 1)))

    @property
    def steps(self) -> list[str]:
        return [self.look(value).fill for value in np.linspace(0, self.top, 9)]


@functools.cache
def _shade(colour_map: str, step: int) -> _Look:
    colour = colormaps[colour_map](0.05 + 0.85 * step / _SHADES)
    is_dark = np.dot(colour[:3], (0.3, 0.59, 0.11)) < 0.5
    return _Look(colors.to_hex(colour), ink="white" if is_dark else "black")


class _Reading(NamedTuple):
    value: float
    ringed: bool
    said: str


class _Spot(NamedTuple):
    region: str
    x: int
    y: int
    label: str
    look: _Look
    tooltip: str


@dataclass(frozen=True)
class CoreMap:
    kind: str
    block: str
    spots: list[_Spot]
    scale: _Scale
    keys: dict[str, _Look]  # the marks that it has, by their meaning
    data: pd.DataFrame
    on_page: bool

    @property
    def name(self) -> str:
        return f"{self.kind} map {self.block}"

    @property
    def width(self) -> int:
        return max(spot.x for spot in self.spots) + _PITCH // 2

    @property
    def height(self) -> int:
        return max(spot.y for spot in self.spots) + _PITCH // 2


def core_maps(state: State, regions: pd.DataFrame) -> dict[str, list[CoreMap]]:
    """A map a block, by what colours them. `regions` is the `region_table`."""
    cores = {name: own for name, own in by_region(state.sections).items() if any(s.place for s in own)}
    rows = regions.loc[list(cores), ["block", "label", "patient", "reason", "measured", "failed"]]
    blocks: dict[str, list[Any]] = defaultdict(list)
    for row in rows.fillna({"patient": "", "reason": ""}).itertuples():
        blocks[str(row.block)].append((row, next(s.place for s in cores[str(row.Index)] if s.place)))
    title = held_out_probability(state.predictions[0]) if state.predictions else ""
    kinds = {
        "prediction": (_Scale(title, "RdBu_r", 1, "1", "Wrong prediction"), dict(_predictions(state))),
        "quality": (
            _Scale(
                "Tissue lost, folded or blurred, in the worst section",
                "Purples",
                1,
                "100%",
                "A section was excluded, or did not register",
            ),
            dict(_qualities(cores)),
        ),
        "variation": (
            _Scale("Coefficient of variation of the core's area", "Oranges", 0.5, "50% or more"),
            dict(_variations(cores)),
        ),
    }
    totals = np.cumsum([0, *map(len, blocks.values())])
    return {
        kind: [
            _map(kind, block, own, scale, readings, on_page=before < _MOST_CORES)
            for (block, own), before in zip(blocks.items(), totals, strict=False)
        ]
        for kind, (scale, readings) in kinds.items()
        if readings or kind == "prediction"
    }


def _predictions(state: State) -> Iterator[tuple[str, _Reading]]:
    rows = state.predictions[1].dropna(subset="probability") if state.predictions else pd.DataFrame()
    for row in rows.itertuples():
        said = f"Outcome: {row.outcome}\nPredicted: {row.predicted} (probability {row.probability:.2f})"
        yield row.Index, _Reading(row.probability, row.predicted != row.outcome, said)


def _qualities(cores: Mapping[str, list[Section]]) -> Iterator[tuple[str, _Reading]]:
    for name, sections in cores.items():
        shares = [
            (s.values[kind], kind) for s in sections for kind in _DAMAGE if pd.notna(s.values.get(kind))
        ]
        faults = [
            f"{s.image.stain}: {s.problem.reason if s.problem else 'did not register'}".lstrip(": ")
            for s in sections
            if s.problem or not all(one.passed for one in s.alignments.values())
        ]
        if shares:
            share, kind = max(shares)
            said = [f"At worst, {share:.0%} is {kind.removesuffix('_share')}", *faults]
            yield name, _Reading(share, bool(faults), "\n".join(said))


def _variations(cores: Mapping[str, list[Section]]) -> Iterator[tuple[str, _Reading]]:
    for name, sections in cores.items():
        for cv in [s.values["area_cv"] for s in sections if pd.notna(s.values.get("area_cv"))][:1]:
            yield name, _Reading(cv, False, f"Its area varies by {cv:.0%}")


def _map(
    kind: str, block: str, cores: list[Any], scale: _Scale, readings: Mapping[str, _Reading], *, on_page: bool
) -> CoreMap:
    spots, keys, rows = [], {}, []
    for core, (row, column) in cores:
        reading, meaning, look = readings.get(core.Index), "", _PLAIN
        if reading:
            look = scale.look(reading.value)
            if reading.ringed:
                meaning, look = scale.ringed, look._replace(stroke=_RINGED.stroke, width=_RINGED.width)
                keys[meaning] = _RINGED
        elif core.failed or core.reason or readings:
            left_out = "Left out" if core.measured and kind == "prediction" else "Not measured"
            meaning = "A section failed" if core.failed else left_out
            look = keys[meaning] = _STATES[meaning]
        lines = (
            core.Index,
            core.patient and f"Patient {core.patient}",
            reading and reading.said,
            core.reason and f"Left out: {core.reason}",
        )
        x, y = (int(place) * _PITCH + _PITCH // 2 for place in (column, row))
        spots.append(_Spot(core.Index, x, y, core.label, look, "\n".join(filter(None, lines))))
        rows.append((core.Index, row + 1, column + 1, reading and reading.value, meaning, core.reason))
    data = pd.DataFrame(rows, columns=["region", "row", "column", kind, "mark", "reason"])
    return CoreMap(kind, block, spots, scale, keys, data, on_page)
