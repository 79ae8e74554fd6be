"""Labelled images, and the augmented patches that the network learns from."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numba
import numpy as np
from skimage import measure

from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpanalysis.simulation import Biology, SimulatedCore

PIXEL_SIZE_UM = 0.5
RAYS = 32
PATCH_PX = 96
UNLABELLED = -1


@dataclass
class Example:
    """Pixels as a share of the glass's brightness, and nucleus labels, both at 0.25 µm."""

    light: np.ndarray
    labels: np.ndarray

    def __post_init__(self):
        self.light, self.labels = self.light.astype(np.float32), self.labels.astype(np.float32)
        self.weight = np.sqrt(self.labels.max() + 10)
        self.sample = self.light.reshape(-1, 3)[:: self.labels.size // 1500 | 1].copy()


def read_light(path: Path, scale: float = 1) -> np.ndarray:
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB).astype(np.float32)
    glass = np.percentile(cv2.blur(image.mean(axis=2), (5, 5)), 99.9)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC) / glass


def tnbc(folder: Path, left_out: list[str]) -> list[Example]:
    examples = []
    for path in sorted(folder.glob("images/*.png")):
        if path.name[:2] not in left_out:
            mask = cv2.imread(str(folder / "masks" / path.name), cv2.IMREAD_GRAYSCALE)
            examples.append(Example(read_light(path), measure.label(mask > 0, connectivity=1)))
    return examples


def nuinsseg(folder: Path) -> list[Example]:
    examples = []
    for path in sorted(folder.glob("images/*.png")):
        labels = cv2.imread(str(folder / "labels" / path.name), cv2.IMREAD_UNCHANGED).astype(int)
        vague = cv2.imread(str(folder / "ambiguous" / path.name), cv2.IMREAD_GRAYSCALE) > 0
        labels[vague & (labels == 0)] = UNLABELLED
        # The pixel size is not recorded; this makes the lymphocytes about 6 µm wide.
        labels = cv2.resize(
            labels.astype(np.float32), None, fx=0.7, fy=0.7, interpolation=cv2.INTER_NEAREST_EXACT
        )
        examples.append(Example(read_light(path, 0.7), labels))
    return examples


def simulated() -> list[Example]:
    cores = [SimulatedCore(Biology(radius), 150, seed) for seed, radius in enumerate(np.linspace(3, 5, 8))]
    sections = [core.section(0, 0.25) for core in cores]
    return [Example(section.image / 244, section.labels) for section in sections]


def patch(example: Example, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The network's input, and on its grid the probability, the rays, and where they are known."""
    side = 2 * PATCH_PX
    turn, scale = random.uniform(0, 2 * np.pi), np.exp(random.normal(0, 0.15) + random.normal(0, 0.07, 2))
    matrix = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    matrix = matrix * scale * [random.choice([-1, 1]), 1]
    middle = random.uniform(0.1, 0.9, 2) * example.labels.shape[::-1]
    matrix = np.column_stack([matrix, middle - matrix @ [side / 2, side / 2]])
    light, labels = (
        cv2.warpAffine(image, matrix, (side, side), None, method | cv2.WARP_INVERSE_MAP, cv2.BORDER_REFLECT)
        for image, method in ((example.light, cv2.INTER_LINEAR), (example.labels, cv2.INTER_NEAREST))
    )
    labels = labels.astype(np.int32)
    light = cv2.resize(light, (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_AREA)
    light, sample = _restain(light, example.sample, labels, random)
    light = _rescan(light, random)
    # From no stretch to the stretch by percentiles, so that either way of normalising works.
    darkest = np.partition(sample, 3, axis=0)[3] * min(random.uniform(0, 2), 1)
    darkest = np.minimum(darkest if random.random() < 0.6 else darkest.min(), 0.65)
    image = (light - darkest) / (random.normal(1.01, 0.03) + random.normal(0, 0.012, 3) - darkest)
    return image.astype(np.float32), *_targets(labels)


def _restain(light, sample, labels, random):
    """Other amounts and shades of the stains; one time in four, as H-DAB."""
    pixels = np.concatenate([light.reshape(-1, 3), sample])
    vectors = np.vstack([STANDARD_VECTORS["he"], np.cross(*STANDARD_VECTORS["he"])]).astype(np.float32)
    amounts = -np.log10(np.maximum(pixels, 0.01)) @ np.linalg.inv(vectors)
    if random.random() < 0.25:
        amounts[:, 0] += random.uniform(0, 0.4) * amounts[:, 1]
        amounts[:, 0] *= random.uniform(0.3, 0.9) / max(np.percentile(amounts[:, 0], 99), 0.2)
        dab = _dab(amounts[: PATCH_PX**2].reshape(light.shape), labels, random)
        amounts[:, 1] = np.concatenate([dab.ravel(), random.choice(dab.ravel(), len(sample))])
        amounts[:, 2] *= 0.2
        vectors[:2] = STANDARD_VECTORS["hdab"]
        vectors[0] += random.uniform(0, 1.1) * np.array([0.19, -0.21, -0.07])  # a bluer counterstain
    else:
        amounts *= np.exp(random.normal(0, 0.25) + random.normal(0, 0.22, 3)).astype(np.float32)
    vectors[:2] += random.normal(0, 0.05, (2, 3))
    pixels = np.exp(amounts @ (-2.303 * vectors))
    return pixels[: PATCH_PX**2].reshape(light.shape), pixels[PATCH_PX**2 :]


def _dab(amounts, labels, random):
    """DAB in some nuclei, or else in patches of cytoplasm, with the texture of the stains beneath."""
    if random.random() < 0.7:
        count = labels.max() + 2
        strength = random.uniform(0.1, 1.3, count) * (random.random(count) < random.random())
        strength[[0, UNLABELLED]] = 0
        inside = cv2.resize(strength[labels], amounts.shape[:2], interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(inside, (0, 0), 0.7) * (0.4 + 1.2 * np.maximum(amounts[..., 0], 0))
    outside = cv2.resize((labels == 0).astype(float), amounts.shape[:2], interpolation=cv2.INTER_AREA)
    patches = cv2.resize(random.normal(0.4, 0.7, (4, 4)), amounts.shape[:2], interpolation=cv2.INTER_CUBIC)
    texture = np.maximum(amounts[..., :2].sum(axis=2), 0)
    texture *= random.uniform(0.1, 0.6) / max(texture.mean(), 0.1)
    return cv2.GaussianBlur(0.1 + 0.9 * outside, (0, 0), 0.9) * patches.clip(0, 1) * texture


def _rescan(light, random):
    """Another scanner: softer or sharper, noisier, compressed."""
    blurred = cv2.GaussianBlur(light, (0, 0), random.uniform(0.5, 1.2))
    light = light + random.choice([0, 0, 1, 0.5, -0.6]) * (blurred - light)
    light = light + random.uniform(0, 0.012) * random.standard_normal(light.shape, np.float32)
    if random.random() < 0.25:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(50, 95))]
        packed = cv2.imencode(".jpg", (235 * light).clip(0, 255).astype(np.uint8), quality)[1]
        return cv2.imdecode(packed, cv2.IMREAD_COLOR) / 235
    return light


@numba.njit
def _targets(labels):
    """StarDist's targets. As in QuPath, a grid point is the top left corner of every second input pixel."""
    side = len(labels)
    depth = np.zeros((side // 4, side // 4), np.float32)
    rays = np.zeros((side // 4, side // 4, RAYS), np.float32)
    deepest = np.full(labels.max() + 2, 1e-3, np.float32)
    owners = labels[::4, ::4]
    angles = 2 * np.pi * np.arange(RAYS) / RAYS
    cosines, sines = np.cos(angles), np.sin(angles)
    for row, column in zip(*np.nonzero(owners > 0)):  # noqa: B905 (numba has no `strict`)
        label = owners[row, column]
        for ray in range(RAYS):
            reach = 0.5
            while True:
                x, y = 4 * column + reach * cosines[ray], 4 * row + reach * sines[ray]
                if not (0 <= x < side and 0 <= y < side) or labels[int(y), int(x)] != label:
                    break
                reach += 1
            rays[row, column, ray] = max(reach - 0.5, 0.25) / 2
        # Unlike StarDist's, it also falls along a long nucleus, which then has one peak.
        out, back = rays[row, column, : RAYS // 2], rays[row, column, RAYS // 2 :]
        balance = 1 - np.abs(out - back).max() / (out + back).max()
        depth[row, column] = np.sqrt(rays[row, column].min() * balance)
        deepest[label] = max(deepest[label], depth[row, column])
    for row, column in zip(*np.nonzero(owners > 0)):  # noqa: B905
        depth[row, column] /= deepest[owners[row, column]]
    return depth, rays, (owners != UNLABELLED).astype(np.float32)
