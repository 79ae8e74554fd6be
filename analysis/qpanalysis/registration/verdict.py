"""Whether a registration can be trusted."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy import fft, ndimage

from qpanalysis.arrays import Floats, ratio
from qpanalysis.registration.sections import Frame, Portrait, halved, known_scale
from qpanalysis.registration.similarity import TILE_PX, best_shifts, describe, tile_scores
from qpanalysis.registration.transforms import Transform
from qpanalysis.shapes import area_of

_LUCKY_PATCH = 0.3  # of the frame's span
_SWEEP = 1 / 12  # likewise
_USUAL_STRETCH = 0.05
_NUCLEUS_UM = 10.0
_REACH_PX = 6
_POOLED_TILES = 2.0
_JUDGED_LEVELS = 4


@dataclass(frozen=True)
class VerdictLimits:
    least_dice: float = 0.6
    least_evidence: float = 5.0
    most_error_um: float = 10.0
    most_error_share: float = 0.025  # of the tissue's width; the larger of the two limits applies


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    dice: float  # within the area that both images show
    evidence: float  # agreement of the structure inside the rim, in standard deviations above chance
    error_px: float  # of the fixed image: the misfit that remains, and the size of the finest shared detail
    error_um: float  # NaN without a pixel size


@dataclass(frozen=True)
class View:
    """Serial sections cut different nuclei, so their architecture may agree best without such specks."""

    frame: Frame
    speck_px: int = 0  # the widest speck to take out, at twice the frame's resolution

    def of(self, portrait: Portrait, transform: Transform | None = None) -> Floats:
        if not self.speck_px:
            return portrait.view(self.frame, transform)[0]
        finer, _ = portrait.view(replace(self.frame, side=2 * self.frame.side), transform)
        return halved(ndimage.grey_opening(finer, self.speck_px, axes=(1, 2)))


def dice(first: shapely.Geometry, second: shapely.Geometry) -> float:
    """Twice the shared area over the sum of both areas; NaN if neither has any."""
    return ratio(2 * first.intersection(second).area, first.area + second.area)


def judge(fixed: Portrait, moving: Portrait, transform: Transform, limits: VerdictLimits) -> Verdict:
    both_show = fixed.section.field.intersection(area_of(transform.shapes_to_fixed(moving.section.field)))
    moved = area_of(transform.shapes_to_fixed(moving.section.tissue))
    overlap = dice(fixed.section.tissue.intersection(both_show), moved.intersection(both_show))
    found = evidence_by_view(fixed, moving, transform, _JUDGED_LEVELS)
    evidence = max(found.values())
    view = [view for view, own in found.items() if own >= min(evidence, limits.least_evidence)][-1]
    # A warp leaves next to no misfit, right or wrong. The images vouch only for the detail that they share.
    error_px = float(np.hypot(_Interior(fixed, moving, transform, view).misfit_px(), view.frame.spacing))

    um = fixed.section.pixel_size_um or (moving.section.pixel_size_um or np.nan) / transform.scale
    width_px = float(np.ptp(np.reshape(fixed.hull.bounds, (2, 2)), axis=0).max())
    limit_px = float(np.fmax(limits.most_error_um / um, limits.most_error_share * width_px))
    error, limit = (f"{px:.1f} px" if np.isnan(um) else f"{px * um:.1f} µm" for px in (error_px, limit_px))
    fault = None
    if not evidence >= limits.least_evidence:
        fault = (
            f"the structure inside the tissue does not match (evidence {evidence:.1f}, "
            f"under {limits.least_evidence:g})"
        )
    elif not overlap >= limits.least_dice:
        fault = f"the sections share too little tissue (Dice {overlap:.2f}, under {limits.least_dice:g})"
    elif not error_px <= limit_px:
        fault = f"the sections are still {error} apart, over the limit of {limit}"
    reason = fault or f"the structure matches to {error}, with Dice {overlap:.2f}"
    return Verdict(fault is None, reason, overlap, evidence, error_px, error_px * um)


def evidence_by_view(
    fixed: Portrait, moving: Portrait, transform: Transform, levels: int
) -> dict[View, float]:
    """The evidence that the sections match, in ever finer views."""
    # A warp can make even unrelated tissues agree, so only its broad sweep counts, and only for finer detail.
    straight = replace(transform, warp=None)
    swept = replace(transform, warp=transform.warp and transform.warp.smoothed(_SWEEP * fixed.frames[0].span))
    coarsest, um = fixed.frames[0], fixed.section.pixel_size_um
    speck_px = max(3, int(2 * _NUCLEUS_UM / um / coarsest.spacing) | 1) if um else 3
    views = [View(coarsest, speck_px), *(View(frame) for frame in fixed.frames[:levels])]
    return {
        view: _Interior(fixed, moving, straight if view.frame is coarsest else swept, view).evidence()
        for view in views
    }


def _stretch(transform: Transform, scale: float) -> float:
    """The largest change of length in any direction, as a share."""
    return float(np.abs(np.linalg.svdvals(transform.linear) / scale - 1).max())


class _Interior:
    """The structure of both sections away from their rims, since any two round cores share a rim."""

    def __init__(self, fixed: Portrait, moving: Portrait, transform: Transform, view: View) -> None:
        shared = fixed.hull.intersection(transform.shapes_to_fixed(moving.hull).convex_hull)
        self._frame, self._inside = view.frame, view.frame.interior(shared)
        # One hole can always be laid on another, and two by a change of size. So the best do not count.
        scale = known_scale(fixed.section, moving.section)
        self._lucky_patches = 1 if scale and _stretch(transform, scale) <= _USUAL_STRETCH else 2
        self._fixed = describe(view.of(fixed), self._inside)
        self._moving = describe(view.of(moving, transform), self._inside)

    def evidence(self) -> float:
        """The sections' correlation, over its spread when one is slid across the other."""
        if not self._inside.any():
            return 0.0
        first, second = (self._centred(features) for features in (self._fixed, self._moving))
        counted, width = self._inside, int(len(self._inside) * _LUCKY_PATCH) | 1
        products = (first * second).sum(axis=0)
        for _ in range(self._lucky_patches):
            local = ndimage.uniform_filter(products * counted, width, mode="constant")
            luckiest = np.array(np.unravel_index(local.argmax(), local.shape))[:, None, None]
            counted = counted & (np.abs(np.indices(local.shape) - luckiest) > width // 2).any(axis=0)
        slid = fft.irfft2((fft.rfft2(first * counted) * fft.rfft2(second * counted).conj()).sum(axis=0))
        spread = np.sqrt((slid**2).sum() / max(counted.sum(), 1))
        return float(slid[0, 0] / spread) if spread else 0.0

    def _centred(self, features: Floats) -> Floats:
        return np.asarray(np.moveaxis(features - features[self._inside].mean(axis=0), -1, 0) * self._inside)

    def misfit_px(self) -> float:
        """How far the median patch lies from its best match."""
        shifts, z = best_shifts(tile_scores(self._fixed, self._moving, _REACH_PX), _POOLED_TILES)
        weights = np.maximum(z - 1, 0) * self._inside[TILE_PX // 2 :: TILE_PX, TILE_PX // 2 :: TILE_PX]
        if not weights.any():
            return np.nan
        distances = np.linalg.norm(shifts, axis=2) * self._frame.spacing
        return float(np.quantile(distances, 0.5, weights=weights, method="inverted_cdf"))
