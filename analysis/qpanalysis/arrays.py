"""Names for the kinds of array that pass between modules, and the compiler for loops over them."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Shapes = NDArray[np.object_]  # Shapely geometries
Rgb = NDArray[np.uint8]  # rows, columns, 3

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def ratio(part: float, whole: float) -> float:
    """NaN, never 0, where there is no whole."""
    return float(part / whole) if whole else np.nan


def compiled(loop: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile a hot loop on first use, and keep the machine code on disk."""
    import numba

    return cast(Callable[_Arguments, _Result], numba.njit(cache=True, nogil=True, error_model="numpy")(loop))
