"""The cores of TMA slides, as GeoJSON and, for a project, as a grid that QuPath can load."""

from collections.abc import Sequence
from pathlib import Path

from qpbridge.atomic import replacing
from qpbridge.objects.geojson import write_geojson
from qpbridge.objects.ownership import claim
from qpbridge.pictures import grid_picture, jpeg
from qpbridge.pipeline.engines.builtin import BuiltinEngine
from qpbridge.pipeline.runner import Failure, scratch_runner
from qpbridge.qupath.qpdata import read_qpdata
from qpbridge.qupath.results import Changes, data_digest, write_results
from qpbridge.steps.images import Done, check_replaceable, named_images


def dearray(sources: Sequence[Path], out: Path, *, workers: int | None = None) -> Done:
    images, done, changes = named_images(sources), Done(), []
    check_replaceable(images, out, "tmaCore")
    with scratch_runner(workers) as runner:
        found = BuiltinEngine(runner).find_cores([*images.values()])
        for name, image in images.items():
            if isinstance(grid := found[image.name], Failure):
                done.failures.append(f"{image.name}: {grid.message}")
                continue
            cores = claim(grid.cores.load(), image.name)
            write_geojson(cores, out / f"{name}.geojson")
            with replacing(out / f"{name}.cores.jpg") as draft:
                marks = zip(cores["outline"], ~cores["missing"], cores["name"], strict=True)
                draft.write_bytes(jpeg(grid_picture(image.pixels().open(), marks)))
            size = f"{cores['grid_row'].max() + 1} rows and {cores['grid_column'].max() + 1} columns"
            doubts = f" Check the labels: {'; '.join(grid.doubts)}." if grid.doubts else ""
            done.said.append(f"{image.name}: {(~cores['missing']).sum()} cores, in {size}.{doubts}")
            if image.entry and not (read_qpdata(image.entry)["object_type"] == "tmaCore").any():
                changes.append(Changes(image.entry, data_digest(image.entry), cores))
    if len({change.image.project for change in changes}) == 1:
        write_results(out / "qupath", changes)
        done.said.append(
            f"To load the grids into QuPath, run its script import_results.groovy on {out / 'qupath'}."
        )
    return done
