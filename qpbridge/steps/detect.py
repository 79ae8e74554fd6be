"""The cells of slides or fields, as GeoJSON."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd
import shapely

from qpanalysis import segmentation
from qpanalysis.segmentation import StainKind
from qpbridge.detection import CellMethod, dab_classes, usual_detector
from qpbridge.objects.classes import ihc_scores
from qpbridge.objects.geojson import write_geojson
from qpbridge.objects.geojson_text import as_written
from qpbridge.objects.ownership import claim
from qpbridge.objects.table import join_tables
from qpbridge.pipeline.cache import Table
from qpbridge.pipeline.colours import Colours, Scan, estimate_colours
from qpbridge.pipeline.engines.builtin import detect_cells, outline_tissue
from qpbridge.pipeline.runner import Failure, scratch_runner
from qpbridge.pipeline.stages.learning import cell_descriptors
from qpbridge.slides import SlideFile
from qpbridge.steps.images import Done, check_replaceable, named_images, with_pixel_size
from qpbridge.study.guesses import named_stain
from qpbridge.study.images import Image
from qpbridge.study.settings import MarkerSettings

_FIELD_PX = 4096  # up to this, an image is searched whole, so that no cell in sparse tissue is missed


def detect(
    sources: Sequence[Path],
    out: Path,
    *,
    stain: StainKind | None = None,
    pixel_size_um: float | None = None,
    marker: MarkerSettings | None = None,
    model: Path | None = None,
    model_pixel_size_um: float = 0.5,
    workers: int | None = None,
) -> Done:
    """Without `stain`, each image's name decides, or else its colours."""
    images = {name: with_pixel_size(image, pixel_size_um) for name, image in named_images(sources).items()}
    marker, done = marker or MarkerSettings(threshold=[0.2]), Done()
    CellMethod("stardist", model=model).builtin()
    check_replaceable(images, out, "cell")
    with scratch_runner(workers) as runner:
        looks = {
            name: partial(_look, i.pixels(), stain or _named_kind(i), i.pixel_size_um)
            for name, i in images.items()
        }
        found = runner.run("Estimating stains", looks)
        failures = {name: one for name, one in found.items() if isinstance(one, Failure)}
        scans, tasks = {}, {}
        for name, one in found.items():
            if not isinstance(one, Failure):
                scan = scans[name] = Scan(images[name].pixels(), one[0], images[name].pixel_size_um)
                usual = usual_detector(one[0].kind, 0 if model else scan.pixel_size_um, marker.compartment)
                method = CellMethod(marker.detector or usual, marker.compartment, model, model_pixel_size_um)
                for number, part in enumerate(shapely.from_wkb(one[1])):
                    tasks[name, number] = partial(detect_cells, runner.cache, scan, part, method)
        parts: dict[str, list[Table]] = {name: [] for name in scans}
        for (name, _), table in runner.run("Finding cells", tasks).items():
            if isinstance(table, Failure):
                failures[name] = table
            else:
                parts[name].append(table)
        for name in (name for name in scans if name not in failures):
            cells = _classed(join_tables(table.load() for table in parts[name]), scans[name], marker)
            write_geojson(claim(as_written(cells), name), out / f"{name}.geojson")
            done.said.append(f"{images[name].name}: {_counts(cells, scans[name].colours.kind)}.")
    done.failures += [f"{images[name].name}: {failure.message}" for name, failure in failures.items()]
    return done


def _named_kind(image: Image) -> StainKind | None:
    return replace(image, stain=named).kind if (named := named_stain(image)) else None


def _look(file: SlideFile, stain: StainKind | None, pixel_size_um: float) -> tuple[Colours, list[str]]:
    """The colours, and the pieces of the image to search, in WKB."""
    slide = file.open()
    colours = estimate_colours(file, stain or segmentation.guess_stain_kind(slide), pixel_size_um)
    parts = [whole := shapely.box(0, 0, slide.width, slide.height)]
    if max(slide.width, slide.height) > _FIELD_PX:
        parts = shapely.get_parts(outline_tissue(Scan(file, colours, pixel_size_um), whole))
    return colours, [part.wkb_hex for part in parts]


def _classed(cells: gpd.GeoDataFrame, scan: Scan, marker: MarkerSettings) -> gpd.GeoDataFrame:
    if cells.empty:
        return cells
    if scan.colours.kind == "hdab":
        dab = cells[segmentation.dab_column(marker.compartment)]
        return cells.assign(classification=dab_classes(dab, marker.threshold))
    classes = segmentation.he_classifier().predict(cell_descriptors(cells, scan))
    return cells.assign(classification=pd.Series(classes, dtype="str"))


def _counts(cells: gpd.GeoDataFrame, kind: StainKind) -> str:
    counts = cells["classification"].value_counts().sort_index().to_dict()
    parts = [
        f"as {'H&E' if kind == 'he' else 'H-DAB'}",
        f"{len(cells):,} cells",
        *(f"{count:,} {name}" for name, count in counts.items()),
    ]
    if kind == "hdab" and (scores := ihc_scores(counts)):
        parts.append(f"{scores['percent_positive']:.1f}% positive")
        parts += (
            [f"H-score {scores['h_score']:.0f}"] if "h_score" in scores and "Positive" not in counts else []
        )
    return ", ".join(parts)
