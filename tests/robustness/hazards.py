"""Tasks that go wrong in each way, and a small study of GeoJSON with simulated cells."""

import errno
import json
import os
import signal
import time
import uuid
from pathlib import Path

import numpy as np
import shapely

from qpbridge.errors import InputError
from qpbridge.pipeline.cache import Cache, Known, Table

TABLES = ("features.csv", "predictions.csv", "metrics.json", "sections.csv")


def behave(how: str, folder: Known[Path]) -> str:
    (attempt := folder.value / f"{how}-{os.getpid()}-{time.time_ns()}").touch()
    if how == "segfault":
        import faulthandler

        faulthandler.disable()
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "unlucky" and list(folder.value.glob("unlucky-*")) == [attempt]:
        os._exit(9)
    if how == "slow":
        time.sleep(60)
    errors = {
        "memory": MemoryError(),
        "library": ZeroDivisionError("division by zero"),
        "refused": InputError("not a slide"),
        "full": OSError(errno.ENOSPC, "No space left on device"),
    }
    if how in errors:
        raise errors[how]
    return how


def count_to(cache: Cache, end: int) -> Table:
    import pandas as pd

    return cache.put(pd.DataFrame({"number": range(end)}))


def _feature(kind, shape, **properties):
    geometry = shapely.geometry.mapping(shape)
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": kind, **properties}}


def write_study(folder, patients=12):
    """An image a patient, each with the regions `left` and `right`."""
    generator = np.random.default_rng(0)
    (folder / "objects").mkdir(parents=True)
    for number in range(patients):
        objects = []
        for name, left in (("left", 0), ("right", 600)):
            objects.append(_feature("annotation", shapely.box(left, 0, left + 500, 500), name=name))
            for x, y in generator.uniform(10, 490, (40, 2)):
                cell = shapely.Point(left + x, y).buffer(generator.uniform(3, 5) + number % 2, quad_segs=2)
                kind = {"name": str(generator.choice(["Tumor", "Stroma"]))}
                objects.append(_feature("detection", cell, classification=kind))
        for place, one in enumerate(objects):
            one["id"] = str(uuid.UUID(int=1000 * number + place + 1))
        collection = {"type": "FeatureCollection", "features": objects}
        (folder / "objects" / f"P{number}.geojson").write_text(json.dumps(collection))
    numbers = range(patients)
    (folder / "images.csv").write_text("image,patient\n" + "".join(f"P{n}.geojson,P{n}\n" for n in numbers))
    (folder / "clinical.csv").write_text("ID,Grade\n" + "".join(f"P{n},{'AB'[n % 2]}\n" for n in numbers))
    (folder / "study.toml").write_text(
        'sources = "objects"\nimage_table = "images.csv"\npixel_size_um = 1\n'
        '[[clinical]]\nfile = "clinical.csv"\npatient = "ID"\n'
        '[features]\nsets = ["morphology"]\n[outcome]\ncolumn = "Grade"\npositive = "B"\n'
        "[model]\nrepeats = 1\nfolds = 2\npermutations = 0\ncompare = false\n"
    )
    return folder / "study.toml"


def tables(study):
    return {name: (study.parent / "results" / name).read_bytes() for name in TABLES}


def soon(condition, seconds=90):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)
    return found
