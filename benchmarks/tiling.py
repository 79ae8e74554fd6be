"""The slide layer's speed and memory, in CPU time on one thread, and what it finds of painted pen and blur.

python benchmarks/tiling.py [reading] [patterns] [exemplars] [marks] [huge]

It needs the public data sets, in the folder that QPBRIDGE_TEST_DATA names. `huge` writes a simulated slide of
0.6 GB to huge/huge.tif in the temporary folder, unless it is there. Run it alone for its peak memory.
"""

import functools
import itertools
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import shapely
import tifffile
from PIL import Image, ImageFilter
from scipy import ndimage
from threadpoolctl import threadpool_limits

from qpanalysis import tiling
from qpanalysis.pixels import overview
from qpanalysis.shapes import mask_of
from qpbridge.slides import Slide

DATA = Path(os.environ.get("QPBRIDGE_TEST_DATA", ""))
BLADDER = DATA / "tiles/bladder/TCGA-BL-A3JM-01Z-00-DX10002.png"
SKIN, SECTION = DATA / "slides/CMU-1-Small-Region.svs", DATA / "slides/tcga-cr-7395-01a-01-ts1.svs"
LUNG = DATA / "serial-sections/lung-lesion-1/Izd2-29-041-w35_HE.jpg"
HUGE_PX, BLOCK_PX, TILE_PX = 100_000, 4096, 256
INKS = {  # the share of red, green and blue light that passes
    "green": (0.15, 0.55, 0.3),
    "blue": (0.1, 0.25, 0.75),
    "navy": (0.12, 0.12, 0.3),
    "black": (0.1, 0.1, 0.11),
    "thin green": (0.45, 0.75, 0.55),
    "thin blue": (0.3, 0.4, 0.85),
    "thin black": (0.3, 0.3, 0.3),
}


def timed(work, repeats=1):
    """The result, and the least CPU time in seconds."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return result, min(times)


def compare(name, theirs, ours, note):
    print(f"{name}: {theirs * 1e3:.1f} ms against our {ours * 1e3:.2f} ms, {theirs / ours:.1f}x; {note}")


def reading():
    """Eight regions of 512 px, from a slide that has just been opened."""
    corners = [*itertools.product(range(0, 2048, 512), (0, 512))]

    def plain(path, side):
        with openslide.OpenSlide(path) as slide:
            regions = (slide.read_region(corner, 0, (512, 512)).convert("RGB") for corner in corners)
            return [np.asarray(region.resize((side, side), Image.Resampling.BOX)) for region in regions]

    def ours(path, side):
        slide = Slide(path)
        return [slide.read((x, y, x + 512, y + 512), 512 / side) for x, y in corners]

    for path, side in (SKIN, 512), (SKIN, 256), (SECTION, 512):
        (expected, theirs), (found, own) = (timed(functools.partial(f, path, side), 5) for f in (plain, ours))
        compare(f"{path.name} to {side} px", theirs / 8, own / 8, f"same: {np.array_equal(expected, found)}")


def patterns():
    from skimage.feature import local_binary_pattern

    red = np.asarray(Image.open(BLADDER).reduce(4))[..., 0]

    def reference(count):
        codes = (local_binary_pattern(red, count, r, "uniform")[r:-r, r:-r] for r in (2, 4, 6, 8))
        return np.concatenate([np.bincount(own.astype(int).ravel(), minlength=count + 2) for own in codes])

    for count in 8, 16:
        expected, theirs = timed(functools.partial(reference, count), 5)
        found, ours = timed(functools.partial(tiling.lbp_histograms, red, count), 20)
        compare(f"{count} neighbours", theirs, ours, f"same: {np.array_equal(expected, found)}")


def exemplars():
    from scipy.spatial.distance import pdist
    from sklearn.cluster import AffinityPropagation
    from sklearn.metrics import adjusted_rand_score

    textures = np.load(DATA / "xu2019/tumour_tile_lbp.npz")["lbp"]
    tiling.find_exemplars(textures[:9], np.zeros((9, 2)))
    for count in 490, 1500:
        centres = np.column_stack(np.divmod(np.arange(count), 25)) * 128.0
        points = np.hstack([textures[:count], centres])
        median = -np.median(pdist(points, "sqeuclidean"))
        options = {"damping": 0.9, "max_iter": 1000, "convergence_iter": 100, "random_state": 0}
        reference = AffinityPropagation(preference=median, **options)
        _, theirs = timed(functools.partial(reference.fit, points))
        found, ours = timed(functools.partial(tiling.find_exemplars, textures[:count], centres))
        shared = np.isin(found.rows, reference.cluster_centers_indices_)
        alike = adjusted_rand_score(reference.labels_, found.cluster)
        note = f"{shared.sum()} of {len(shared)} exemplars shared, adjusted Rand index {alike:.4f}"
        compare(f"{count} tiles", theirs, ours, note)


def outlined(image, pixel_size_um, quality=80):
    with tempfile.TemporaryDirectory() as folder:
        image.save(path := Path(folder, "marked.jpg"), quality=quality)
        whole = shapely.box(0, 0, *image.size)
        return tiling.find_slide_tissue(Slide(path), pixel_size_um, whole, least_area_um2=25_000)


def marks():
    """The second slide records no pixel size, and is taken as 2 µm."""
    for path, um in (SKIN, 0.5), (SECTION, 2), (LUNG, 3.5):
        pixels, step = overview(Slide(path), 1000)
        rows, columns = size = pixels.shape[:2]
        tissue = outlined(Image.fromarray(pixels), um * step).tissue
        stroke = shapely.LineString([(0, 0.3 * rows), (columns, 0.7 * rows)]).buffer(rows / 40)
        cover = ndimage.gaussian_filter(mask_of(stroke, (0, 0), 1, size) * 1.0, 2)[..., None]
        under, rest = tissue & stroke, tissue - stroke.buffer(50 / um / step)
        for name, passes in INKS.items():
            painted = Image.fromarray((pixels * (1 - cover + cover * passes)).astype(np.uint8))
            kept = outlined(painted, um * step).tissue
            removed, lost = (1 - (kept & part).area / part.area for part in (under, rest))
            print(f"{path.name[:8]}, {name}: {removed:.0%} of inked tissue left out, {lost:.1%} of the rest")
    skin = Image.fromarray(Slide(SKIN).read((0, 0, 2220, 2967), 1))
    for sigma_um, quality in (0, 20), (1, 30), (1.5, 70), (2, 70), (3, 70), (6, 30):
        found = outlined(skin.filter(ImageFilter.GaussianBlur(2 * sigma_um)), 0.5, quality)
        share = found.blur.area / (found.blur.area + found.tissue.area)
        print(f"blurred by {sigma_um} µm, JPEG quality {quality}: {share:.0%} left out")


def write_huge(path):
    """A disc of 1 cm² at 0.25 µm/px, paved with mirror images of one real tile."""
    doubled = np.asarray(Image.open(BLADDER).convert("RGB").resize((2048, 2048), Image.Resampling.LANCZOS))
    block = Image.fromarray(np.pad(doubled, ((0, 2048), (0, 2048), (0, 0)), "symmetric"))
    distances = np.hypot(*(np.indices((25, 25)) - 11.7))
    paved = distances <= np.sort(distances, axis=None)[95]
    glass = np.full((TILE_PX, TILE_PX, 3), 242, np.uint8)

    def encoded(tile):
        return imagecodecs.jpeg8_encode(np.ascontiguousarray(tile), level=80, subsampling=(2, 2))

    def tiles(scale):
        pixels, count, blank = np.asarray(block.reduce(scale)), BLOCK_PX // scale // TILE_PX, encoded(glass)
        own = [[encoded(tile) for tile in np.hsplit(row, count)] for row in np.vsplit(pixels, count)]
        for row, column in itertools.product(range(-(-HUGE_PX // scale // TILE_PX)), repeat=2):
            yield own[row % count][column % count] if paved[row // count, column // count] else blank

    path.parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(draft := path.with_suffix(".part"), bigtiff=True) as file:
        for scale in 1, 4, 16:
            file.write(
                tiles(scale),
                shape=(HUGE_PX // scale, HUGE_PX // scale, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="rgb",
                subfiletype=int(scale > 1),
                resolution=(4e4 / scale,) * 2,
                resolutionunit="CENTIMETER",
                description="Simulated by qpbridge",
                metadata=None,
            )
    draft.replace(path)


def huge():
    if not (path := Path(tempfile.gettempdir(), "huge", "huge.tif")).exists():
        write_huge(path)
    slide, whole = Slide(path), shapely.box(0, 0, HUGE_PX, HUGE_PX)
    found, outlining = timed(lambda: tiling.find_slide_tissue(slide, 0.25, whole))
    grid, gridding = timed(lambda: tiling.tile_grid(found.tissue, 2048))
    tiles = tiling.read_tiles(slide, grid, 256)
    textures, describing = timed(lambda: np.array([tiling.lbp_histograms(tile[..., 0]) for tile in tiles]))
    areas = ", ".join(f"{name} {shape.area / 4000**2:.1f} mm²" for name, shape in vars(found).items())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"{areas}: {outlining:.1f} s; grid {gridding:.2f} s; {len(textures)} textures {describing:.1f} s")
    print(f"peak memory {peak:.2f} GB")


if __name__ == "__main__":
    if not BLADDER.exists():
        sys.exit("Skipped: the public data sets were not found; set QPBRIDGE_TEST_DATA.")
    with threadpool_limits(1):
        for part in huge, reading, patterns, exemplars, marks:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part()
