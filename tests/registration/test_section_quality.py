from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from scipy import ndimage, stats
from serial_sections import Picture, core, he, ihc, section_of

from qpanalysis.errors import AnalysisError
from qpanalysis.quality import QualityLimits, blurred_share, folded_share, judge_sections, measure_section
from qpanalysis.segmentation import estimate_background
from qpanalysis.simulation import GLASS


def folded(pixels, background=GLASS):
    """The band from 40% to 56% of the height, a fifth of a round core, under the band below it."""
    start, width = int(0.4 * len(pixels)), int(0.16 * len(pixels))
    light = pixels.astype(float)
    light[start : start + width] *= light[start + width : start + 2 * width] / background
    return light.clip(0, 255).astype(np.uint8)


def blurred(pixels, sigma_px):
    return ndimage.gaussian_filter(pixels, sigma_px, axes=(0, 1))


@pytest.mark.parametrize("seed", range(4))
def test_clean_sections_have_neither_folds_nor_blur(seed):
    for section in (he(seed, 0.5), ihc(seed)):
        measures = measure_section(section)
        assert measures["folded_share"] < 0.05
        assert measures["blurred_share"] < 0.1
        assert measures["area_um2"] == pytest.approx(np.pi * 144**2, rel=0.15)


def test_a_fold_is_measured():
    pixels = core(0, 600).section(0, 1.0).image
    assert folded_share(section_of(folded(pixels))) == pytest.approx(0.23, abs=0.06)


def test_a_band_of_dab_is_no_fold():
    pixels = core(0, 600).section(0, 1.0, positive_share=0.1).image
    pixels[300:400] = pixels[300:400] * 10 ** -(0.5 * np.array([0.269, 0.568, 0.778]))
    assert folded_share(section_of(pixels)) == 0


def test_blur_over_half_the_core_is_measured():
    pixels = core(0, 600).section(0, 1.0).image
    pixels[:360] = blurred(pixels, 3)[:360]
    assert blurred_share(section_of(pixels)) == pytest.approx(0.5, abs=0.15)


def test_what_cannot_be_measured_is_nan():
    measures = measure_section(replace(he(0), tissue=shapely.Polygon()))
    np.testing.assert_equal(list(measures.values()), [0, np.nan, np.nan])
    assert np.isnan(blurred_share(he(0, 2.0)))
    with pytest.raises(AnalysisError, match="pixel size"):
        measure_section(replace(he(0), pixel_size_um=None))


@pytest.mark.data
def test_real_cores_pass_until_they_are_folded_or_blurred(data):
    limits, folds = QualityLimits(), []
    for path in sorted((data / "tma-cores/prostate-ki67").glob("*.jpg")):
        pixels = np.asarray(Image.open(path).reduce(4))
        glass = estimate_background(Picture(pixels))
        clean = section_of(pixels, 0.92, glass)
        assert folded_share(clean) < 0.05
        assert blurred_share(clean) < 0.1
        assert blurred_share(replace(clean, source=Picture(blurred(pixels, 3)))) > limits.most_blurred_share
        folds.append(folded_share(replace(clean, source=Picture(folded(pixels, glass)))))
    assert np.percentile(folds, 25) > limits.most_folded_share


@pytest.fixture
def measures():
    index = pd.MultiIndex.from_product([list("ABCDEF"), ["HE", "Ki67"]], names=["core", "section"])
    table = pd.DataFrame({"area_um2": 100.0, "folded_share": 0.0, "blurred_share": 0.0, "cells": 500}, index)
    table.loc[("A", "HE"), "area_um2"] = 10
    table.loc[("B", "HE"), "folded_share"] = 0.3
    table.loc[("C", "Ki67"), "blurred_share"] = 0.9
    table.loc[("D", "Ki67"), "cells"] = 3
    table.loc[("E", "Ki67"), "area_um2"] = np.nan
    table.loc[("F", "HE"), "blurred_share"] = np.nan
    return table.reset_index()


def failures(judged):
    return judged[~judged["passed"]].set_index(["core", "section"])["reason"].to_dict()


def test_a_bad_section_fails_alone_with_its_reason(measures):
    judged = judge_sections(measures)
    assert failures(judged) == {
        ("A", "HE"): "tissue lost",
        ("B", "HE"): "folded",
        ("C", "Ki67"): "blurred",
        ("D", "Ki67"): "too few cells",
        ("E", "Ki67"): "no tissue",
    }
    assert judged["lost_share"][0] == pytest.approx(0.9)
    assert judged["area_cv"][0] == pytest.approx(stats.variation([10, 100], ddof=1))
    assert judged["area_cv"][8:10].isna().all()


def test_the_papers_rule_needs_every_section(measures):
    rule = QualityLimits(every_section=True)
    assert judge_sections(measures, rule).query("passed")["core"].tolist() == ["F", "F"]
    assert not judge_sections(measures[:-1], rule)["passed"].any()


def test_the_users_flag_wins(measures):
    measures["usable"] = [True, *[None] * 10, False]
    failed = failures(judge_sections(measures))
    assert ("A", "HE") not in failed
    assert failed["F", "Ki67"] == "flagged by the user"


def test_two_blocks_in_one_table_are_refused(measures):
    with pytest.raises(AnalysisError, match="twice"):
        judge_sections(pd.concat([measures, measures]))
