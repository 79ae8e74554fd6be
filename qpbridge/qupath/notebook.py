"""A project's objects as a data frame, and a data frame's columns back onto them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.objects.table import OUR_PREFIX, join_tables
from qpbridge.qupath.columns import rows_by_image, values_to_write, write_values
from qpbridge.qupath.project import ProjectImage, find_project, read_project
from qpbridge.qupath.reading import Reader, read_image_objects
from qpbridge.qupath.results import data_digest
from qpbridge.qupath.writing import Written

# The states of each data file that this process has read or written. Any other is someone else's work.
_known_digests: defaultdict[Path, set[str | None]] = defaultdict(set)


def read_objects(
    *sources: str | Path,
    images: str | Sequence[str] | None = None,
    reader: Reader = "auto",
    pixel_size_um: float | None = None,
) -> gpd.GeoDataFrame:
    """All the objects of projects and of files such as GeoJSON, a row each, with outlines in pixels.

    `images` limits projects to the images of these names. `pixel_size_um` places the objects of a
    measurement table whose centroids are in µm.
    """
    projects = {
        path: read_project(path) for path in map(Path, sources) if path.is_dir() or find_project(path)
    }
    names = {image.name for entries in projects.values() for image in entries}
    wanted = names if images is None else {images} if isinstance(images, str) else set(images)
    if absent := sorted(wanted - names):
        raise InputError(
            f"{listing(sources)}: there is no image '{absent[0]}'. {suggestion(absent[0], names)}"
        )
    tables: list[gpd.GeoDataFrame] = []
    for path in map(Path, sources):
        if path in projects:
            entries = [image for image in projects[path] if image.name in wanted]
            _remember(entries)
            tables += read_image_objects(entries, reader)
        else:
            from qpbridge.objects.files import read_object_file  # late, since projects need none of it

            tables.append(read_object_file(path, pixel_size_um))
    return tables[0] if len(tables) == 1 else join_tables(tables)


def write_columns(
    objects: pd.DataFrame,
    columns: str | Sequence[str],
    *,
    project: str | Path | None = None,
    prefix: str = OUR_PREFIX,
    predicted: bool = False,
) -> Written:
    """Put these columns on the objects that the rows' `object_id` name, and save. `undo` takes it back.

    A column of numbers becomes the measurement `prefix + name`; NaN removes it. `classification` sets the
    class, unless it is missing. `predicted` classes go only to objects that the user has not classified, and
    are never taken for labels. `project` defaults to the one that the rows were read from.
    """
    if project is None:
        named = objects["project"].dropna().unique() if "project" in objects else []
        if len(named) != 1:
            raise InputError(
                f"The rows are from {len(named)} projects. Give one project's rows, and `project=`."
            )
        project = named[0]
    values = values_to_write(objects, [columns] if isinstance(columns, str) else columns, prefix)
    images = read_project(Path(project))
    rows = rows_by_image(objects, images, f"The table for {project}")
    digests = {image: _digest_when_read(image) for image in rows}
    written = write_values(Path(project), values, rows, digests, predicted)
    _remember([image for image in rows if image.name in written.changed])
    return written


def _remember(images: Sequence[ProjectImage]) -> None:
    for image in images:
        _known_digests[image.data_file].add(data_digest(image))


def _digest_when_read(image: ProjectImage) -> str | None:
    digest, known = data_digest(image), _known_digests[image.data_file]
    return digest if digest in known else next(iter(known), digest)
