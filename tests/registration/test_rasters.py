import numpy as np
import pytest
from scipy import ndimage

from qpanalysis.registration.rasters import blurred, gaussian, sampled

IMAGES = np.random.default_rng(0).normal(size=(2, 13, 17))


@pytest.mark.parametrize("sigma", [0.8, 2.5, 8])
def test_blurs_as_scipy_does(sigma):
    expected = ndimage.gaussian_filter(IMAGES, sigma, axes=(1, 2), mode="constant", truncate=2.5)
    np.testing.assert_allclose(blurred(IMAGES, gaussian(sigma)), expected, atol=1e-6)


def test_samples_as_scipy_does():
    points = np.random.default_rng(1).uniform(-3, 20, (9, 30, 2))
    rows_and_columns = np.moveaxis(points, -1, 0)[::-1]
    expected = [ndimage.map_coordinates(image, rows_and_columns, order=1, mode="nearest") for image in IMAGES]
    np.testing.assert_allclose(sampled(IMAGES, points), expected, atol=1e-12)


def test_undefined_places_stay_within_the_image():
    assert np.isin(sampled(IMAGES, np.array([[np.nan, np.inf], [-np.inf, np.nan]])), IMAGES).all()
