import numpy as np
import pytest
import shapely
from PIL import Image

from qpanalysis.errors import AnalysisError
from qpanalysis.registration import Rigid, TissueSection, dice, register_rigid
from qpanalysis.segmentation import find_tissue
from qpanalysis.simulation import GLASS, Biology, SimulatedCore
from qpbridge.slides import Slide


def section(folder, core, number, pixel_size_um, **options):
    path = folder / f"{number}.tif"
    Image.fromarray(core.section(number, pixel_size_um, **options).image).save(path)
    slide = Slide(path)
    tissue = find_tissue(slide, shapely.box(0, 0, slide.width, slide.height), GLASS, pixel_size_um)
    return TissueSection(slide, tissue, GLASS, pixel_size_um)


@pytest.mark.parametrize("seed", range(12))
def test_finds_any_angle_between_stains_and_resolutions(tmp_path, seed):
    generator = np.random.default_rng(seed)
    core = SimulatedCore(Biology(), 300, seed)
    pose = Rigid(generator.uniform(-180, 180), *generator.uniform(-15, 15, 2))
    fixed = section(tmp_path, core, 0, 0.5)
    moving = section(tmp_path, core, 1, 1.0, positive_share=0.4, pose=pose)
    points = generator.uniform(-100, 100, (50, 2))
    found = register_rigid(fixed, moving)(pose(points) + core.side_um / 2) - core.side_um / 2
    assert np.median(np.linalg.norm(found - points, axis=1)) < 3


def test_a_section_without_tissue_is_refused():
    empty = TissueSection(None, shapely.Polygon(), GLASS, 1.0)
    with pytest.raises(AnalysisError, match="no tissue"):
        register_rigid(empty, empty)


def test_dice_of_half_overlapping_squares():
    assert dice(shapely.box(0, 0, 2, 2), shapely.box(1, 0, 3, 2)) == 0.5
