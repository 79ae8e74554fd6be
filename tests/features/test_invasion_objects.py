import numpy as np
import pandas as pd
import pytest
from plain_invasion import UM, plain_appearance, plain_shapes
from scipy import ndimage, special

from qpanalysis.invasion import objects
from qpanalysis.invasion.masks import grown, pieces


def blobs(seed, sigma):
    """Ragged objects with holes, which touch each other and the picture's edge."""
    generator = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(generator.normal(size=(50, 70)), sigma) > 0.01
    left = pieces(mask[:, :30], 2, np.inf, np.ones((3, 3)))
    right = pieces(mask[:, 30:], 2, np.inf)
    return np.hstack([left, np.where(right > 0, right + left.max(), 0)])


def zernike_by_jacobi(mask, radius, centre):
    z = (np.argwhere(mask) - centre) @ [1j, 1] / radius
    return [
        abs(np.mean(z**m * special.eval_jacobi((n - m) // 2, m, 0, 1 - 2 * abs(z) ** 2))) * (n + 1) / np.pi
        for n, m in objects.ZERNIKE
    ]


@pytest.mark.parametrize(("seed", "sigma"), [(0, 0.5), (1, 1), (2, 2), (3, 4)])
def test_measurements_are_scikit_images(seed, sigma):
    labels, grey = blobs(seed, sigma), np.random.default_rng(seed).uniform(0, 255, (50, 70))
    ours = objects.shape_columns(labels, UM) | objects.zernike_columns(labels)
    ours |= objects.intensity_columns(labels, {"grey": grey})
    ours |= objects.texture_columns(labels, (grey // 32).astype(np.int32))
    theirs = plain_shapes(labels).join(plain_appearance(labels, {"grey": grey}, zernike_by_jacobi))
    pd.testing.assert_frame_equal(pd.DataFrame(ours)[theirs.columns], theirs, atol=1e-6, rtol=1e-9)


def test_a_disc():
    disc = (np.hypot(*np.indices((101, 101)) - 50) <= 45).astype(np.int32)
    shape, moments = objects.shape_columns(disc, 2), objects.zernike_columns(disc)
    lengths = [shape[name][0] for name in ("perimeter_um", "major_axis_um", "feret_um", "form_factor")]
    assert lengths == pytest.approx([180 * np.pi, 180, 180, 1], rel=0.02)
    assert moments.pop("zernike_0_0") == pytest.approx(1 / np.pi)
    assert np.max([*moments.values()]) < 0.015


def test_growing_is_a_maximum_filter():
    mask = np.random.default_rng(0).random((20, 31)) < 0.02
    for reach in (0, 1, 4, 25):
        assert (grown(mask, reach) == ndimage.maximum_filter(mask, 2 * reach + 1)).all()
