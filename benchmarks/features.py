"""The speed of the feature sets beside their peers, in CPU time on one thread.

python benchmarks/features.py [texture] [cross_k] [doc] [morphology] [slide] [compile]

`cross_k` needs Rscript with spatstat. All cells are simulated.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy import interpolate, signal, spatial, stats
from skimage import color, data, feature
from threadpoolctl import threadpool_limits

from qpanalysis.features import BUILT_IN_SETS, MarkerSection, Sample, describe_shapes, describe_tiles
from qpanalysis.features.level_counts import count_levels
from qpanalysis.simulation import Picture
from qpanalysis.spatial import PointPattern, colocalisation, k_function, random_points

sys.path.append(str(Path(__file__).parents[1] / "tests" / "features"))
from spatial_cases import r_pattern


def timed(work, repeats=5):
    """The result, and the least CPU time of several runs, which leaves out compiling."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def report(name, theirs, ours, difference):
    print(
        f"{name}: peer {theirs * 1e3:.4g} ms, ours {ours * 1e3:.3g} ms, {theirs / ours:.1f}x; "
        f"largest difference {difference:.1g}"
    )


def tissue(radius):
    """A lobed outline with three holes: 2,000 vertices."""

    def ring(centre, size, vertices):
        angle = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
        ripple = 1 + 0.2 * np.sin(5 * angle) + 0.05 * np.sin(23 * angle)
        return (radius * (centre + size * ripple * np.exp(1j * angle))).view(float).reshape(-1, 2)

    return shapely.Polygon(ring(0, 1, 1700), [ring(at, 0.1, 100) for at in (0.4, -0.4, 0.4j)])


def nuclei(centres):
    """Uneven ellipses of 32 vertices, as StarDist draws them."""
    generator, angle = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 32, endpoint=False)
    shapes = []
    for part in np.array_split(centres, 1 + len(centres) // 20_000):
        size, squash, turn, phase = generator.uniform((3, 0.5, 0, 0), (6, 1, 7, 7), (len(part), 4)).T[
            ..., None
        ]
        outline = (np.cos(angle) + 1j * squash * np.sin(angle)) * (1 + 0.1 * np.sin(5 * angle + phase))
        vertices = part.view(complex) + size * outline * np.exp(1j * turn)
        shapes.append(shapely.polygons(vertices.view(float).reshape(len(part), -1, 2)))
    return np.concatenate(shapes)


def texture():
    """On scikit-image's own picture of a section. The peer makes the 12 matrices and nothing more."""
    grey = np.minimum(color.rgb2gray(data.immunohistochemistry()) * 32, 31).astype(np.uint8)
    tiles = np.array([grey[y : y + 220, x : x + 220] for y in range(0, 292, 73) for x in range(0, 292, 60)])

    def peer():
        distances, angles = [1, 3, 5], np.radians([0, 45, 90, 135])
        return np.array([feature.graycomatrix(t, distances, angles, 32, True, True) for t in tiles])

    (matrices, theirs), (_, ours) = timed(peer, 30), timed(lambda: describe_tiles(tiles), 30)
    level = np.array(
        [matrices[::2] for _, matrices in count_levels(tiles)]
    )  # the peer's diagonal steps are shorter
    difference = np.abs(matrices[..., ::2].reshape(-1, 32, 32, 6) - np.moveaxis(level, 1, -1)).max()
    report("Texture, a tile of 220 px", theirs / len(tiles), ours / len(tiles), difference)


def cross_k():
    if not shutil.which("Rscript"):
        return print("Cross-K is skipped: Rscript was not found")
    classes, radii = np.arange(60_000) % 2, np.linspace(0, 20, 201)
    for name, window in {"rectangle": shapely.box(0, 0, 3000, 3000), "tissue": tissue(1700)}.items():
        points = random_points(window, len(classes))
        code = """
            work <- function() Kcross(X, "0", "1", r=seq(0, 20, 0.1), correction="isotropic")$iso
            seconds <- replicate(if (is.rectangle(W)) 5 else 1, sum(system.time(k <<- work())[1:2]))
            cat(min(seconds), k)
        """
        script = r_pattern(points, classes, window) + code
        command = ["Rscript", "-e", "source(file('stdin'))"]  # read line by line, a long script is slow
        printed = subprocess.run(command, input=script, capture_output=True, text=True, check=True)
        theirs, *expected = np.array(printed.stdout.split(), float)
        pattern = PointPattern(points, window, classes)
        k, ours = timed(lambda pattern=pattern: k_function(pattern, radii, between=(0, 1)))
        report(
            f"Isotropic cross-K, 60,000 points, {name}", theirs, ours, np.abs(k[1:] / expected[1:] - 1).max()
        )
    return None


def doc():
    points, classes = random_points(shapely.box(0, 0, 1000, 1000), 4000), np.arange(4000) % 2
    radii = np.arange(10, 101, 10)

    def peer():
        tree, scores = spatial.KDTree(points), []
        for point, own in zip(points, classes, strict=True):
            near = np.array(tree.query_ball_point(point, 100))
            apart = np.hypot(*(points[near] - point).T)
            alike, other = np.sort(apart[classes[near] == own]), np.sort(apart[classes[near] != own])
            densities = [np.searchsorted(d, radii, "right") / (radii // 10) ** 2 for d in (alike, other)]
            scores.append(stats.spearmanr(*densities).statistic * np.exp(-other[0] / 100))
        return scores

    (expected, theirs), (scores, ours) = timed(peer, 2), timed(lambda: colocalisation(points, classes, 2))
    report("DoC, 4,000 cells", theirs, ours, np.abs(np.nanmax(scores, axis=1) - expected).max())


def describe_one(shape):
    """The 18 descriptors as a loop over cells would have them, less the smoothing of pixel steps."""
    hull, ring = shape.convex_hull, shapely.get_coordinates(shape) - shape.centroid.coords[0]
    corners = shapely.get_coordinates(hull)
    sides = np.hypot(*np.diff(shapely.get_coordinates(shape.minimum_rotated_rectangle)[:3], axis=0).T)
    edges = np.diff(corners, axis=0)
    normals = edges[:, ::-1] * [1, -1] / np.hypot(*edges.T)[:, None]
    spline, along = interpolate.splprep(ring.T, s=0, per=True)[0], np.linspace(0, 1, 128, endpoint=False)
    curve, (dx, dy), (ddx, ddy) = (np.array(interpolate.splev(along, spline, der=n)) for n in range(3))
    curvature = (dx * ddy - dy * ddx) / np.hypot(dx, dy) ** 3
    boxes = [len(np.unique([1, 1j] @ np.floor(curve / np.ptp(curve) * n))) for n in (3, 12)]
    a, b = ring[:-1], ring[1:]
    return (
        shape.area,
        shape.length,
        4 * np.pi * shape.area / shape.length**2,
        shape.area / hull.area,
        hull.length / shape.length,
        hull.area,
        hull.length,
        spatial.distance.pdist(corners).max(),
        np.ptp(corners @ normals.T, axis=0).min(),
        sides.max() / sides.min(),
        np.log(boxes[1] / boxes[0]) / np.log(4),
        *(summary(curvature) for summary in (np.mean, np.min, np.max, np.std)),
        *(len(signal.find_peaks(sign * curvature, height=0.5)[0]) for sign in (1, -1)),
        (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) @ (a * a + a * b + b * b).sum(axis=1) / 12,
    )


def morphology():
    shapes = nuclei(random_points(shapely.box(0, 0, 1000, 1000), 2000))
    expected, theirs = timed(lambda: np.array([describe_one(shape) for shape in shapes]), 2)
    described, ours = timed(lambda: describe_shapes(shapes))
    report("Morphology, 2,000 nuclei", theirs, ours, np.abs(described["area_um2"] - expected[:, 0]).max())


def sample_of(window, cells):
    points, generator = random_points(window, cells), np.random.default_rng(0)
    names = ["Tumor", "Immune", "Stroma"]
    return Sample(
        window,
        points,
        np.array(names, object)[generator.integers(3, size=cells)].tolist(),
        names,
        nuclei(points),
        pd.DataFrame(generator.random((cells, 10))).add_prefix("marker "),
        {name: MarkerSection(points, generator.random(cells) < 0.3, window) for name in ("Ki67", "P53")},
        Picture(data.immunohistochemistry()),
        0.5,
    )


def compute(name, sample):
    return BUILT_IN_SETS[name].compute(sample, {"match_stains": False} if name == "texture" else None)


def slide():
    """A million cells in 200 mm² of tissue. The peak is the whole process's, the cells included."""

    def peak_gb():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)

    sample = sample_of(tissue(8000), 1_000_000)
    print(f"A million cells: {peak_gb():.2f} GB before any feature")
    for name in BUILT_IN_SETS:
        if name != "texture":  # it reads a tile at a time, and no cells
            seconds = timed(lambda name=name: compute(name, sample), 1)[1]
            print(f"  {name}: {seconds:.1f} s, peak so far {peak_gb():.2f} GB")


def first_calls():
    sample = sample_of(shapely.box(0, 0, 250, 250), 400)
    for name in BUILT_IN_SETS:
        print(f"  {name}: {timed(lambda name=name: compute(name, sample), 1)[1]:.1f} s")


def compile_time():
    print("The first call after an install, which compiles:", flush=True)
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"NUMBA_CACHE_DIR": empty}
        subprocess.run([sys.executable, __file__, "first_calls"], env=environment, check=True)


PARTS = {part.__name__: part for part in (texture, cross_k, doc, morphology, slide)} | {
    "compile": compile_time
}

if __name__ == "__main__":
    with threadpool_limits(1):
        for chosen in sys.argv[1:] or PARTS:
            (PARTS | {"first_calls": first_calls})[chosen]()
