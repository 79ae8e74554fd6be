"""How alike two differently stained sections look, tile by tile and shift by shift."""

import numpy as np

from qpanalysis.arrays import Flags, Floats, compiled
from qpanalysis.registration.rasters import blurred, gaussian

TILE_PX = 8
_NOISE = 0.01  # contrast fainter than this is not amplified


def describe(channels: Floats, valid: Flags) -> Floats:
    """Structure with the staining taken out: rows × columns × 4, zero where not valid.

    Two values are each channel's local contrast. Two are the direction of edges, as a doubled angle,
    which stays the same where one stain is dark and the other pale.
    """
    channels, weight = channels.astype(np.float32), valid.astype(np.float32)

    def smoothed(images: Floats, sigma: float) -> Floats:
        # Normalised, so that the end of the valid area is no edge.
        stack = blurred(np.array([weight, *images * weight]), gaussian(sigma))
        return np.asarray(stack[1:] / np.maximum(stack[0], 1e-3))

    smooth = smoothed(channels, 0.8)
    contrast = smooth - smoothed(channels, 2.5)
    down, right = np.gradient(smooth, axis=(1, 2))
    edges = [(right**2 - down**2).sum(axis=0), 2 * (right * down).sum(axis=0)]
    energy = np.array([*contrast**2, (right**2 + down**2).sum(axis=0)]) * weight
    floor = 0.2 * energy.sum(axis=(1, 2), keepdims=True) / max(weight.sum(), 1) + _NOISE**2
    usual = (energy + blurred(energy, np.full(9, 1 / 9))) / 2 + floor
    features = [*contrast / np.sqrt(2 * usual[:2]), *edges / usual[2]]
    return np.stack(features, -1, dtype=np.float32) * weight[..., None]


def agreement(fixed: Floats, moving: Floats) -> tuple[Floats, float]:
    """The local slope of one section's features on the other's, from 0 to 1; and its median in the tissue."""
    shared, own = blurred(np.array([np.vecdot(fixed, moving), np.vecdot(moving, moving)]), gaussian(TILE_PX))
    slope = np.clip(shared / (own + 0.01), 0, 1)
    return slope, float(np.median(slope[own >= own.mean() / 2]))


def tile_scores(fixed: Floats, moving: Floats, reach: int) -> Floats:
    """Each tile's likeness to `moving` at each shift up to `reach`: tile row × tile column × dy × dx."""
    tiles, width = len(fixed) // TILE_PX, 2 * reach + 1
    padded = np.pad(moving, ((reach, reach), (reach, reach), (0, 0)))
    own, other = (np.ascontiguousarray(f, np.float32).reshape(len(f), -1) for f in (fixed, padded))
    scores = np.zeros((tiles, tiles, width, width), np.float32)
    _add_products(own, other, np.zeros(own.shape[1], np.float32), scores)
    return scores / TILE_PX**2


@compiled
def _add_products(fixed: Floats, padded: Floats, sums: Floats, scores: Floats) -> None:
    """Whole rows of interleaved features at a time, which the processor can multiply in parallel."""
    tiles, width = len(scores), scores.shape[2]
    run = len(sums) // tiles
    for tile_row in range(tiles):
        for dy in range(width):
            for dx in range(width):
                for row in range(tile_row * TILE_PX, (tile_row + 1) * TILE_PX):
                    own, other = fixed[row], padded[row + dy, dx * run // TILE_PX :]
                    for column in range(len(sums)):
                        sums[column] += own[column] * other[column]
                for tile in range(tiles):
                    total, part = 0.0, sums[tile * run :]
                    for column in range(run):
                        total += part[column]
                        part[column] = 0
                    scores[tile_row, tile, dy, dx] = total


def best_shifts(scores: Floats, pooled_tiles: float) -> tuple[Floats, Floats]:
    """Where each tile and its neighbours fit best, as x and y in pixels; and that fit's z-score."""
    nodes = np.arange(len(scores), dtype=np.float32)
    kernel = np.exp(-0.5 * np.minimum((nodes[:, None] - nodes) / pooled_tiles, 6) ** 2)
    across = (kernel @ scores.reshape(len(nodes), -1)).reshape(len(nodes), len(nodes), -1)
    pooled, variance = kernel @ across, kernel**2 @ _variances(scores) @ kernel**2
    tiles, width = len(scores), scores.shape[2]
    surfaces = pooled.reshape(-1, width, width)
    each = np.arange(len(surfaces))
    row, column = np.divmod(surfaces.reshape(len(each), -1).argmax(axis=1), width)
    y, x = np.clip([row, column], 1, width - 2)
    peak = surfaces[each, y, x]

    def vertex(before: Floats, after: Floats) -> Floats:
        return np.asarray((after - before) / (2 * np.maximum(2 * peak - before - after, 1e-9))).clip(-1, 1)

    shift_x = x + vertex(surfaces[each, y, x - 1], surfaces[each, y, x + 1])
    shift_y = y + vertex(surfaces[each, y - 1, x], surfaces[each, y + 1, x])
    lead = (peak - surfaces.mean(axis=(1, 2))).reshape(tiles, tiles)
    shifts = np.column_stack([shift_x, shift_y]) - width // 2
    return shifts.reshape(tiles, tiles, 2), lead / np.sqrt(variance + 1e-4)


def _variances(scores: Floats) -> Floats:
    flat = scores.reshape(*scores.shape[:2], -1)
    return np.asarray(np.maximum(np.vecdot(flat, flat) / flat.shape[2] - flat.mean(axis=2) ** 2, 0))


def scores_at(scores: Floats, shifts: Floats) -> Floats:
    """Each tile's score at its own shift. Cubic, since a linear estimate would favour whole pixels."""
    width = scores.shape[2]
    distance = np.abs(np.clip(shifts + width // 2, 0, width - 1)[..., None] - np.arange(width))
    near, far = (1.5 * distance - 2.5) * distance**2 + 1, -0.5 * (distance - 1) * (distance - 2) ** 2
    weights = np.where(distance < 1, near, np.where(distance < 2, far, 0))
    return np.asarray((weights[..., 1, None, :] @ scores @ weights[..., 0, :, None])[..., 0, 0])
