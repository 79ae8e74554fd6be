from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import ndimage
from scipy.spatial.distance import cdist
from serial_sections import Picture, core, he, ihc, section_of
from skimage import draw

from qpanalysis.errors import AnalysisError
from qpanalysis.registration import (
    Rigid,
    TissueSection,
    Transform,
    VerdictLimits,
    assess,
    dice,
    overlay,
    register,
)
from qpanalysis.registration.refinement import Fit, relaxed
from qpanalysis.registration.sections import Portrait
from qpanalysis.registration.similarity import tile_scores
from qpanalysis.registration.transforms import Warp, turn
from qpbridge.slides import Slide

POINTS_UM = np.random.default_rng(0).uniform(-100, 100, (50, 2))
MIDDLE_UM = core(0).side_um / 2
IDENTITY = Transform(np.eye(2), np.zeros(2))


def random_pose(seed):
    generator = np.random.default_rng(seed)
    return Rigid(generator.uniform(-180, 180), *generator.uniform(-15, 15, 2))


def median_distance(first, second):
    return np.median(np.linalg.norm(first - second, axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_mutual_information_finds_a_small_turn_at_another_resolution(seed):
    pose = replace(random_pose(seed), angle_deg=15 * (seed - 1))
    moved = register(he(seed, 0.5), ihc(seed, pose), "mi2021").transform.to_fixed(pose(POINTS_UM) + MIDDLE_UM)
    assert median_distance(moved * 0.5, POINTS_UM + MIDDLE_UM) < 3


@pytest.mark.parametrize("seed", range(6))
def test_finds_any_angle_face_and_resolution(seed):
    pose, mirrored = random_pose(seed), seed % 2 == 1
    found = register(he(seed, 0.5), ihc(seed, pose, mirrored=mirrored))
    moved = found.transform.to_fixed(pose(POINTS_UM) * [-1 if mirrored else 1, 1] + MIDDLE_UM)
    assert median_distance(moved * 0.5, POINTS_UM + MIDDLE_UM) < 4
    assert found.transform.mirrored == mirrored
    assert found.verdict.passed
    assert found.verdict.error_um == pytest.approx(found.verdict.error_px / 2)


@pytest.mark.parametrize("moving_um", [0.4, 1.0, 1.5])
def test_finds_the_scale_without_pixel_sizes_or_outlines(moving_um):
    pose = random_pose(1)
    found = register(*(TissueSection.of_image(s.source) for s in (he(1), ihc(1, pose, moving_um))))
    moved = found.transform.to_fixed((pose(POINTS_UM) + MIDDLE_UM) / moving_um)
    assert median_distance(moved, POINTS_UM + MIDDLE_UM) < 4
    assert found.verdict.passed
    assert np.isnan(found.verdict.error_um)
    assert " px" in found.verdict.reason


def test_the_papers_method_corrects_a_small_turn_and_fails_aloud_on_a_large_one():
    pose = Rigid(6, 8, -5)
    found = register(he(2), ihc(2, pose), "mi2021")
    assert median_distance(found.transform.to_fixed(pose(POINTS_UM) + MIDDLE_UM), POINTS_UM + MIDDLE_UM) < 2
    assert found.verdict.passed
    assert not register(he(2), ihc(2, Rigid(130)), "mi2021").verdict.passed


def test_each_freer_model_recovers_more_of_a_known_warp():
    pixels = core(3, 600).section(0, 1.0).image

    def truth(points):
        return points * [1.04, 0.97] + 7 * np.sin(points[..., ::-1] / 80)

    sources = np.moveaxis(truth(np.stack(np.indices(pixels.shape[:2])[::-1], -1) + 0.5) - 0.5, -1, 0)[::-1]
    warped = np.dstack(
        [ndimage.map_coordinates(c, sources, order=1, cval=244) for c in pixels.transpose(2, 0, 1)]
    )
    points, errors = 2 * POINTS_UM + 360, []
    for method in ("rigid", "affine", "nonrigid"):
        found = register(section_of(pixels), section_of(warped), method)
        assert found.model == method
        errors.append(median_distance(found.transform.to_fixed(points), truth(points)))
    assert errors[0] > errors[1] > 3 * errors[2]
    assert errors[2] < 1.5


def test_sections_that_only_moved_are_seldom_bent():
    models = [register(he(seed), ihc(seed, random_pose(seed))).model for seed in range(10, 18)]
    assert models.count("nonrigid") <= 2


def test_a_warp_does_not_draw_unrelated_nuclei_together():
    sections, middle = core(7, 600), core(7, 600).side_um / 2
    first, second = sections.section(0, 1.0), sections.section(1, 1.0, positive_share=0.4)
    bent = Fit(replace(IDENTITY, warp=Warp(np.zeros(2), 720.0, np.zeros((2, 2, 2)))), "nonrigid")
    fixed, moving = (Portrait(section_of(section.image)) for section in (first, second))
    for transform in (
        register(fixed.section, moving.section).transform,
        relaxed(fixed, moving, bent, fixed.frames[-1]).transform,
    ):
        moved = transform.to_fixed(second.centres_um + middle) - middle
        found, true = (np.sum(cdist(first.centres_um, points) < 5) for points in (moved, second.centres_um))
        assert found < 1.15 * true


def holed(section, apart_px, um=None):
    pixels = section.source.pixels.copy()
    for centre in ((130, 130), (130 + apart_px, 130 + apart_px)):
        pixels[draw.disk(centre, 0.3 * apart_px)] = section.background
    return TissueSection.of_image(Picture(pixels), um)


def test_two_holes_do_not_make_different_cores_match():
    assert not register(holed(he(0), 95), holed(ihc(1), 95)).verdict.passed


def test_stretching_two_holes_onto_two_others_is_no_evidence():
    stretch = Transform.about(np.eye(2) * 95 / 85, np.full(2, 130.0), np.full(2, 130.0))
    assert assess(holed(he(0), 95, 1.0), holed(ihc(1), 85, 1.0), stretch).evidence < 4


def test_the_papers_method_ignores_what_lies_beyond_the_scan():
    pixels = core(3, 600).section(0, 1.0).image
    crops = (
        TissueSection.of_image(Picture(pixels[y : y + 260, x : x + 340]), 1)
        for x, y in ((190, 220), (212, 245))
    )
    found = register(*crops, "mi2021").transform.to_fixed(np.array([170.0, 130]))
    np.testing.assert_allclose(found, [192, 155], atol=1)


@pytest.mark.parametrize("seed", range(4))
def test_two_different_cores_fail_despite_a_high_dice(seed):
    verdict = register(he(seed), ihc(seed + 1)).verdict
    assert verdict.dice > 0.8
    assert not verdict.passed
    assert "does not match" in verdict.reason


@pytest.mark.parametrize("angle", [10, 30, 90, 180])
def test_a_wrong_angle_fails(angle):
    middle = np.full(2, MIDDLE_UM)
    assert not assess(he(4), ihc(4), Transform.about(turn(angle), middle, middle)).passed


def test_the_error_measures_a_known_shift_and_meets_the_limit():
    shifted = Transform(np.eye(2), np.array([3.0, 4.0]))
    aligned, apart = (assess(he(4), ihc(4), transform).error_um for transform in (IDENTITY, shifted))
    assert 2 < aligned < 6  # no finer than the detail that the sections share
    assert np.sqrt(apart**2 - aligned**2) == pytest.approx(5, abs=1.5)
    assert (
        "apart" in assess(he(4), ihc(4), shifted, VerdictLimits(most_error_um=6, most_error_share=0)).reason
    )


def test_sections_that_do_not_overlap_fail():
    assert not assess(he(4), ihc(4), Transform(np.eye(2), np.array([5000.0, 0]))).passed


def test_a_featureless_section_fails():
    flat = replace(he(0), source=Picture(np.full((360, 360, 3), 150, np.uint8)))
    assert not register(flat, flat).verdict.passed


def test_a_torn_section_is_placed_and_fails_a_strict_limit_on_dice():
    fixed, whole = he(5), ihc(5, Rigid(90))
    torn = replace(whole, tissue=whole.tissue.intersection(shapely.box(0, 0, 230, 360)))
    found = register(fixed, torn)
    expected = fixed.tissue.intersection(shapely.box(0, 130, 360, 360))
    assert dice(fixed.tissue & found.transform.shapes_to_fixed(torn.tissue), expected) > 0.96
    failed = register(fixed, torn, limits=VerdictLimits(least_dice=0.95))
    assert "too little tissue" in failed.verdict.reason


def test_the_overlay_is_grey_where_sections_agree_and_magenta_where_only_the_fixed_lies():
    assert np.ptp(overlay(he(0), he(0), IDENTITY, 128), axis=2).max() <= 1
    red, green, blue = overlay(he(0), he(0), Transform(np.eye(2), np.full(2, 999.0))).mean(axis=(0, 1))
    assert red == blue == 255 > green + 50


def test_tile_scores_are_plain_sums_of_products():
    fixed, moving = np.random.default_rng(0).normal(size=(2, 24, 24, 4)).astype(np.float32)
    expected = (fixed[8:16, 8:16] * moving[9:17, 6:14]).sum() / 64
    assert tile_scores(fixed, moving, 2)[1, 1, 3, 0] == pytest.approx(expected, abs=1e-5)


def test_dice():
    assert dice(shapely.box(0, 0, 2, 2), shapely.box(1, 0, 3, 2)) == 0.5
    assert np.isnan(dice(shapely.Polygon(), shapely.Polygon()))


def test_bad_input_is_refused():
    good = he(0)
    with pytest.raises(AnalysisError, match="no tissue"):
        register(good, TissueSection.of_image(Picture(np.full((50, 50, 3), 240, np.uint8))))
    with pytest.raises(AnalysisError, match="use nonrigid"):
        register(good, good, "elastic")
    with pytest.raises(AnalysisError, match="above 0"):
        register(good, replace(good, pixel_size_um=0))


@pytest.mark.data
def test_real_he_and_ihc_sections_mounted_back_to_front(data):
    fixed, moving = (
        data / f"serial-sections/lung-lesion-1/Izd2-29-041-w35_{s}.jpg" for s in ("HE", "proSPC")
    )
    truth, points = (pd.read_csv(path.with_suffix(".csv"))[["X", "Y"]].to_numpy() for path in (fixed, moving))
    slide = Slide(moving)
    transposed = Picture(slide.read((0, 0, slide.width, slide.height), 1).swapaxes(0, 1))
    found = register(TissueSection.of_image(Slide(fixed), 3.5), TissueSection.of_image(transposed, 3.5))
    assert found.verdict.passed
    assert median_distance(found.transform.to_fixed(points[:, ::-1]), truth) < 0.006 * np.hypot(890, 733)
