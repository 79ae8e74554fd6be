from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from plain_invasion import UM, field, plain_masks

from qpanalysis.errors import AnalysisError
from qpanalysis.features.invasion import INVASION
from qpanalysis.features.invasion_settings import InvasionSettings
from qpanalysis.invasion.lighting import evenly_lit
from qpanalysis.invasion.masks import find_masks
from qpanalysis.invasion.measures import mask_stages
from qpanalysis.slide_simulation import Histology, simulate_slide

SIDE, PINK, GLASS = 320, (220, 150, 190), 244
USUAL = Histology(tumour_share=0.7, retraction=0.6, desmoplasia=0.5)


def features(sample, **settings):
    found = INVASION.compute(sample, {"crop_px": SIDE} | settings).features
    return {name.removeprefix("invasion."): value for name, value in found.items()}


def masks_of(image):
    return find_masks(image, np.ones(image.shape[:2], bool), None, InvasionSettings())


def simulated(histology=USUAL):
    return simulate_slide(histology, SIDE, UM, 2, filled=True).image


def pink():
    return np.full((SIDE, SIDE, 3), PINK, np.uint8)


def assert_close(found, expected, share):
    names = "retraction.area_share", "cytoplasm.share", "cytoplasm.eosin.mean"
    for name in (*names, "desmoplasia.nuclei.count_per_mm2", "desmoplasia.nuclei.area_um2.mean"):
        assert found[name] == pytest.approx(expected[name], rel=share), name
    assert found["desmoplasia.stroma.share"] == pytest.approx(
        expected["desmoplasia.stroma.share"], abs=share / 2
    )


def overlap(one, other):
    return np.sum(one & other) / np.sum(one | other)


def test_drawn_cracks_count_and_spaces_and_specks_do_not():
    image = pink()
    image[20:26, 30:230] = image[50:150, 40:78] = GLASS  # 4 and 28 µm wide
    image[200:260, 200:244] = image[300:302, 10:12] = GLASS  # 33 µm wide, and a speck
    found = features(field(image))
    tissue = SIDE**2 - 1200 - 3800 - 2640 - 4
    expected = {
        "count": 2,
        "area_um2": 5000 * UM**2,
        "area_share": 5000 / tissue,
        "space_share": 2640 / SIDE**2,
    }
    expected |= {"crack_area_um2.max": 3800 * UM**2, "tissue_share": tissue / SIDE**2}
    assert {name: found[f"retraction.{name}"] for name in expected} == pytest.approx(expected)
    assert found["retraction.edge_um"] == pytest.approx(
        688 * UM, rel=0.07
    )  # Crofton's is short along an axis
    assert found["desmoplasia.nuclei.count"] == 0
    assert np.isnan(found["cytoplasm.eosin.mean"])


def test_a_ragged_edge_is_no_crack_but_a_cleft_that_opens_onto_glass_is():
    image = pink()
    image[:, :100] = GLASS
    for top in range(0, 200, 20):
        image[top : top + 10, 100:112] = GLASS
        image[top : top + 4, 70:74] = PINK
    assert not masks_of(image).cracks.any()
    image[250:256, 100:300] = GLASS
    assert np.count_nonzero(masks_of(image).cracks) == pytest.approx(6 * 180, abs=12)


def test_drawn_nests_are_taken_as_they_are():
    image, y, x = pink(), *np.indices((SIDE, SIDE)) - 159.5
    image[np.hypot(x, y) < 80] = 200, 100, 170
    image[(np.hypot(x, y) >= 80) & (np.hypot(x, y) < 88) & (x > 0)] = GLASS
    image[np.hypot(x, y) < 10] = GLASS  # a lumen is no edge of the nest
    nest = shapely.Point(160 * UM, 160 * UM).buffer(80 * UM, 64)
    found = features(sample := field(image, tumour_um=nest))
    assert found["retraction.nest_edge_share"] == pytest.approx(0.5, abs=0.03)
    assert (found["cytoplasm.red_less_blue"], found["cytoplasm.green.4"]) == pytest.approx((30, 1), abs=0.01)
    outlines = INVASION.compute(sample, {"crop_px": SIDE // 2}).outlines_um
    assert (outlines["Nests"] ^ nest).area < 0.02 * nest.area
    assert outlines["Cracks"].area == pytest.approx(found["retraction.area_um2"], rel=0.05)


def test_the_masks_are_those_of_plain_scikit_image():
    ours, (labelled, nests, _) = masks_of(simulated()), plain_masks(simulated())
    assert overlap(ours.cracks > 0, labelled["cracks"] > 0) == 1
    assert min(overlap(ours.nuclei > 0, labelled["nuclei"] > 0), overlap(ours.nests, nests)) > 0.98


@pytest.mark.parametrize(
    ("trait", "levels", "name"),
    [
        ("retraction", (0.1, 0.4, 0.9), "retraction.area_share"),
        ("retraction", (0.1, 0.4, 0.9), "retraction.nest_edge_share"),
        ("pinkness", (0.11, 0.14, 0.17), "cytoplasm.eosin.mean"),
        ("desmoplasia", (0.1, 0.5, 0.9), "desmoplasia.nuclei.count"),
    ],
)
def test_each_planted_pattern_raises_its_feature(trait, levels, name):
    found = [features(field(simulated(replace(USUAL, **{trait: level}))))[name] for level in levels]
    assert found[0] < found[1] < found[2]


def test_a_mirror_changes_next_to_nothing():
    found = features(field(simulated()))
    assert Counter(name.split(".")[0] for name in found) == {
        "retraction": 15,
        "cytoplasm": 13,
        "desmoplasia": 442,
    }
    for mirrored in (simulated()[:, ::-1], simulated().transpose(1, 0, 2)):
        assert_close(features(field(mirrored)), found, 0.005)


def test_the_scans_resolution_matters_little():
    fine = simulate_slide(USUAL, 948, 0.25, 2, filled=True).image
    coarse = np.asarray(Image.fromarray(fine).reduce(2))
    assert_close(features(field(coarse, 0.5)), features(field(fine, 0.25)), 0.08)


def test_a_vignette_is_mended_and_even_light_is_left_alone():
    image = simulate_slide(USUAL, SIDE, UM, 2).image
    assert evenly_lit(image, 220) is image
    light = 1 - 0.125 * (np.indices((SIDE, SIDE)) ** 2).sum(axis=0) / SIDE**2
    dimmed = (image * light[..., None]).round().astype(np.uint8)
    assert np.abs(evenly_lit(dimmed, 220) - image.astype(int)).mean() < 1.5
    expected = features(field(image))
    assert_close(features(field(dimmed)), expected, 0.08)
    assert (
        features(field(dimmed), flatten=False)["retraction.area_share"]
        < 0.7 * expected["retraction.area_share"]
    )


def test_the_white_around_a_small_image_is_neither_glass_nor_a_space():
    assert_close(features(field(simulated()), crop_px=400), features(field(simulated())), 1e-9)
    padded = np.pad(simulated(), [(40, 40), (40, 40), (0, 0)], constant_values=255)
    assert evenly_lit(padded, 220) is padded


@pytest.mark.parametrize("level", [0, 200, GLASS, 255])
def test_a_blank_field_has_no_features(level):
    assert features(field(np.full((SIDE, SIDE, 3), level, np.uint8))) == {}


@pytest.mark.parametrize("window", [shapely.Polygon(), shapely.box(900, 900, 999, 999)])
def test_a_window_with_no_pixels_has_no_features_and_no_pictures(window):
    sample = field(pink(), window_um=window)
    assert features(sample) == mask_stages(sample, InvasionSettings()) == {}


def test_blank_crops_do_not_dilute_what_is_measured_in_tissue():
    assert_close(
        features(field(np.hstack([simulated(), pink() * 0 + GLASS]))), features(field(simulated())), 1e-9
    )


def test_only_what_lies_in_a_core_is_measured():
    core, image = shapely.Point(160 * UM, 160 * UM).buffer(100), simulated()
    scratched = image.copy()
    scratched[5:10, 5:60] = GLASS
    found = INVASION.compute(sample := field(image, window_um=core), {"crop_px": SIDE})
    assert shapely.covers(core.buffer(1.5), [*found.outlines_um.values()]).all()
    assert sum(shape.area for shape in found.outlines_um.values()) == pytest.approx(core.area, rel=0.03)
    assert_close(features(field(scratched, window_um=core)), features(sample), 1e-3)
    assert {one.shape for one in mask_stages(sample, InvasionSettings(crop_px=SIDE)).values()} == {
        image.shape
    }


@pytest.mark.parametrize("size", [(1, 1), (2, 40), (30, 3)])
def test_a_sliver_is_measured(size):
    assert features(field(simulated()[: size[0], : size[1]]))["retraction.tissue_share"] > 0


def test_bad_input_is_refused():
    with pytest.raises(AnalysisError, match="finer scan"):
        features(field(pink(), 4))
    with pytest.raises(AnalysisError, match="least area"):
        features(field(pink()), nucleus_um2=(250, 10))


@pytest.mark.data
def test_real_nuclei_are_counted_alike_at_both_resolutions(data):
    image = Image.open(data / "nuclei" / "monuseg" / "TCGA-CU-A0YN-01A-02-BSB.png").convert("RGB")
    fine, coarse = (features(field(np.asarray(image.reduce(n)), n / 4), crop_px=338) for n in (1, 2))
    assert fine["desmoplasia.nuclei.count"] == pytest.approx(677, rel=0.2)  # as outlined for MoNuSeg
    assert_close(coarse, fine, 0.08)
