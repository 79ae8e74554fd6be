"""The set `invasion` on real H&E: its speed beside scikit-image and mahotas, its nuclei, and its lighting.

python benchmarks/invasion.py [speed] [nuclei] [lighting]

Needs QPBRIDGE_TEST_DATA. Times are CPU time on one thread.
"""

import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import mahotas
import numpy as np
from PIL import Image
from scipy import ndimage
from threadpoolctl import threadpool_limits

from features import timed
from qpanalysis.features.invasion import INVASION
from qpanalysis.features.invasion_settings import InvasionSettings
from qpanalysis.invasion.lighting import evenly_lit
from qpanalysis.invasion.masks import find_masks

sys.path.append(str(Path(__file__).parents[1] / "tests" / "features"))
from plain_invasion import UM, field, plain_appearance, plain_masks, plain_shapes

DATA = Path(os.environ.get("QPBRIDGE_TEST_DATA", ""))


def resampled(path, um):
    image = Image.open(path).convert("RGB")
    return np.asarray(image.resize([round(side * um / UM) for side in image.size], Image.Resampling.BOX))


def bladder():
    paths = [*DATA.glob("tiles/bladder/*.png"), *DATA.glob("xu2019/example_slide/*.png")]
    return [resampled(path, 0.5) for path in sorted(paths)]


def plain_features(image):
    """The objects' means. It leaves out lighting, outlines and the features of whole masks."""
    labelled, _, layers = plain_masks(image)
    means = {"retraction.crack_area_um2.mean": plain_shapes(labelled.pop("cracks"))["area_um2"].mean()}
    for kind, labels in labelled.items():
        table = plain_shapes(labels).join(plain_appearance(labels, layers, zernike))
        means |= {f"desmoplasia.{kind}.{name}.mean": mean for name, mean in table.mean().items()}
    return means


def zernike(mask, radius, centre):
    return mahotas.features.zernike_moments(mask, radius, 9, centre)


def speed():
    seconds, gaps = np.zeros(2), {}
    for image in (images := bladder()):
        sample, settings = field(image), {"crop_px": len(image)}
        ours, our_time = timed(lambda s=sample, o=settings: INVASION.compute(s, o).features, 2)
        theirs, their_time = timed(lambda image=image: plain_features(image), 1)
        seconds += their_time / len(images), our_time / len(images)
        for name, value in theirs.items():
            kind = "cracks" if "crack" in name else name.split(".")[1]
            gaps.setdefault(kind, []).append(abs(ours[f"invasion.{name}"] - value) / max(abs(value), 1e-9))
    print(f"a crop: plain {seconds[0]:.2f} s, ours {seconds[1]:.2f} s, {seconds[0] / seconds[1]:.1f}x")
    for kind, own in gaps.items():
        print(f"  means of {kind} differ by a median of {np.median(own):.2%}, at most {np.max(own):.2%}")


def marked_nuclei():
    """Each data set's name, an image, its pixel size, and its nuclei's centres as y, x."""
    for path in sorted(DATA.glob("nuclei/monuseg/*.xml")):
        regions = ElementTree.parse(path).iter("Region")
        outlines = [[(float(v.get("Y")), float(v.get("X"))) for v in one.iter("Vertex")] for one in regions]
        yield "MoNuSeg", path.with_suffix(".png"), 0.25, [np.mean(one, axis=0) for one in outlines if one]
    for name, um, folder in (("brca-m2c", 0.5, "labels"), ("tnbc", 0.25, "masks")):
        files = (sorted(DATA.glob(f"nuclei/{name}/{part}/*")) for part in ("images", folder))
        for image, truth in zip(*files, strict=True):
            if folder == "labels":
                yield name, image, um, np.loadtxt(truth)[:, :2]
            else:
                labels, count = ndimage.label(np.asarray(Image.open(truth).convert("L")))
                yield name, image, um, ndimage.center_of_mass(labels > 0, labels, range(1, count + 1))


def nuclei():
    """A nucleus is found if it holds a marked centre; it counts once, however many it holds."""
    counts = {}
    for name, path, um, centres in marked_nuclei():
        image = resampled(path, um)
        labels = find_masks(image, np.ones(image.shape[:2], bool), None, InvasionSettings()).nuclei
        y, x = (np.array(centres) * um / UM).astype(int).clip(0, np.array(labels.shape) - 1).T
        counts.setdefault(name, []).append([len({*labels[y, x]} - {0}), labels.max(), len(centres)])
    for name, rows in counts.items():
        right, found, marked = np.sum(rows, axis=0)
        print(f"{name}, {len(rows)} images: precision {right / found:.2f}, recall {right / marked:.2f}")


def lighting():
    """A simulated vignette, which takes a quarter of the light from one corner."""
    for image in bladder():
        light = 1 - 0.125 * (np.indices(image.shape[:2]) ** 2).sum(axis=0) / len(image) ** 2
        dimmed = (image * light[..., None]).round().astype(np.uint8)
        trials = evenly_lit(image, 220), dimmed, evenly_lit(dimmed, 220)
        even, before, after = (np.abs(one - image.astype(int)).mean() for one in trials)
        print(f"mean error of 255: even light {even:.1f}; vignette {before:.1f}, mended {after:.1f}")


if __name__ == "__main__":
    if not (DATA / "tiles").is_dir():
        sys.exit("skipped: set QPBRIDGE_TEST_DATA")
    with threadpool_limits(1):
        for part in sys.argv[1:] or ["speed", "nuclei", "lighting"]:
            {"speed": speed, "nuclei": nuclei, "lighting": lighting}[part]()
