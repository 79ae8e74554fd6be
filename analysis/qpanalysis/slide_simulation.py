"""Simulated H&E sections: a tumour of nests beside stroma, with clefts and lymphoid aggregates."""

from dataclasses import dataclass

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from qpanalysis.arrays import Floats, Rgb
from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpanalysis.shapes import mask_outline
from qpanalysis.simulation import scanned, stamp_nuclei

_FIELD_UM = 4.0  # the architecture is drawn at this pixel size
_SPACING_UM = 11.5  # of the nuclei in a nest
_CLEFT_UM = 6.0


@dataclass(frozen=True)
class Histology:
    tumour_share: float = 0.6  # of the tissue
    radius_um: float = 3.6  # of the tumour's nuclei
    atypia: float = 0.0  # the share of the tumour whose nuclei are large and dark
    retraction: float = 0.0  # the share of the nests' edge that has a cleft
    desmoplasia: float = 0.3  # the stroma's cellularity, from 0 to 1
    pinkness: float = 0.13  # the eosin in the tumour's cytoplasm
    staining: tuple[float, float] = (1.0, 1.0)  # the strength of haematoxylin and of eosin


@dataclass(frozen=True)
class SimulatedSlide:
    """Shapes are in the image's pixels."""

    image: Rgb
    tumour: shapely.Geometry
    aggregates: shapely.Geometry  # of lymphocytes


def simulate_slide(
    histology: Histology, side_px: int, pixel_size_um: float, seed: int, *, filled: bool = False
) -> SimulatedSlide:
    """A square image. If `filled`, tissue covers it, as in a microscope's field."""
    generator, side_um = np.random.default_rng(seed), side_px * pixel_size_um
    side = round(side_um / _FIELD_UM)

    def patches(length_um: float, share: float) -> Floats:
        """Positive on this share of the image, and about the distance to that edge in µm."""
        field = ndimage.gaussian_filter(generator.normal(size=(side, side)), length_um / _FIELD_UM)
        edge = np.quantile(field, 1 - share) if 0 < share < 1 else (0.5 - share) * 1e3
        return np.asarray((field - edge) / field.std() * 1.4 * length_um)

    centred = np.abs(np.indices((side, side)) - (side - 1) / 2) * _FIELD_UM
    tissue = (2 if filled else 0.47) * side_um - np.linalg.norm(centred, 6, axis=0) + patches(30, 0.5) / 5
    tumour = np.minimum(tissue, patches(side_um / 7, histology.tumour_share))
    aggregates = np.minimum(tissue, patches(side_um / 20, 0.08))
    nests = np.minimum.reduce([tumour, patches(22, 0.75), -aggregates])
    cleft = np.minimum(_CLEFT_UM / 2 - np.abs(nests + _CLEFT_UM / 2), patches(30, histology.retraction))
    atypical = patches(side_um / 14, histology.atypia)

    def soft(field: Floats) -> Floats:
        large = Image.fromarray(field.astype(np.float32)).resize((side_px,) * 2, Image.Resampling.BILINEAR)
        return np.asarray(np.clip(np.asarray(large) / pixel_size_um + 0.5, 0, 1))

    solid, in_nest = soft(np.minimum(tissue, -cleft)), soft(nests)
    fibres = 0.12 * soft(patches(3, 0.5) / 4)
    eosin = in_nest * histology.pinkness + (1 - in_nest) * (0.17 + fibres)
    stains = np.dstack([(0.07 + 0.08 * in_nest) * solid, eosin * solid])

    def scatter(spacing_um: float, where: Floats, share: float, radius_um: float, *look: float) -> None:
        """`look` is the nuclei's elongation and their haematoxylin."""
        lattice = np.mgrid[: int(side_um / spacing_um), : int(side_um / spacing_um)].reshape(2, -1).T
        centres = (lattice + generator.uniform(0.25, 0.75, lattice.shape)) * spacing_um
        column, row = (centres / side_um * side).astype(int).T
        centres = centres[(where[row, column] > 2) & (generator.random(len(centres)) < share)]
        radii, stretch = (usual * generator.lognormal(0, 0.1, len(centres)) for usual in (radius_um, look[0]))
        amounts = np.tile([look[1], 0], (len(centres), 1))
        stamp_nuclei(stains, centres / pixel_size_um, radii / pixel_size_um, stretch, amounts, generator)

    stroma = np.minimum.reduce([tissue, -nests, -cleft])
    scatter(_SPACING_UM, np.minimum(nests, 2 - atypical), 1, histology.radius_um, 1.3, 0.62)
    scatter(1.4 * _SPACING_UM, np.minimum(nests, atypical + 2), 1, 1.5 * histology.radius_um, 1.5, 0.85)
    scatter(16, stroma, histology.desmoplasia, 2.5, 2.8, 0.62)
    scatter(7, aggregates, 0.9, 2.4, 1.05, 1.0)

    vectors = STANDARD_VECTORS["he"] * np.array(histology.staining)[:, None]
    shapes = (mask_outline(field > 0, (0, 0), side_px / side) for field in (tumour, aggregates))
    return SimulatedSlide(scanned(stains, vectors, generator), *shapes)
