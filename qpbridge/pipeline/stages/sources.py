"""The first stage: the study's images, and the user's objects on each."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import geopandas as gpd

from qpbridge.errors import InputError
from qpbridge.objects.cell_table import CellTableLayout, read_cell_table
from qpbridge.objects.files import read_object_file
from qpbridge.objects.hierarchy import place_by_position
from qpbridge.objects.ownership import own_ids, users_objects
from qpbridge.objects.table import PLANE_COLUMNS, object_table
from qpbridge.pipeline.cache import Cache, Known
from qpbridge.pipeline.state import Inventory, State
from qpbridge.qupath.project import ProjectImage
from qpbridge.qupath.reading import Reader, read_image_objects
from qpbridge.qupath.results import data_digest
from qpbridge.study.images import Image, calibrated, describe_images, find_images
from qpbridge.study.maps import read_maps
from qpbridge.study.slide_choice import choose_slides
from qpbridge.tables import clean

_CELL_TYPES = ["cell", "detection"]
_BYTES_A_FILE, _BYTES_WORTH_WORKERS = 5e5, 5e7  # what opening one costs, and starting workers


def read_sources(state: State, reader: Reader = "auto") -> State:
    study = state.study
    if layout := study.cell_table:
        found, inventories = _cell_tables(state, layout)
    else:
        found, inventories = find_images(study.sources, study.slide_folders), {}
    images, unused = describe_images(found, study)
    images, left_out = choose_slides(images, study.slides)
    if layout and layout.units == "um":
        images = [replace(image, pixel_size_um=1.0) for image in images]
    if study.tissue.detect and any(image.slide for image in images):
        for image in images:  # before any long work
            image.pixels() if study.engine == "builtin" else image.slide_file()
    images = [calibrated(image, read_later=study.tissue.detect) for image in images]
    maps = read_maps(study.tma.map, sorted({image.block for image in images})) if study.tma else {}

    inventories = inventories or _inventories(state, images, reader)
    return replace(
        state, images=images, unused_images=unused, left_out=left_out, maps=maps, inventories=inventories
    )


def _inventories(state: State, images: list[Image], reader: Reader) -> dict[str, Inventory]:
    """Images with no objects share one. Projects are read here, since that may take QuPath."""
    runner, cache = state.runner, state.runner.cache
    entries: dict[str | None, partial[Inventory]] = {None: partial(_no_objects, cache)}
    for image in images:
        if image.entry and (digest := data_digest(image.entry)):
            entries[image.name] = partial(read_entry, cache, Known((image.entry, reader), digest))
    files: dict[str | None, partial[Inventory]] = {
        i.name: partial(_read_file, cache, i.objects_file, i.pixel_size_um) for i in images if i.objects_file
    }
    size = sum(image.objects_file.stat().st_size + _BYTES_A_FILE for image in images if image.objects_file)
    if size < _BYTES_WORTH_WORKERS:
        entries, files = entries | files, {}
    found = runner.run_or_stop("Reading objects", entries, here=True)
    found |= runner.run_or_stop("Reading files of objects", files)
    return {image.name: found.get(image.name, found[None]) for image in images}


def _no_objects(cache: Cache) -> Inventory:
    return _inventory(cache, object_table({"outline": []}))


def _cell_tables(state: State, layout: CellTableLayout) -> tuple[list[Image], dict[str, Inventory]]:
    """Each region of a cell table is an image with no pixels."""
    for path in state.study.sources:
        if not path.is_file():
            raise InputError(f"The cell table {path} does not exist. Correct `sources`.")
    tasks = {path: partial(_read_fields, state.runner.cache, path, layout) for path in state.study.sources}
    images, inventories = [], {}
    for path, fields in state.runner.run_or_stop("Reading cells", tasks).items():
        for name, (patient, inventory) in fields.items():
            name = f"{path.name}/{name}" if len(tasks) > 1 else name
            if name in inventories:
                raise InputError(f"Two cell tables are named {path.name}. Rename one.")
            images.append(Image(name, size=layout.field_size, patient=patient))
            inventories[name] = inventory
    return images, inventories


def _read_fields(
    cache: Cache, path: Path, layout: CellTableLayout
) -> dict[str, tuple[str | None, Inventory]]:
    fields, empty = {}, _no_objects(cache)
    for name, cells in read_cell_table(path, layout).groupby("image", sort=False):
        patients = cells["case_id"].dropna()
        patient = clean(patients.iloc[0]) if len(patients) else None
        fields[clean(name)] = patient, replace(empty, cells=cache.put(cells.assign(image=None)))
    return fields


def read_entry(cache: Cache, entry: Known[tuple[ProjectImage, Reader]]) -> Inventory:
    image, reader = entry.value
    digest = data_digest(image)
    if digest is None:
        return _no_objects(cache)
    [objects] = read_image_objects([image], reader)
    if entry.fingerprint != digest or data_digest(image) != digest:
        raise InputError(
            f"{image.data_file} changed while it was read. Close the project in QuPath, and run again."
        )
    return replace(_inventory(cache, _on_one_plane(objects, image.name)), digest=digest)


def _read_file(cache: Cache, path: Path, pixel_size_um: float) -> Inventory:
    objects = read_object_file(path, pixel_size_um)
    if objects["image"].nunique() > 1:
        raise InputError(
            f"{path} holds the objects of several images. Export one file for each, or give the project."
        )
    # Whoever made them, objects that are handed over in a file are meant to be used.
    return _inventory(cache, _on_one_plane(place_by_position(objects), path), as_they_are=True)


def _on_one_plane(objects: gpd.GeoDataFrame, source: object) -> gpd.GeoDataFrame:
    if len(objects.columns.intersection(PLANE_COLUMNS)):
        raise InputError(
            f"{source} has objects on several z-slices or time points, and a study measures one plane. "
            "Keep those of the first, or set the image's `use` to no."
        )
    return objects


def _inventory(cache: Cache, objects: gpd.GeoDataFrame, *, as_they_are: bool = False) -> Inventory:
    ours = objects[["object_id"]][objects["object_id"].isin([] if as_they_are else own_ids(objects))]
    objects = (objects if as_they_are else users_objects(objects)).assign(project=None, image=None)
    detected = objects["object_type"].isin(_CELL_TYPES)
    subcellular = objects["parent_id"].isin(objects.loc[detected, "object_id"].array)
    outlines = objects[objects["object_type"].isin(["tmaCore", "annotation"])]
    return Inventory(cache.put(outlines), cache.put(objects[detected & ~subcellular]), cache.put(ours))
