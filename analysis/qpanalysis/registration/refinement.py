"""From a rough pose to a fine one: rigid, then affine, then non-rigid, while the evidence supports it.

The evidence is held out. Tiles are coloured like a chessboard; a correction is fitted on one colour and
scored on the other, so a freer model that only chases noise gains nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy import ndimage

from qpanalysis.arrays import Flags, Floats
from qpanalysis.registration.elastic import relax
from qpanalysis.registration.sections import Frame, Portrait
from qpanalysis.registration.similarity import (
    TILE_PX,
    agreement,
    best_shifts,
    describe,
    scores_at,
    tile_scores,
)
from qpanalysis.registration.transforms import Transform, Warp

Model = Literal["rigid", "affine", "nonrigid"]
MODELS: tuple[Model, ...] = ("rigid", "affine", "nonrigid")

_REACH_PX = 4
_POOLED_TILES = 1.2
_SMOOTHING_TILES = (4.0, 2.0, 1.0)  # of ever freer warps
_CHANCE_Z = 2.5  # a best match scores about this much in pure noise
_NODE_PX = 4
_MOST_NODES = 128
_LEVELS_AT_ONCE = 3
_FINEST_BEND_UM = 50.0  # spans several nuclei
_SAME_NUCLEI = 0.35  # the agreement at which two sections clearly share their nuclei
_ROUNDS = 4  # at most, at each resolution
_SETTLED_PX = 0.15
_LEAST_T = {"affine": 1.0, "nonrigid": 2.0}  # the paired t statistic that admits a freer model


@dataclass(frozen=True)
class Fit:
    transform: Transform
    model: Model = "rigid"


@dataclass(frozen=True)
class _Correction:
    """Where the tiles, counted in pixels from the frame's centre, find their match."""

    model: Model
    matrix: Floats  # 3 × 2, to multiply rows of x, y, 1
    bend: Floats | None = None

    def shifts(self, tiles: Floats) -> Floats:
        straight = tiles @ self.matrix - tiles[..., :2]
        return straight if self.bend is None else straight + self.bend


def refine(
    fixed: Portrait, moving: Portrait, fit: Fit, frame: Frame, freest: Model, *, free_scale: bool
) -> Fit:
    """Improve a fit at the resolution of a frame on the fixed image, by matching tiles."""
    target = fixed.features(frame)
    nodes = Frame(frame.centre, frame.span, frame.side // TILE_PX)
    tiles = np.dstack([(nodes.points() - frame.centre) / frame.spacing, np.ones((nodes.side, nodes.side))])
    black = _chessboard(nodes.side)

    for _ in range(_ROUNDS):
        moved = describe(*moving.view(frame, fit.transform))
        scores, least = tile_scores(target, moved, _REACH_PX), _least_smoothing(fixed, frame, moved)
        sigmas = [sigma for sigma in _SMOOTHING_TILES if freest == "nonrigid" and sigma >= least]
        corrections = partial(_corrections, tiles, freest, sigmas, free_scale)
        informative = np.abs(scores).max(axis=(2, 3)) > 0.02
        if informative.sum() < 8:
            break
        from_black, from_white = (corrections(scores * half[..., None, None]) for half in (black, ~black))
        held_out = [
            scores_at(scores, np.where(black[..., None], of_white.shifts(tiles), of_black.shifts(tiles)))
            for of_black, of_white in zip(from_black, from_white, strict=True)
        ]
        chosen, best = None, scores[..., _REACH_PX, _REACH_PX]
        for index, (correction, score) in enumerate(zip(from_black, held_out, strict=True)):
            admitted = correction.bend is None and MODELS.index(correction.model) <= MODELS.index(fit.model)
            if _clear((score - best)[informative], 0 if admitted else _LEAST_T[correction.model]):
                chosen, best = index, score
        if chosen is None:
            break
        correction = corrections(scores)[chosen]
        model = max(fit.model, correction.model, key=MODELS.index)
        fit = Fit(_corrected(fit.transform, correction, nodes), model)
        if np.linalg.norm(correction.shifts(tiles)[informative], axis=1).mean() < _SETTLED_PX:
            break
    return fit


def relaxed(fixed: Portrait, moving: Portrait, fit: Fit, frame: Frame) -> Fit:
    """The fit after an elastic step, unless it has no warp yet and held-out tiles do not gain by one."""
    if _least_smoothing(fixed, frame, describe(*moving.view(frame, fit.transform))) > 1:
        return fit
    straight, warp = replace(fit.transform, warp=None), fit.transform.warp
    frames = [own for own in fixed.frames[1:] if own.side <= frame.side][-_LEVELS_AT_ONCE:]
    levels = [(fixed.features(own), describe(*moving.view(own, straight))) for own in frames]
    target, source = levels[-1]
    nodes = Frame(frame.centre, frame.span, min(frame.side // _NODE_PX, _MOST_NODES))
    points = nodes.points()
    start = warp.at(points) / frame.spacing if warp else np.zeros_like(points)

    def bent(levels: list[tuple[Floats, Floats]]) -> Transform:
        found = Warp(points[0, 0], nodes.spacing, relax(levels, start) * frame.spacing)
        return replace(straight, warp=found.without_folds())

    if fit.model != "nonrigid":
        black = _chessboard(frame.side // TILE_PX)
        # A margin keeps the features of the tiles shown from reaching into those held out.
        shown = np.kron(black, np.pad(np.ones((TILE_PX - 2, TILE_PX - 2), np.float32), 1))
        trial = describe(*moving.view(frame, bent([(2 * target * shown[..., None], source)])))
        gains = tile_scores(target, trial - source, 0)[~black, 0, 0]
        if not _clear(gains[gains != 0], _LEAST_T["nonrigid"]):
            return fit
    return Fit(bent(levels), "nonrigid")


def _least_smoothing(fixed: Portrait, frame: Frame, moved: Floats) -> float:
    """In tiles. A finer warp would draw unrelated nuclei together, which looks like co-localisation."""
    um = fixed.section.pixel_size_um
    if um is None or agreement(fixed.features(frame), moved)[1] >= _SAME_NUCLEI:
        return 0.0
    return _FINEST_BEND_UM / (TILE_PX * frame.spacing * um)


def _chessboard(side: int) -> Flags:
    return np.asarray(np.indices((side, side)).sum(axis=0) % 2 == 0)


def _clear(gains: Floats, least_t: float) -> bool:
    return len(gains) > 1 and bool(gains.mean() * np.sqrt(len(gains)) > least_t * gains.std())


def _corrections(
    tiles: Floats, freest: Model, sigmas: list[float], free_scale: bool, scores: Floats
) -> list[_Correction]:
    """Ever freer fits to the tiles' best shifts, each discounting the tiles that disagree with it."""
    shifts, z = best_shifts(scores, _POOLED_TILES)
    points, matches = tiles.reshape(-1, 3), (tiles[..., :2] + shifts).reshape(-1, 2)
    trust = np.clip(z - 1, 1e-3, 4) ** 2

    def robustly(model: Model, solve: Callable[[Floats], Floats]) -> _Correction:
        found = _Correction(model, solve(trust.ravel()))
        for tolerance_px in (4, 2, 1, 1):
            weights = trust * _inliers(shifts - found.shifts(tiles), tolerance_px)
            found = _Correction(model, solve(weights.ravel()))
        return found

    found = [robustly("rigid", lambda weights: _rigid(points, matches, weights, free_scale))]
    if freest != "rigid":
        found.append(robustly("affine", lambda weights: _affine(points, matches, weights, found[0].matrix)))
    bend = np.zeros_like(shifts)
    for sigma in sigmas:
        shifts, z = best_shifts(scores, sigma)
        rest = shifts - found[-1].shifts(tiles)
        weights = (np.clip(z - _CHANCE_Z, 0, 3) ** 2 * _inliers(rest, 4))[..., None]
        stack = np.dstack([weights, weights * rest])
        stack = ndimage.gaussian_filter(stack, sigma, axes=(0, 1), mode="constant")
        # Where nothing matches clearly, the stiffer fit stands.
        bend = bend + stack[..., 1:] / (stack[..., :1] + 0.3)
        found.append(_Correction("nonrigid", found[1].matrix, bend))
    return found


def _inliers(misfit: Floats, tolerance_px: float) -> Floats:
    return np.asarray(1 / (1 + (misfit**2).sum(axis=2) / tolerance_px**2) ** 2)


def _rigid(points: Floats, matches: Floats, weights: Floats, free_scale: bool) -> Floats:
    own, other, weights = points[:, :2] @ [1, 1j], matches @ [1, 1j], weights / weights.sum()
    centred = own - weights @ own
    factor = (weights @ (centred.conj() * other) + 1) / (weights @ np.abs(centred) ** 2 + 1)
    factor /= 1 if free_scale else abs(factor)
    rows = np.array([factor, 1j * factor, weights @ (other - factor * own)])
    return np.column_stack([rows.real, rows.imag])


def _affine(points: Floats, matches: Floats, weights: Floats, prior: Floats) -> Floats:
    """Least squares, drawn slightly to `prior` so that a thin strip of tissue cannot collapse."""
    weighted, ridge = points.T * weights / weights.sum(), np.diag([4.0, 4.0, 0.0])
    return np.asarray(np.linalg.solve(weighted @ points + ridge, weighted @ matches + ridge @ prior))


def _corrected(transform: Transform, correction: _Correction, nodes: Frame) -> Transform:
    pixel = nodes.spacing / TILE_PX
    undo = np.linalg.inv(correction.matrix[:2].T)
    shift = undo @ (transform.shift - nodes.centre - correction.matrix[2] * pixel) + nodes.centre
    warp = transform.warp
    if correction.bend is not None:
        bend = Warp(nodes.points()[0, 0], nodes.spacing, correction.bend * pixel)
        fine = Frame(nodes.centre, nodes.span, max(nodes.side, len(warp.displacements) if warp else 0))
        points = fine.points()
        total = bend.at(points)
        total += warp.at(points + total) if warp else 0
        warp = Warp(points[0, 0], fine.spacing, total).without_folds()
    return Transform(undo @ transform.linear, shift, warp)
