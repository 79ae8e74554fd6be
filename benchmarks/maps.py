"""The 716 map features beside scikit-learn's DBSCAN and SciPy's pairwise distances, in CPU time.

python benchmarks/maps.py [real] [simulated]

`real` needs QPBRIDGE_TEST_DATA.
"""

import os
import sys
from pathlib import Path

import numpy as np

from features import timed
from qpanalysis.maps import map_features

sys.path.append(str(Path(__file__).parents[1] / "tests" / "maps"))
from direct_maps import direct_features, disagreement, random_maps, real_maps


def tumour_pixels(layers):
    return np.isfinite(layers[0]).any(axis=0).sum()


def compare(layers):
    """The direct way's seconds, ours, and the largest difference."""
    ours, our_time = timed(lambda: map_features(*layers), 2)
    theirs, their_time = timed(lambda: direct_features(*layers), 1)
    return their_time, our_time, disagreement(ours, theirs)


def report(name, pixels, theirs, ours, difference):
    print(
        f"{name}, {pixels} tumour pixels: direct {theirs:.2f} s, ours {ours:.3f} s, {theirs / ours:.1f}x; "
        f"largest difference {difference:.1g}"
    )


def real():
    paths = sorted(Path(os.environ.get("QPBRIDGE_TEST_DATA", ""), "xu2019", "til_tmb_maps").glob("*.png"))
    if not paths:
        print("real maps: skipped; set QPBRIDGE_TEST_DATA")
        return
    slides = sorted(map(real_maps, paths), key=tumour_pixels)
    found = np.array([*map(compare, slides[::4])])
    for layers, figures in zip(slides[::4], found, strict=True):
        report("a whole map", tumour_pixels(layers), *figures)
    report("together", sum(map(tumour_pixels, slides[::4])), *found[:, :2].sum(axis=0), found[:, 2].max())
    seconds = [timed(lambda layers=layers: map_features(*layers), 1)[1] for layers in slides]
    print(
        f"all {len(slides)} whole, ours alone: median {np.median(seconds):.2f} s, most {max(seconds):.2f} s"
    )
    small = (real_maps(path, 3) for path in paths)
    gap = max(disagreement(map_features(*layers), direct_features(*layers)) for layers in small)
    print(f"all {len(slides)} at every third pixel: largest difference {gap:.1g}")


def simulated():
    layers = random_maps((120, 150), 0)
    report("simulated 120 × 150", tumour_pixels(layers), *compare(layers))
    layers = random_maps((500, 600), 0)
    print(f"simulated 500 × 600, ours alone: {timed(lambda: map_features(*layers), 1)[1]:.2f} s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["real", "simulated"]:
        {"real": real, "simulated": simulated}[part]()
