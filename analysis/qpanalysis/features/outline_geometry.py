"""Compiled measurements of closed outlines. A ring is its vertices as x + iy, without the first repeated.

These are plain loops on purpose: each NumPy function or array expression would add to the first call's
compile time.
"""

import numpy as np
from numpy.typing import NDArray

from qpanalysis.arrays import Floats, Integers, compiled

Ring = NDArray[np.complex128]

SHAPE_COLUMNS = 18
_LONGEST_STAIR_UM = 1.5  # the diagonal of a coarse pixel
_SMOOTHING_UM = 1.0
_CURVE_POINTS = 128
_PROTRUDING, _INDENTED = 2.0, -0.5  # curvature, in units of that of a circle with the same perimeter
_ROUNDING = 1e-7
_OBLIQUE = 1 - 0.6180339887j


def measure_rings(vertices: Ring, counts: Integers) -> Floats:
    """For closed rings laid end to end: every descriptor after the area, in order, then the orientation."""
    table = np.full((len(counts), SHAPE_COLUMNS), np.nan)
    ends = np.cumsum(counts)
    _measure(table, vertices - vertices[np.repeat(ends - counts, counts)], ends - counts, ends)
    table[:, -1] = np.degrees(table[:, -1]) % 180
    return table


@compiled
def _measure(table: Floats, vertices: Ring, starts: Integers, ends: Integers) -> None:
    for row in range(len(table)):
        if ends[row] - starts[row] < 4:
            continue
        drawn = _corners(vertices[starts[row] : ends[row] - 1])
        if len(drawn) < 3:
            continue
        signed_area = _moments(drawn)[0]
        area = abs(signed_area)
        for i in range(len(drawn) // 2 if signed_area < 0 else 0):
            drawn[i], drawn[-1 - i] = drawn[-1 - i], drawn[i]
        ring = _with_area(_without_stairs(drawn), area)
        _, _, polar_moment, anisotropy = _moments(ring)
        perimeter, hull = _perimeter(ring), _hull(ring)
        hull_area, hull_perimeter = _moments(hull)[0], _perimeter(hull)
        longest, shortest, elongation = _calipers(hull)
        curve = _with_area(_smooth_curve(ring, perimeter), area)
        mean, least, most, spread, protrusions, indentations = _curvature(curve)
        has_axis = abs(anisotropy) > 1e-6 * polar_moment
        values = (
            perimeter,
            4 * np.pi * area / perimeter**2,
            area / hull_area,
            hull_perimeter / perimeter,
            hull_area,
            hull_perimeter,
            longest,
            shortest,
            elongation,
            _box_dimension(curve),
            mean,
            least,
            most,
            spread,
            protrusions,
            indentations,
            polar_moment,
            np.arctan2(anisotropy.imag, anisotropy.real) / 2 if has_axis else np.nan,
        )
        for column in range(SHAPE_COLUMNS):
            table[row, column] = values[column]


@compiled
def _cross(a: complex, b: complex) -> float:
    return a.real * b.imag - a.imag * b.real


@compiled
def _square(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@compiled
def _perimeter(ring: Ring) -> float:
    total = 0.0
    for i in range(len(ring)):
        total += np.sqrt(_square(ring[i] - ring[i - 1]))
    return total


@compiled
def _moments(ring: Ring) -> tuple[float, complex, float, complex]:
    """Signed area, centroid, and the integrals of |z|² and z² over the inside."""
    area, first, polar, squared = 0.0, 0j, 0.0, 0j
    for i in range(len(ring)):
        a, b = ring[i - 1], ring[i]
        triangle = _cross(a, b) / 2
        area += triangle
        first += triangle * (a + b)
        polar += triangle * (_square(a) + _square(b) + (a * b.conjugate()).real)
        squared += triangle * (a * a + a * b + b * b)
    return area, first * (1 / (3 * area)), polar / 6, squared / 6


@compiled
def _with_area(ring: Ring, area: float) -> Ring:
    """Centre the ring on its centroid, and scale it to win back what smoothing took."""
    own_area, centroid, _, _ = _moments(ring)
    scale = np.sqrt(area / abs(own_area))
    for i in range(len(ring)):
        ring[i] = (ring[i] - centroid) * scale
    return ring


@compiled
def _corners(ring: Ring) -> Ring:
    """The ring without the vertices that repeat, or at which it does not turn."""
    corners, count, previous = np.empty(len(ring), np.complex128), 0, len(ring) - 1
    while previous > 0 and ring[previous] == ring[0]:
        previous -= 1
    before = ring[0] - ring[previous]
    for i in range(len(ring)):
        after = ring[i + 1 - len(ring)] - ring[i]
        if after != 0:
            if _cross(before, after) ** 2 > _ROUNDING**2 * _square(before) * _square(after):
                corners[count] = ring[i]
                count += 1
            before = after
    return corners[:count]


@compiled
def _without_stairs(ring: Ring) -> Ring:
    """Cut off the corners of pixel steps: short edges that turn left at one end and right at the other."""
    n = len(ring)
    longest = min(_LONGEST_STAIR_UM, _perimeter(ring) / 20) * (1 + _ROUNDING)
    left, cut = np.empty(n, np.int64), np.empty(n, np.int64)
    for i in range(n):
        left[i], cut[i] = _cross(ring[i] - ring[i - 1], ring[i + 1 - n] - ring[i]) > 0, False
    for i in range(n):
        if left[i] != left[i - 1] and _square(ring[i] - ring[i - 1]) < longest**2:
            cut[i] = cut[i - 1] = True
    smooth, count = np.empty(2 * n, np.complex128), 0
    for i in range(n):
        if cut[i] or cut[i - 1]:
            smooth[count] = (ring[i] + ring[i - 1]) * 0.5
            count += 1
        if not cut[i]:
            smooth[count] = ring[i]
            count += 1
    return smooth[:count]


@compiled
def _hull(ring: Ring) -> Ring:
    """Andrew's monotone chain."""
    ordered, hull, count = _sorted(ring), np.empty(2 * len(ring), np.complex128), 0
    for backwards in range(2):
        first = count
        for i in range(len(ring)):
            z = ordered[-1 - i if backwards else i]
            while count > first + 1 and _cross(hull[count - 1] - hull[count - 2], z - hull[count - 1]) <= 0:
                count -= 1
            hull[count] = z
            count += 1
        count -= 1
    return hull[:count]


@compiled
def _sorted(ring: Ring) -> Ring:
    """Shell's sort, along an oblique axis on which no two vertices tie."""
    ordered, gap = np.empty(len(ring), np.complex128), len(ring)
    for i in range(len(ring)):
        ordered[i] = ring[i]
    while gap > 1:
        gap = gap // 3 + 1
        for i in range(gap, len(ring)):
            z, place = ordered[i], i
            while place >= gap and ((ordered[place - gap] - z) * _OBLIQUE).real > 0:
                ordered[place], place = ordered[place - gap], place - gap
            ordered[place] = z
    return ordered


@compiled
def _furthest(ring: Ring) -> int:
    furthest = 0
    for i in range(len(ring)):
        if _square(ring[i]) > _square(ring[furthest]):
            furthest = i
    return furthest


@compiled
def _calipers(hull: Ring) -> tuple[float, float, float]:
    """The widest and narrowest width, and the smallest rectangle's side ratio: the least, if several tie."""
    longest, shortest, least_area, elongation = 0.0, np.inf, np.inf, np.inf
    for edge in range(len(hull)):
        direction = hull[edge] - hull[edge - 1]
        turn = direction.conjugate() * (1 / np.sqrt(_square(direction)))
        behind = ahead = height = 0.0
        for vertex in hull:
            z = (vertex - hull[edge]) * turn
            behind, ahead, height = min(behind, z.real), max(ahead, z.real), max(height, z.imag)
            longest = max(longest, _square(z))
        width, shortest = ahead - behind, min(shortest, height)
        ratio = max(width, height) / min(width, height)
        if width * height < least_area * (1 - _ROUNDING):
            least_area, elongation = width * height, ratio
        elif width * height < least_area * (1 + _ROUNDING):
            elongation = min(elongation, ratio)
    return np.sqrt(longest), shortest, elongation


@compiled
def _smooth_curve(ring: Ring, perimeter: float) -> Ring:
    """Evenly spaced points under a Gaussian, in a frame set by the vertex furthest from the centroid."""
    n, step = _CURVE_POINTS, perimeter / _CURVE_POINTS
    vertex = _furthest(ring)
    turn = ring[vertex].conjugate() * (1 / abs(ring[vertex]))
    even, passed, length, edge = np.empty(3 * n, np.complex128), 0.0, 0.0, 0j
    vertex -= len(ring)
    for i in range(n):
        while passed + length <= i * step:
            passed, vertex = passed + length, vertex + 1
            edge = ring[vertex] - ring[vertex - 1]
            length = np.sqrt(_square(edge))
        even[i] = even[i + n] = even[i + 2 * n] = (
            ring[vertex - 1] + edge * ((i * step - passed) / length)
        ) * turn
    sigma = min(max(_SMOOTHING_UM / step, n / 64), n / 16)
    curve = np.empty(n, np.complex128)
    curve.fill(0)
    source, target = even.view(np.float64), curve.view(np.float64)
    for shift in range(-int(4 * sigma), int(4 * sigma) + 1):
        weight, shifted = np.exp(-0.5 * shift * shift / (sigma * sigma)), source[2 * (n + shift) :]
        for i in range(2 * n):
            target[i] += weight * shifted[i]
    return curve


@compiled
def _curvature(curve: Ring) -> tuple[float, float, float, float, float, float]:
    """Its mean, least, greatest and SD, and the counts of protrusions and indentations."""
    circle, previous = 2 * np.pi / _perimeter(curve), _curvature_at(curve, len(curve) - 1)
    origin, least, most = previous, previous, previous
    total = squares = protrusions = indentations = 0.0
    for i in range(len(curve)):
        here = _curvature_at(curve, i)
        total, squares = total + (here - origin), squares + (here - origin) * (here - origin)
        least, most = min(least, here), max(most, here)
        protrusions += here > _PROTRUDING * circle >= previous
        indentations += here < _INDENTED * circle <= previous
        previous = here
    mean = total / len(curve)
    spread = np.sqrt(max(squares / len(curve) - mean * mean, 0.0))
    return origin + mean, least, most, spread, protrusions, indentations


@compiled
def _curvature_at(curve: Ring, i: int) -> float:
    """That of the circle through three points in a row; negative where the curve is concave."""
    before, after = curve[i - 1] - curve[i - 2], curve[i] - curve[i - 1]
    return float(
        2 * _cross(before, after) / np.sqrt(_square(before) * _square(after) * _square(before + after))
    )


@compiled
def _box_dimension(curve: Ring) -> float:
    """From the boxes of 4 and 16 pixels that the curve meets, in a 46-pixel picture held as rows of bits.

    Widening the picture by a box and counting its bits sums the box count over every offset of the grid.
    """
    scale = 23 / abs(curve[_furthest(curve)]) * (1 - _ROUNDING)
    rows, small, large = np.empty(64, np.int64), 0, 0
    for angle in range(1, 8, 2):
        rows.fill(0)
        turn = complex(np.cos(np.pi * angle / 16), np.sin(np.pi * angle / 16)) * scale
        for i in range(len(curve)):
            start, edge = curve[i - 1] * turn + (23 + 23j), (curve[i] - curve[i - 1]) * turn
            for along in (0.125, 0.375, 0.625, 0.875):
                rows[int(start.imag + along * edge.imag)] |= 1 << int(start.real + along * edge.real)
        for side in (1, 2, 4, 8):
            for row in range(63, -1, -1):
                bits = rows[row] | (rows[row - side] if row >= side else 0)
                rows[row] = bits | bits << side
            if side == 2:
                small += _count_bits(rows)
        large += _count_bits(rows)
    return float(np.log((small / 4**2) / (large / 16**2)) / np.log(4))


@compiled
def _count_bits(rows: Integers) -> int:
    total = 0
    for bits in rows:
        count = 0
        while bits:
            bits &= bits - 1
            count += 1
        total += count
    return total
