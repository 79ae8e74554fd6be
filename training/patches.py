"""Warped and restained patches of the labelled images, with StarDist's targets."""

import cv2
import numba
import numpy as np

from examples import UNLABELLED, Example
from qpanalysis.segmentation.stains import STANDARD_VECTORS

RAYS = 32
PATCH_PX = 128  # at 0.5 µm; the labels have twice as many pixels, and the network's grid half as many
HDAB_SHARE = 0.2
_HE = np.vstack([STANDARD_VECTORS["he"], np.cross(*STANDARD_VECTORS["he"])])
_UNMIX = np.float32(np.linalg.inv(_HE))
_KNOTS = np.indices((8, 8))[::-1].transpose(1, 2, 0) * PATCH_PX / 3.5 - PATCH_PX


def patch(example: Example, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The network's input, and on its grid the probability, the rays, and where they are known."""
    light, labels = _warp(example, random)
    light, sample = _restain(light, example.sample, labels, random)
    return _normalise(_rescan(light, random), sample, random), *_targets(labels)


def _warp(example, random):
    """Turned, mirrored, stretched and bent."""
    turn, scale = random.uniform(0, 2 * np.pi), np.exp(random.normal(0, 0.15) + random.normal(0, 0.09, 2))
    matrix = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    knots = (
        (_KNOTS + random.normal(0, random.uniform(0, 3), _KNOTS.shape)) * scale * [random.choice([-1, 1]), 1]
    )
    knots = knots @ matrix + random.uniform(0.1, 0.9, 2) * example.labels.shape[::-1]
    # Resizing repeats the outermost knots, which the crop leaves out.
    margin = PATCH_PX // 7 + 1
    places = cv2.resize(np.float32(knots), (2 * PATCH_PX + 2 * margin,) * 2)[margin:-margin, margin:-margin]
    light, labels = (
        cv2.remap(image, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
        for image in (example.light, example.labels)
    )
    return cv2.resize(light, (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_AREA), labels


def _restain(light, sample, labels, random):
    """Other amounts and shades of the stains, or H-DAB in their place, in the patch and its sample alike."""
    area, vectors = PATCH_PX**2, _HE.copy()
    amounts = -np.log10(np.maximum(np.concatenate([light.reshape(-1, 3), sample]), 0.01)) @ _UNMIX
    if random.random() < HDAB_SHARE:
        texture = np.maximum(amounts[:area, 0] + amounts[:area, 1], 0).reshape(PATCH_PX, PATCH_PX)
        dab = _dab(texture / max(texture.mean(), 0.15), labels, random).ravel()
        amounts[:, 0] += random.uniform(0, 0.5) * amounts[:, 1]
        amounts[:, 0] *= random.uniform(0.2, 0.8) / max(np.percentile(amounts[area:, 0], 99), 0.2)
        amounts[:, 1] = np.concatenate([dab, random.choice(dab, len(sample))])
        amounts[:, 2] *= 0.2
        vectors[:2] = STANDARD_VECTORS["hdab"]
        vectors[0] += random.uniform(0, 1.1) * np.array([0.19, -0.21, -0.07])  # a bluer counterstain
    else:
        vectors *= np.exp(random.normal(0, 0.25) + random.normal(0, 0.2, (3, 1)))
    vectors[:2] += random.normal(0, 0.05, (2, 3))
    pixels = np.exp(amounts @ np.float32(-np.log(10) * vectors))
    return pixels[:area].reshape(light.shape), pixels[area:]


def _dab(texture, labels, random):
    """DAB in some nuclei, or else in patches of cytoplasm, with the texture of the stains beneath."""

    def waves(knots):
        return cv2.resize(random.normal(size=(knots, knots)), texture.shape, interpolation=cv2.INTER_CUBIC)

    def soften(image):
        image = cv2.resize(image, texture.shape, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(image, (0, 0), random.uniform(0.6, 1.2))

    if random.random() < 0.3:
        patches = (0.4 + 0.7 * waves(4)).clip(0, 1) * random.uniform(0.1, 0.6)
        return soften(np.where(labels == 0, 1, 0.1)) * patches * texture
    count = labels.max() + 2
    strength = random.uniform(0.1, 1.2, count) * (random.random(count) < random.random())
    strength[[0, UNLABELLED]] = 0
    grain = np.exp(random.uniform(0, 0.45) * waves(PATCH_PX // 3))
    return soften(strength[labels]) * (0.4 + 0.35 * texture) * grain + random.uniform(0, 0.06) * texture


def _rescan(light, random):
    """Another scanner: softer or sharper, noisier, compressed."""
    blurred = cv2.GaussianBlur(light, (0, 0), random.uniform(0.5, 1.1))
    light = light + float(random.choice([0, 0, 0, 1, 0.5, -0.6])) * (blurred - light)
    light = light + random.uniform(0, 0.04) * (random.random(light.shape, np.float32) - 0.5)
    if random.random() < 0.2:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(60, 95))]
        packed = cv2.imencode(".jpg", (235 * light[..., ::-1]).clip(0, 255).astype(np.uint8), quality)[1]
        return cv2.imdecode(packed, cv2.IMREAD_COLOR)[..., ::-1] / 235
    return light


def _normalise(light, sample, random):
    """From no stretch to the stretch by percentiles, so that the detector's and QuPath's ways both work."""
    darkest = np.partition(sample, 2, axis=0)[2]
    darkest = darkest if random.random() < 0.8 else darkest.min()
    darkest = darkest * (random.uniform(0.8, 1.1) if random.random() < 0.75 else random.random())
    darkest = np.minimum(darkest, 0.65)
    white = random.normal(1, 0.03) + random.normal(0, 0.012, 3)
    return np.float32((light - darkest) / np.float32(white - darkest))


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
