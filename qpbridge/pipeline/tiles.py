"""What the stages that work on tiles share."""

import logging
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Floats, Rgb
from qpbridge.errors import InputError
from qpbridge.objects.ownership import claim
from qpbridge.objects.table import OUR_PREFIX, object_table
from qpbridge.pictures import jpeg
from qpbridge.pipeline.accounting import require_regions
from qpbridge.pipeline.cache import Cache, Stored, Table
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Key, Section
from qpbridge.pipeline.state import State

_Result = TypeVar("_Result")


def on_each(
    state: State,
    title: str,
    task: Callable[[Section], partial[_Result]],
    use: Callable[[Section, _Result], Section] = lambda section, _: section,
) -> tuple[State, dict[Key, _Result]]:
    """Run a task on every usable section. One that fails is listed, and the rest go on."""
    results = state.runner.run(title, {section.key: task(section) for section in state.usable})
    state = state.changed(
        section.failed(f"{title.lower()} failed", result.message)
        if isinstance(result := results[section.key], Failure)
        else use(section, result)
        for section in state.usable
    )
    require_regions(state)
    return state, {key: result for key, result in results.items() if not isinstance(result, Failure)}


def tile_objects(
    cache: Cache, region: str, name: str, bounds: Floats, values: pd.DataFrame, classes: Any = None
) -> Table:
    """Tiles with measurements, for QuPath's measurement maps."""
    columns = {
        "object_type": "tile",
        "classification": classes,
        "outline": shapely.box(*np.transpose(bounds)),
    }
    tiles = object_table(columns, values.astype(float).add_prefix(OUR_PREFIX))
    return cache.put(claim(tiles, f"{region} {name}", display=True))


def keep_pictures(cache: Cache, pictures: Mapping[str, Rgb]) -> dict[str, Stored]:
    return {label: cache.keep(jpeg(pixels), ".jpg") for label, pixels in pictures.items()}


def forecast(state: State, job: str, seconds: float = 0, size: float = 0) -> None:
    """Say what a job will cost, and stop if the disk cannot hold it. `seconds` are for one worker."""
    folder, minutes = state.runner.cache.folder, seconds / state.runner.workers / 60
    folder.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{job} needs about {size / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Make room, or take fewer or smaller tiles."
        )
    time = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{max(minutes, 1):.0f} min"
    costs = [*([time] if seconds else []), *([f"{max(size / 1e9, 0.1):.1f} GB of disk"] if size else [])]
    logging.getLogger(__name__).info(f"{job} takes up to about {' and '.join(costs)}.")
