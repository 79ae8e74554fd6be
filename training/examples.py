"""The labelled images that the nucleus network learns from."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import measure

from qpanalysis.simulation import GLASS, Biology, SimulatedCore

UNLABELLED = -1
# NuInsSeg records no pixel size; this makes its lymphocytes about 6 µm wide.
_NUINSSEG_SCALE = 0.7


class Example:
    """Pixels as a share of the glass's brightness, and nucleus labels, both at 0.25 µm."""

    def __init__(self, light: np.ndarray, labels: np.ndarray):
        self.light, self.labels = np.float32(light), np.int16(labels)
        self.weight = np.sqrt(labels.max() + 10)
        # These stand for the whole image when a patch is normalised. The detector too takes them at 2 µm.
        rows, columns = np.array(labels.shape) // 8 * 8
        coarse = measure.block_reduce(self.light[:rows, :columns], (8, 8, 1), np.mean).reshape(-1, 3)
        self.sample = coarse[np.linspace(0, len(coarse) - 1, 1000).astype(int)]


def read_light(path: Path, scale: float = 1) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    glass = np.percentile(ndimage.uniform_filter(np.mean(image, axis=2), 5), 99.9)
    size = round(scale * image.width), round(scale * image.height)
    return np.asarray(image.resize(size, Image.Resampling.LANCZOS)) / glass


def _read_mask(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("L")) > 0


def tnbc(folder: Path, left_out: list[str]) -> list[Example]:
    return [
        Example(read_light(path), measure.label(_read_mask(folder / "masks" / path.name), connectivity=1))
        for path in sorted(folder.glob("images/*.png"))
        if path.name[:2] not in left_out
    ]


def nuinsseg(folder: Path) -> list[Example]:
    examples = []
    for path in sorted(folder.glob("images/*.png")):
        light = read_light(path, _NUINSSEG_SCALE)
        labels = np.array(Image.open(folder / "labels" / path.name), np.int32)
        labels[_read_mask(folder / "ambiguous" / path.name) & (labels == 0)] = UNLABELLED
        labels = Image.fromarray(labels).resize(light.shape[1::-1], Image.Resampling.NEAREST)
        examples.append(Example(light, np.array(labels)))
    return examples


def simulated() -> list[Example]:
    cores = [SimulatedCore(Biology(radius), 150, seed) for seed, radius in enumerate(np.linspace(3, 5, 8))]
    sections = [core.section(0, 0.25) for core in cores]
    return [Example(section.image / GLASS, section.labels) for section in sections]
