"""The simulated whole-slide studies, made small."""

import shutil

from qpbridge.demo.slide_studies import SLIDE_STUDIES
from qpbridge.study.init import with_changes

SMALL = {
    "xu2019": (16, {"model": {"repeats": 1, "permutations": 0, "feature_count": [2, 4], "curve": [1, 2]}}),
    "yin2020": (
        8,
        {
            "model": {"repeats": 1, "permutations": 0, "folds": 2, "curve": [1, 5], "curve_classifiers": []},
            "features": {"invasion": {"crop_px": 256}},
        },
    ),
    "harmon2020": (18, {"model": {"folds": 3}, "training": {"epochs": 8}}),
    "eminaga2023": (
        18,
        {
            "risk": {"tile_px": 32, "pixel_size_um": 2.0, "most_tiles": 32},
            "network": {"depth": 2, "transformer": False},
            "training": {"epochs": 6},
        },
    ),
}


def small_study(method, folder, **options):
    patients, changes = SMALL[method]
    path = SLIDE_STUDIES[method](folder, patients, **options)
    change(path, **changes)
    return path


def change(path, **changes):
    path.write_text(with_changes(path.read_text("utf-8"), changes), "utf-8")


def copied(path, folder):
    return shutil.copytree(path.parent, folder / "copy") / path.name
