import numpy as np
import pytest
import shapely
import tifffile
from scipy import ndimage

from qpanalysis.errors import AnalysisError
from qpanalysis.tiling import find_slide_tissue, require_brightfield
from qpbridge.slides import Slide

GLASS, STROMA, LYMPHOCYTES = (242, 241, 243), (215, 140, 185), (75, 45, 130)
SECTION = shapely.box(100, 100, 700, 500)


@pytest.fixture
def saved(tmp_path):
    def save(pixels):
        tifffile.imwrite(tmp_path / "slide.tif", np.clip(pixels, 0, 255).astype(np.uint8), photometric="rgb")
        return Slide(tmp_path / "slide.tif")

    return save


def section(stain=STROMA, glass=GLASS):
    pixels = np.full((600, 800, 3), glass, float)
    pixels[100:500, 100:700] = stain * np.random.default_rng(0).normal(1, 0.03, (400, 600, 1))
    return pixels


def outlined(slide, um=4, **options):
    return find_slide_tissue(slide, um, shapely.box(0, 0, slide.width, slide.height), **options)


def agreement(first, second):
    return (first & second).area / (first | second).area


@pytest.mark.parametrize("stain", [STROMA, LYMPHOCYTES, (228, 214, 222), (190, 35, 60)])
@pytest.mark.parametrize("glass", [GLASS, (205, 198, 180), (0, 0, 0)])
def test_dark_pale_and_bloody_tissue_on_any_glass(saved, stain, glass):
    found = outlined(saved(section(stain, glass)))
    assert agreement(found.tissue, SECTION) > 0.94
    assert (found.pen & SECTION).area < 0.06 * SECTION.area * (glass == (0, 0, 0)) + 1


def test_small_fragments_and_holes_are_passed_over(saved):
    pixels = section()
    pixels[20:60, 20:60], pixels[150:190, 150:190], pixels[250:400, 400:600] = STROMA, GLASS, GLASS
    assert agreement(outlined(saved(pixels)).tissue, SECTION - shapely.box(400, 250, 600, 400)) > 0.98


@pytest.mark.parametrize("ink", [(0.15, 0.55, 0.3), (0.1, 0.25, 0.75), (0.1, 0.1, 0.1), 0, (0.3, 0.4, 0.85)])
def test_pen_is_left_out(saved, ink):
    pixels, stroke = section(), shapely.box(0, 280, 800, 340)
    pixels[280:340] *= ink
    found = outlined(saved(pixels))
    assert (found.tissue & stroke).area == 0
    assert agreement(found.pen, stroke) > 0.85
    assert agreement(found.tissue, SECTION - stroke) > 0.96
    assert outlined(saved(pixels), pen=False).pen.is_empty


def test_a_stroke_does_not_take_the_dark_tumour_that_it_touches(saved):
    pixels, tumour = section(), shapely.box(120, 120, 420, 480)
    pixels[120:480, 120:420] = LYMPHOCYTES
    pixels[280:320, 420:] *= (0.15, 0.55, 0.3)
    assert (outlined(saved(pixels)).tissue & tumour).area > 0.99 * tumour.area


def test_a_wide_unscanned_area_is_not_pen(saved):
    pixels = np.hstack([section(), np.zeros((600, 500, 3))])
    assert outlined(saved(pixels)).pen.is_empty


def test_only_the_annotation_is_searched(saved):
    slide, drawn = saved(section()), shapely.Point(100, 300).buffer(250)
    assert agreement(find_slide_tissue(slide, 4, drawn).tissue, SECTION & drawn) > 0.98
    for nowhere in shapely.Polygon(), shapely.box(900, 0, 950, 50), shapely.box(0, 0, 90, 90):
        assert find_slide_tissue(slide, 4, nowhere).tissue.is_empty


def test_blur_is_left_out(saved):
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(800, 1600)), 2) > 0.1
    pixels = np.where(grain[..., None], LYMPHOCYTES, STROMA).astype(np.float32)
    pixels[:, 800:] = ndimage.gaussian_filter(pixels[:, 800:], (4, 4, 0))
    found = outlined(saved(pixels), 1)
    assert agreement(found.blur, shapely.box(800, 0, 1600, 800)) > 0.99
    assert agreement(found.tissue, shapely.box(0, 0, 800, 800)) > 0.99


@pytest.mark.parametrize("unscanned", [0, 255])
def test_fluorescence_is_refused_whatever_surrounds_it(saved, unscanned):
    with pytest.raises(AnalysisError, match="fluorescence"):
        require_brightfield(saved(section((10, 40, 160), (unscanned,) * 3)))


@pytest.mark.data
def test_real_fluorescence_is_refused(data):
    with pytest.raises(AnalysisError, match="fluorescence"):
        require_brightfield(Slide(data / "slides/test3-DAPI-2-(387).ndpi"))


@pytest.mark.data
@pytest.mark.parametrize(
    ("pattern", "um"),
    [("nuclei/nuinsseg/images/*", 0.25), ("tiles/kather2016/lympho/*", 0.33), ("tiles/bladder/*.png", 0.5)],
)
def test_real_dark_fields_with_no_glass_are_all_tissue(data, pattern, um):
    slides = [Slide(path) for path in data.glob(pattern)]
    shares = [outlined(s, um, least_area_um2=1000).tissue.area / (s.width * s.height) for s in slides]
    assert min(shares) > 0.95


@pytest.mark.data
def test_a_real_clean_slide_has_neither_pen_nor_blur(data):
    found = outlined(Slide(data / "slides/CMU-1-Small-Region.svs"), 0.499)
    assert found.tissue.area / (2220 * 2967) == pytest.approx(0.4, abs=0.03)
    assert found.pen.is_empty
    assert found.blur.is_empty
