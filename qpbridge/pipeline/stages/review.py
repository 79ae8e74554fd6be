"""Evidence for a person to judge a run by: labelled arrays, threshold galleries, the segmentation check."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import shapely

from qpanalysis import segmentation
from qpanalysis.features.invasion import INVASION
from qpanalysis.features.invasion_settings import InvasionSettings
from qpanalysis.invasion.measures import mask_stages
from qpbridge.errors import InputError
from qpbridge.objects.micrometres import in_um, nuclei_um
from qpbridge.objects.table import positions
from qpbridge.pictures import Core, cell_strip, grid_picture, jpeg
from qpbridge.pipeline.accounting import region_table
from qpbridge.pipeline.annotations import Annotations
from qpbridge.pipeline.cache import Cache, Stored, Table
from qpbridge.pipeline.samples import Material, gather
from qpbridge.pipeline.sections import by_image, by_region
from qpbridge.pipeline.stages.features import chosen_sets
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import keep_pictures
from qpbridge.sentences import Fact
from qpbridge.slides import SlideFile

_GALLERY_SECTIONS, _CELLS_A_SECTION = 7, 2
_SHAPES = ["outline", "nucleus", "object_type"]


def draw_arrays(state: State) -> State:
    """Each TMA slide, with its cores' labels and the tissue that was measured."""
    tasks = {
        image.name: partial(
            _array,
            state.runner.cache,
            image.pixels(),
            [(s.outline, s.problem is None, s.label) for s in sections],
            [s.window for s in sections if s.problem is None],
        )
        for image, sections in by_image(s for s in state.sections if not s.outline.is_empty).items()
        if state.region_kind == "cores"
        and state.reads_slides
        and not (image.entry and image.entry.unsupported)
    }
    found = state.runner.run("Drawing arrays", tasks)
    return state.showing(grids={name: one for name, one in found.items() if isinstance(one, Stored)})


def _array(
    cache: Cache, file: SlideFile, cores: Sequence[Core], windows: Sequence[shapely.Geometry]
) -> Stored:
    return cache.keep(jpeg(grid_picture(file.open(), cores, windows)), ".jpg")


def draw_galleries(state: State) -> State:
    """For each marker that has a threshold, cells just under it above cells just over it."""
    tasks = {}
    for stain in dict.fromkeys(image.stain for image in state.images if image.is_ihc and state.reads_slides):
        marker = state.study.marker(stain)
        column = segmentation.dab_column(marker.compartment)
        sections = [
            (s.image.slide_file(), s.cells.table, s.image.pixel_size_um)
            for s in state.usable
            if s.image.stain == stain and s.cells and (s.cells.ours or s.cell_values)
        ]
        if sections and not (marker.learn or marker.classifier):
            spread = sections[:: -(-len(sections) // _GALLERY_SECTIONS)]
            tasks[stain] = partial(_gallery, state.runner.cache, spread, column, marker.threshold[0])
    found = state.runner.run("Drawing galleries", tasks)
    return state.showing(galleries={stain: one for stain, one in found.items() if isinstance(one, Stored)})


def _gallery(
    cache: Cache, sections: Sequence[tuple[SlideFile, Table, float]], column: str, threshold: float
) -> Stored | None:
    strips: list[list[np.ndarray]] = [[], []]
    for file, table, um in sections:
        cells = table.load([*_SHAPES, column])
        sides = segmentation.borderline_cells(cells[column].to_numpy(), threshold, _CELLS_A_SECTION)
        for strip, rows in zip(strips, sides, strict=True):
            chosen = cells.iloc[rows]
            strip.append(cell_strip(file.open(), positions(chosen), [*chosen["outline"]], um))
    under, over = map(np.hstack, strips)
    if not (width := max(under.shape[1], over.shape[1])):
        return None
    padded = [
        np.pad(row, [(0, 4), (0, width - row.shape[1]), (0, 0)], constant_values=255) for row in (under, over)
    ]
    return cache.keep(jpeg(np.vstack(padded)), ".jpg")


def draw_masks(state: State) -> State:
    """The masks of the set `invasion`, on a region of each outcome."""
    if not isinstance(settings := chosen_sets(state).get(INVASION.name), InvasionSettings):
        return state
    regions, outcomes = by_region(state.usable, state.reference_stain), region_table(state)["outcome"]
    examples = outcomes[list(regions)].drop_duplicates().sort_values().head(2)
    materials = gather(state, {region: regions[region] for region in examples.index}, {}, INVASION.needs)
    tasks = {
        name: partial(_masks, state.runner.cache, one, settings)
        for name, one in materials.items()
        if one.scan
    }
    for region, pictures in state.runner.run("Drawing masks", tasks).items():
        outcome = "" if pd.isna(examples[region]) else f" ({examples[region]})"
        caption = (
            "If a mask is wrong, change its threshold under [features], or draw annotations of class Nest."
        )
        state = state.plating(f"What was measured in {region}{outcome}", caption, pictures)
    return state


def _masks(cache: Cache, material: Material, settings: InvasionSettings) -> dict[str, Stored]:
    return keep_pictures(cache, mask_stages(material.sample()[0], settings))


def check_segmentation(state: State) -> State:
    """Each annotation of the class `check` is a field in which the user has marked every nucleus."""
    if (name := state.study.cells.check) is None or state.trained:
        return state
    annotations, fields = Annotations(state), {}
    for section in state.usable:
        image, um = section.image.name, section.image.pixel_size_um
        for field in annotations.near(image, section.outline, [name]).itertuples():
            if section.cells and (seen := field.outline & section.reach).area > 0:
                marks = annotations.near(image, field.outline)
                marks = marks[(marks.area == 0) | (marks["parent_id"] == field.object_id)]
                nuclei = nuclei_um(section.cells.table.load(_SHAPES), um)
                fields[f"{image}/{section.label} {field.object_id[:8]}"] = segmentation.MarkedField(
                    in_um(seen, um),
                    in_um(marks["outline"].to_numpy(), um),
                    nuclei[shapely.is_geometry(nuclei)],
                )
    found = segmentation.check_segmentation(fields)
    if not found.fields["marked"].any():
        raise InputError(f"The annotations of class '{name}' hold no marks. Put a point on each nucleus.")
    return state.showing(segmentation=found).noting(
        Fact(
            f"Against your marks in {len(fields)} fields, detection has a precision of {found.precision:.2f} "
            f"and a recall of {found.recall:.2f}."
        )
    )
