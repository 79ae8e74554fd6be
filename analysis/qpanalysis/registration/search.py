"""The rough pose of one section on another: every angle, both faces, every shift."""

import functools
import itertools

import numpy as np
from scipy import fft, ndimage, sparse

from qpanalysis.arrays import Floats
from qpanalysis.registration.sections import COARSEST_SIDE, Frame, Portrait
from qpanalysis.registration.similarity import describe
from qpanalysis.registration.transforms import Transform, turn

_ANGLES_DEG = np.arange(0.0, 360, 6)
_PADDED_SIDE = 96  # so shifts of up to half the frame are told apart
_MOST_POSES = 6


def likely_poses(fixed: Portrait, moving: Portrait, scales: list[float]) -> list[Transform]:
    """The best few poses, best first. A scale is fixed pixels for each moving pixel."""
    found = sorted(itertools.chain(*(_peaks(fixed, moving, scale) for scale in scales)), key=lambda f: -f[0])
    return [pose for _, pose in found[:_MOST_POSES]]


def _peaks(fixed: Portrait, moving: Portrait, scale: float) -> list[tuple[float, Transform]]:
    """The poses that beat those at neighbouring angles, each with its lead over the typical angle."""
    span = max(fixed.frames[0].span, moving.frames[0].span * scale)
    frame = Frame(fixed.frames[0].centre, span, COARSEST_SIDE)
    centre = moving.frames[0].centre
    target = np.conj(_spectra(_features(fixed, frame)))
    upright = _features(moving, Frame(centre, span / scale, COARSEST_SIDE))
    heights, centres = [], []
    for mirrored in (False, True):
        face = np.array([upright[0], upright[1].conj()])[:, :, ::-1] if mirrored else upright
        turned = (_turns() @ face.reshape(2, -1).T).T.reshape(2, -1, COARSEST_SIDE, COARSEST_SIDE)
        turned[1] *= np.exp(2j * np.radians(_ANGLES_DEG))[:, None, None].astype(np.complex64)
        spectra = _spectra(turned)
        likeness = fft.ifft2(spectra[0] * target[0] + spectra[1] * target[1], overwrite_x=True).real
        likeness = likeness.reshape(len(_ANGLES_DEG), -1)
        heights.append(likeness.max(axis=1) / likeness.std())
        row, column = np.divmod(likeness.argmax(axis=1), _PADDED_SIDE)
        shifts = fft.fftfreq(_PADDED_SIDE, 1 / _PADDED_SIDE)[np.column_stack([column, row])]
        centres.append(frame.centre - shifts * frame.spacing)
    lead = np.array(heights) - np.median(heights)
    peaks = np.argwhere(lead == ndimage.maximum_filter1d(lead, 5, mode="wrap"))
    return [
        (lead[face, at], Transform.about(scale * turn(_ANGLES_DEG[at], face), centre, centres[face][at]))
        for face, at in peaks
    ]


def _features(portrait: Portrait, frame: Frame) -> Floats:
    """Four real features as two complex images, which halves the transforms needed."""
    channels, scanned = portrait.view(frame)
    inside = frame.interior(portrait.hull)
    # The rim counts for half: it places a whole section, but a torn core's rim misleads.
    features = describe(channels, inside) + describe(channels, scanned) * ~inside[..., None] / 2
    return np.moveaxis(features.view(np.complex64), -1, 0)


def _spectra(images: Floats) -> Floats:
    return np.asarray(fft.fft2(images, (_PADDED_SIDE, _PADDED_SIDE)))


@functools.cache
def _turns() -> sparse.csr_array:
    """The matrix that turns a flattened image to every angle at once, by bilinear interpolation."""
    frame = Frame(np.zeros(2), COARSEST_SIDE, COARSEST_SIDE)
    sources = frame.indices(np.concatenate([frame.points().reshape(-1, 2) @ turn(a) for a in _ANGLES_DEG]))
    corners = np.floor(sources).astype(np.int32)[:, None] + np.array(
        [[0, 0], [0, 1], [1, 0], [1, 1]], np.int32
    )
    weights = np.prod(1 - np.abs(corners - sources[:, None]), axis=2).astype(np.float32)
    pixel, corner = np.nonzero(((corners >= 0) & (corners < COARSEST_SIDE)).all(axis=2))
    columns = corners[pixel, corner] @ [1, COARSEST_SIDE]
    return sparse.csr_array((weights[pixel, corner], (pixel, columns)), (len(sources), COARSEST_SIDE**2))
