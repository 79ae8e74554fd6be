"""Which core on one slide is which on another, when a section was mounted turned or mirrored.

A core is known by its place, a row and a column, so the scans' resolutions do not matter.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from qpanalysis.arrays import Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.registration.pairs import register
from qpanalysis.registration.sections import TissueSection
from qpanalysis.segmentation.cores import MOST_CORES

Place = tuple[int, int]  # row, column

_MOST_UNMATCHED_SHARE = 0.2
_PLACEMENTS_TRIED = 24
_PROBES = 6


@dataclass(frozen=True)
class Placement:
    """From a place on the moving grid to one on the fixed: mirror the columns, turn clockwise, shift."""

    quarter_turns: int = 0
    mirrored: bool = False
    rows: int = 0
    columns: int = 0

    def __call__(self, place: Place) -> Place:
        row, column = place[0], -place[1] if self.mirrored else place[1]
        for _ in range(self.quarter_turns % 4):
            row, column = column, -row
        return row + self.rows, column + self.columns

    def __str__(self) -> str:
        turned = f"turned by {90 * self.quarter_turns}°" if self.quarter_turns else "upright"
        return f"mirrored and {turned}" if self.mirrored else turned


@dataclass(frozen=True)
class GridMatch:
    placement: Placement | None  # None when the match is ambiguous: a wrong match is a wrong patient
    reason: str


def match_layouts(fixed: Collection[Place], moving: Collection[Place]) -> GridMatch:
    """Match two grids by their gaps alone, given the places that hold a core."""
    (unmatched, best), (of_rival, rival) = _ranked(fixed, moving)[:2]
    if unmatched > _MOST_UNMATCHED_SHARE * (len(fixed) + len(moving)):
        return GridMatch(None, f"the layouts differ: at best, {unmatched} cores have no partner")
    # Cores lost at random can favour a wrong placement by chance, and the more so the more are lost.
    if of_rival - unmatched < 4 * np.sqrt(unmatched + 4):
        return GridMatch(None, f"the gaps do not tell one placement ({best}) from another ({rival})")
    return GridMatch(best, f"the gaps show that the section is {best}")


def match_cores(fixed: Mapping[Place, TissueSection], moving: Mapping[Place, TissueSection]) -> GridMatch:
    """Match two grids by registering a few cores under each placement that their gaps make likely."""
    by_layout = match_layouts(fixed, moving)
    for _, placement in _ranked(fixed, moving)[:_PLACEMENTS_TRIED]:
        areas = {
            place: section.tissue.area * fixed[placement(place)].tissue.area
            for place, section in moving.items()
            if placement(place) in fixed
        }
        probes = _spread_out([place for place in sorted(areas) if areas[place] > max(areas.values()) / 4])
        needed = 2 if placement == by_layout.placement else max(2, np.ceil(2 / 3 * len(probes)))
        passed: list[Place] = []
        for tried, place in enumerate(probes):
            if len(passed) + len(probes) - tried < needed:
                break
            if register(fixed[placement(place)], moving[place], "affine").verdict.passed:
                passed.append(place)
            # Cores along one line would also match in a mirror.
            if len(passed) >= needed and (placement == by_layout.placement or _rank(passed) == _rank(moving)):
                agreed = f"{len(passed)} of {tried + 1} cores tried"
                return GridMatch(placement, f"the section is {placement}: the tissue matches in {agreed}")
    return GridMatch(
        None, f"under no likely placement does the tissue of the cores match; {by_layout.reason}"
    )


def _ranked(fixed: Collection[Place], moving: Collection[Place]) -> list[tuple[int, Placement]]:
    """The likeliest placements, each with the number of cores that it leaves without a partner."""
    if not (0 < len(fixed) <= MOST_CORES and 0 < len(moving) <= MOST_CORES):
        raise AnalysisError(f"each grid needs 1 to {MOST_CORES} cores, not {len(fixed)} and {len(moving)}")
    targets, found = np.array(list(fixed)) @ [1, 1j], []
    for mirrored, quarter_turns in itertools.product((False, True), range(4)):
        turned = np.array([Placement(quarter_turns, mirrored)(place) for place in moving]) @ [1, 1j]
        shifts, paired = np.unique(targets[:, None] - turned, return_counts=True)
        for index in np.argsort(-paired, kind="stable")[:_PLACEMENTS_TRIED]:
            placement = Placement(quarter_turns, mirrored, int(shifts[index].real), int(shifts[index].imag))
            found.append((len(fixed) + len(moving) - 2 * int(paired[index]), placement))
    return sorted(found, key=lambda entry: entry[0])


def _spread_out(places: list[Place]) -> list[Place]:
    """Each as far as can be from those before it, so that no part of the grid goes unchecked."""
    chosen = places[:1]
    while len(chosen) < min(_PROBES, len(places)):
        chosen.append(places[cdist(places, chosen).min(axis=1).argmax()])
    return chosen


def _rank(places: Collection[Place]) -> int:
    """1 for places along a line, 2 for places across a plane."""
    points: Integers = np.array(list(places))
    return int(np.linalg.matrix_rank(points - points[0]))
