"""How a section lies on its slide, and how its grid of cores lines up with the block's map."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpanalysis.arrays import Flags

# Each takes a grid as it appears on the slide to the grid as the map draws it.
MOUNTINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "upright": lambda grid: grid,
    "turned right": lambda grid: np.rot90(grid, 1),
    "turned round": lambda grid: np.rot90(grid, 2),
    "turned left": lambda grid: np.rot90(grid, 3),
    "mirrored": np.fliplr,
    "mirrored and turned right": lambda grid: np.fliplr(np.rot90(grid, 1)),
    "mirrored and turned round": np.flipud,
    "mirrored and turned left": lambda grid: np.fliplr(np.rot90(grid, 3)),
}
_LOST = 0.15  # the chance that a mapped core is absent from a section
_UNMAPPED = 0.02  # the chance of tissue where the map has none
_DECISIVE = math.log(20)


def offset_on_map(present: Flags, filled: Flags) -> tuple[int, int] | None:
    """What to add to a row and column of the grid to get the map's; None if the two differ in size.

    Wholly empty outer rows and columns may be absent from either.
    """
    if present.shape == filled.shape:
        return 0, 0
    if not present.any() or not filled.any():
        return None
    on_slide, on_map = np.argwhere(present), np.argwhere(filled)
    if (np.ptp(on_slide, axis=0) != np.ptp(on_map, axis=0)).any():
        return None
    rows, columns = on_map.min(axis=0) - on_slide.min(axis=0)
    return int(rows), int(columns)


def likelier_mounting(present: Flags, filled: Flags) -> str | None:
    """Any mounting under which the empty places fit the map far better than they do upright."""
    fits = {name: _log_likelihood(turn(present), filled) for name, turn in MOUNTINGS.items()}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] > fits["upright"] + _DECISIVE else None


def _log_likelihood(present: Flags, filled: Flags) -> float:
    if (offset := offset_on_map(present, filled)) is None:
        return -math.inf
    on_map = np.zeros_like(filled)
    on_map[tuple((np.argwhere(present) + offset).T)] = True
    chance = np.where(filled, 1 - _LOST, _UNMAPPED)
    return float(np.log(np.where(on_map, chance, 1 - chance)).sum())
