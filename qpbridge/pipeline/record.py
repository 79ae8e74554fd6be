"""What run.json says of a study."""

import math
from pathlib import Path
from typing import Any

from qpbridge.digests import file_digest
from qpbridge.pipeline.accounting import region_table
from qpbridge.pipeline.cache import code_version
from qpbridge.pipeline.state import State
from qpbridge.qupath.install import find_installation


def run_record(state: State, path: Path) -> dict[str, Any]:
    """`path` is the study file."""
    study = state.study
    files = [
        path,
        study.image_table,
        study.mutations and study.mutations.file,
        *(c.file for c in study.clinical),
        *(m.file for m in state.maps.values()),
    ]
    files += [*(study.sources if study.cell_table else ()), *(image.objects_file for image in state.images)]
    images = {
        image.name: {
            "pixel_size_um": None if math.isnan(image.pixel_size_um) else image.pixel_size_um,
            "slide": image.slide.fingerprint if image.slide and image.slide.path.is_file() else None,
            "objects": state.inventories[image.name].digest,
        }
        for image in state.images
    }
    regions = region_table(state)
    statuses = regions["reason"].fillna("analysed").mask(regions["failed"] & ~regions["measured"], "failed")
    return {
        "code": code_version(),
        "simulated": study.simulated,
        "engine": study.engine,
        "detectors": state.settled.detectors,
        "qupath": (found := find_installation()) and found.version,
        "seed": study.model.seed,
        "settings": portable(study.model_dump(exclude={"cluster"}), path.parent),
        "inputs": {portable(file, path.parent): file_digest(file) for file in files if file},
        "images": images,
        "unused_images": state.unused_images,
        "left_out_images": state.left_out,
        "regions": statuses.to_dict(),
        "notes": state.notes,
    }


def portable(value: Any, folder: Path) -> Any:
    """Results get shared, and should not show the folders of the machine that made them."""
    if isinstance(value, dict):
        return {key: portable(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [portable(item, folder) for item in value]
    if not isinstance(value, Path):
        return value
    file, folder = value.resolve(), folder.resolve()
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name
