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


def compare(name, slides):
    ours, our_time = timed(lambda: [map_features(*layers) for layers in slides], 2)
    theirs, their_time = timed(lambda: [direct_features(*layers) for layers in slides], 1)
    print(
        f"{name}, {np.mean([*map(tumour_pixels, slides)]):.0f} tumour pixels: direct {their_time:.2f} s, "
        f"ours {our_time:.3f} s, {their_time / our_time:.1f}x; "
        f"largest difference {max(map(disagreement, ours, theirs)):.1g}"
    )


def real():
    paths = sorted(Path(os.environ.get("QPBRIDGE_TEST_DATA", ""), "xu2019", "til_tmb_maps").glob("*.png"))
    if not paths:
        print("real maps: skipped; set QPBRIDGE_TEST_DATA")
        return
    slides = sorted(map(real_maps, paths), key=tumour_pixels)
    seconds = [timed(lambda layers=layers: map_features(*layers), 1)[1] for layers in slides[:1] + slides][1:]
    print(
        f"{len(slides)} whole maps, ours alone: median {np.median(seconds):.2f} s, most {max(seconds):.2f} s"
    )
    for name, place in (("smallest", 0), ("median", len(slides) // 2), ("largest", -1)):
        compare(f"the {name} map, whole", [slides[place]])
    compare(f"{len(paths)} maps at a third of the size", [real_maps(path, 3) for path in paths])


def simulated():
    compare("simulated 120 × 150", [random_maps((120, 150), 0)])
    layers = random_maps((500, 600), 0)
    print(f"simulated 500 × 600, ours alone: {timed(lambda: map_features(*layers), 1)[1]:.2f} s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["real", "simulated"]:
        {"real": real, "simulated": simulated}[part]()
