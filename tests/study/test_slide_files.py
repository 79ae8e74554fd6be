import numpy as np
import pytest
import tifffile
from PIL import Image

from qpbridge.errors import InputError
from qpbridge.slides import Slide, SlideFile


@pytest.fixture
def ramp(tmp_path):
    """A pyramid in which red is x / 12 and green is y / 12, and blue tells the levels apart."""
    with tifffile.TiffWriter(tmp_path / "ramp.tif") as file:
        for level, downsample in enumerate((1, 4)):
            y, x = (np.indices((2400 // downsample, 3000 // downsample)) + 0.5) * downsample / 12
            pixels = np.dstack([x, y, np.full_like(x, 100 * level)]).round().astype(np.uint8)
            resolution = {"resolution": (4e4, 4e4), "resolutionunit": "CENTIMETER"}
            file.write(
                pixels, tile=(256, 256), compression="zlib", subfiletype=level, metadata=None, **resolution
            )
    return Slide(tmp_path / "ramp.tif")


@pytest.mark.parametrize(("downsample", "level"), [(1, 0), (2.7, 0), (4, 1), (9.3, 1)])
def test_any_resolution_comes_from_the_best_level_in_the_right_place(ramp, downsample, level):
    pixels = ramp.read((301.5, 120, 2900, 2300), downsample)
    y, x = (np.indices(pixels.shape[:2]) + 0.5) * downsample
    assert np.abs(pixels[..., 0] - (x + 301.5) / 12).max() < 1.1
    assert np.abs(pixels[..., 1] - (y + 120) / 12).max() < 1.1
    assert (pixels[..., 2] == 100 * level).all()


def test_beyond_the_edge_is_white(ramp):
    pixels = ramp.read((-10, -10, 10, 10), 1)
    assert (pixels[:10] == 255).all()
    assert (pixels[10:, 10:] < 3).all()


def test_a_pixel_size_is_read_and_never_made_up(ramp, tmp_path):
    assert ramp.pixel_size_um == pytest.approx((0.25, 0.25))
    Image.new("RGB", (20, 20)).save(tmp_path / "plain.png", dpi=(72, 72))
    assert Slide(tmp_path / "plain.png").pixel_size_um is None


def test_what_is_not_the_right_slide_is_refused(ramp, tmp_path):
    (tmp_path / "cut.svs").write_bytes(b"II*\0")
    with pytest.raises(InputError, match="cannot be read as a slide"):
        Slide(tmp_path / "cut.svs")
    with pytest.raises(InputError, match="but the project records"):
        Slide(ramp.path, (100, 100))


def test_a_slide_is_known_by_its_content(ramp, tmp_path):
    before = SlideFile(ramp.path).fingerprint
    moved = ramp.path.rename(tmp_path / "moved.tif")
    assert SlideFile(moved).fingerprint == before
    moved.write_bytes(moved.read_bytes()[:-1] + b"x")
    assert SlideFile(moved).fingerprint != before
