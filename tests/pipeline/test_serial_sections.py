"""One block of the simulated study, as a folder of slides with GeoJSON beside them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import ndimage

from qpbridge.demo.slides import write_pyramid
from qpbridge.pipeline.run import run_study
from qpbridge.pipeline.sections import by_region
from qpbridge.slides import Slide


class Block:
    def __init__(self, folder):
        self.folder = folder

    def run(self, settings=""):
        common = 'sources = "slides"\nimage_table = "images.csv"\n[features]\nsets = ["populations", "ihc"]\n'
        maps = '[[tma.map]]\nfile = "maps/TMA1.csv"\nblock = "TMA1"\n'
        (self.folder / "study.toml").write_text(common + maps + settings)
        return run_study(self.folder / "study.toml", workers=1).state

    def repaint(self, stain, change):
        path = self.folder / "slides" / f"TMA1_{stain}.tif"
        slide = Slide(path)
        pixels = np.ascontiguousarray(change(slide.read((0, 0, slide.width, slide.height), 1)))
        del slide
        path.unlink()
        write_pyramid(path, pixels)

    def annotate(self, stain, *marks):
        features = [
            {
                "type": "Feature",
                "geometry": shapely.geometry.mapping(shape),
                "properties": {"objectType": "annotation", "classification": {"name": name}},
            }
            for name, shape in marks
        ]
        (self.folder / "slides" / f"TMA1_{stain}.geojson").write_text(json.dumps(features))


@pytest.fixture(scope="module")
def first_run(small_study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("block")
    for name in ("slides", "maps"):
        shutil.copytree(small_study / name, folder / name, ignore=shutil.ignore_patterns("TMA2*"))
    rows = [f"TMA1_{name}.tif,TMA1,{name}" for name in ("HE", "Ki67", "P53")]
    (folder / "images.csv").write_text("\n".join(["image,block,stain", *rows]))
    Block(folder).run()
    return folder


@pytest.fixture
def block(first_run, tmp_path):
    return Block(shutil.copytree(first_run, tmp_path / "block"))


def section(state, label, stain):
    return next(s for s in state.sections if (s.label, s.image.stain) == (label, stain))


def test_a_section_mounted_mirrored_and_turned_gives_the_same_patients_their_values(block):
    before = block.run().features
    block.repaint("Ki67", lambda pixels: np.rot90(pixels[:, ::-1], 2))
    state = block.run()
    assert any("TMA1_Ki67.tif take their labels from TMA1_HE.tif" in note for note in state.notes)
    column = "ihc.positive_fraction.Ki67"
    assert np.ptp(before[column]) > 0.2
    pd.testing.assert_series_equal(state.features[column], before[column], atol=0.04)
    assert state.features["ihc.cross_k_area.Ki67.P53"].count() >= 6


@pytest.mark.slow
def test_a_turn_that_the_map_cannot_show_is_found_by_the_tissue(block):
    before = block.run().features["ihc.positive_fraction.Ki67"]
    block.repaint("Ki67", lambda pixels: pixels.transpose(1, 0, 2))  # the empty corner stays where it is
    pd.testing.assert_series_equal(block.run().features[before.name], before, atol=0.04)


@pytest.mark.slow
def test_a_blurred_section_drops_only_its_own_features_unless_the_user_keeps_it(block):
    core = section(block.run(), "B-2", "P53").outline
    left, top, right, bottom = map(int, core.bounds)

    def blur(pixels):
        part = pixels[top:bottom, left:right]
        part[:] = ndimage.gaussian_filter(part, (5, 5, 0))
        return pixels

    block.repaint("P53", blur)
    state = block.run()
    assert section(state, "B-2", "P53").problem.reason == "blurred"
    row = state.features.loc["TMA1/B-2"]
    assert row.filter(like="P53").isna().all()
    assert row[["ihc.density_per_mm2.Ki67", "populations.density_per_mm2"]].notna().all()
    assert "TMA1/B-2" not in block.run("[quality]\nevery_section = true").features.index
    block.annotate("P53", ("Usable", core.centroid))
    problem = section(block.run(), "B-2", "P53").problem
    assert problem is None or problem.reason == "tissue with no cells"


def test_named_groups_decide_which_markers_are_compared(block):
    state = block.run('[registration]\ngroups = [["P53", "Ki67"]]')
    assert list(section(state, "B-2", "Ki67").alignments) == ["TMA1_P53.tif"]
    assert state.features["ihc.cross_k_area.Ki67.P53"].count() >= 6
    apart = block.run('[registration]\ngroups = [["H&E", "Ki67"]]').features
    assert list(apart.filter(like="ihc.cross_k")) == []
    pd.testing.assert_frame_equal(apart.filter(like="ihc.density"), state.features.filter(like="ihc.density"))


def test_a_failed_pair_reaches_no_feature(block):
    state = block.run("[registration]\nleast_dice = 1")
    assert list(state.features.filter(like="ihc.cross_k")) == []
    assert state.features["ihc.density_per_mm2.P53"].notna().all()
    assert not list(block.folder.glob("results/registration/*/*.json"))
    assert len(list(block.folder.glob("results/registration/*/*.jpg"))) == 16


def test_annotations_on_the_he_are_carried_to_the_markers(block):
    whole = section(block.run(), "B-2", "H&E")
    left, top, right, bottom = whole.outline.bounds
    block.annotate("HE", ("Tumor", shapely.box(left, top, (left + right) / 2, bottom)))
    state = block.run('[regions]\ninclude = "Tumor"')
    assert list(state.features.index) == ["TMA1/B-2"]
    for carried in by_region(state.usable)["TMA1/B-2"][1:]:
        assert carried.window.area / carried.tissue.area == pytest.approx(0.5, abs=0.08)
        assert carried.window.centroid.x < carried.tissue.centroid.x - 80
        assert carried.drawings[0].load()["classification"].tolist() == ["Tumor"]


@pytest.mark.slow
def test_what_is_ignored_on_the_he_is_never_measured_on_a_marker(block):
    left, top, right, bottom = section(block.run(), "B-2", "H&E").outline.bounds
    block.annotate("HE", ("Ignore*", shapely.box(left, top, (left + right) / 2, bottom)))
    marker = section(block.run(), "B-2", "Ki67")
    assert marker.window.area / marker.tissue.area == pytest.approx(0.5, abs=0.08)
    unregistered = block.run("[registration]\nleast_dice = 1").features["ihc.density_per_mm2.Ki67"]
    assert unregistered.index[unregistered.isna()].tolist() == ["TMA1/B-2"]


def test_cell_types_are_learned_from_points_and_scored_on_held_out_patients(block):
    marks = []
    for found in (s for s in block.run().usable if s.image.stain == "H&E"):
        nuclei = found.cells.table.load()["nucleus"].to_numpy()
        points = shapely.centroid(nuclei[np.argsort(shapely.area(nuclei))])
        marks += [("Small", shapely.multipoints(points[:8])), ("Large", shapely.multipoints(points[-8:]))]
    block.annotate("HE", *marks)
    state = block.run('[cells]\nlearn = ["Small", "Large"]')
    assert state.review.cell_accuracy["H&E"].balanced_accuracy > 0.9
    assert state.review.cell_accuracy["H&E"].patients == 4
    assert state.settled.class_names == ["Large", "Small"]
    assert not any("default classifier" in note for note in state.notes)


@pytest.mark.slow
def test_a_marker_is_learned_from_positive_and_negative_points(block):
    usual, marks = block.run(), []
    for found in (s for s in usual.usable if s.image.stain == "Ki67"):
        cells = found.cells.table.load().sort_values("Nucleus: DAB OD mean")
        points = cells["nucleus"].centroid.to_numpy()
        marks += [
            ("Negative", shapely.multipoints(points[:60:6])),
            ("Positive", shapely.multipoints(points[-4:])),
        ]
    block.annotate("Ki67", *marks)
    learned, column = block.run("[markers.Ki67]\nlearn = true\nthreshold = 9"), "ihc.positive_fraction.Ki67"
    assert learned.review.cell_accuracy["Ki67"].balanced_accuracy > 0.9
    pd.testing.assert_series_equal(learned.features[column], usual.features[column], atol=0.05)


@pytest.mark.slow
def test_a_higher_threshold_finds_fewer_positive_cells(block):
    usual = block.run()
    strict = block.run("[markers.Ki67]\nthreshold = 5")
    assert (strict.features["ihc.density_per_mm2.Ki67"] == 0).all()
    assert (usual.features["ihc.density_per_mm2.Ki67"] > 0).all()
    assert "h_score" not in section(block.run("[markers.Ki67]\nthreshold = 0.2"), "B-2", "Ki67").values
    assert (block.folder / "results" / "pictures" / "galleries" / "Ki67.jpg").is_file()
