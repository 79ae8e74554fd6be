"""The tables and pictures that a study's measurements leave."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from qpbridge.objects.geojson import write_geojson
from qpbridge.objects.table import join_tables
from qpbridge.outputs import file_name, write_json
from qpbridge.pipeline.accounting import identities, region_table, section_table
from qpbridge.pipeline.cache import Stored, Table
from qpbridge.pipeline.sections import by_image
from qpbridge.pipeline.state import State
from qpbridge.tables import write_csv


def feature_table(state: State) -> pd.DataFrame:
    regions = region_table(state).loc[state.features.index]
    table = identities(regions)
    if state.study.outcome:  # blank for the excluded, so that `model` on this file uses the same rows
        used = regions["reason"].isna() & ~regions["cohort"].isin(state.study.model.external)
        table = table.assign(outcome=regions["outcome"].where(used))
    return table.join(state.features)


def write_measurements(state: State, folder: Path) -> None:
    marks = state.review.segmentation
    tables = {
        "features": feature_table(state),
        "regions": region_table(state).drop(columns="case"),
        "sections": section_table(state),
        "table1": state.characteristics,
        "inclusion": state.inclusion,
        **state.review.tables,
        "segmentation_check": marks.fields.reset_index(names="field") if marks else pd.DataFrame(),
    }
    for name, table in tables.items():
        if len(table):
            write_csv(table, folder / f"{name}.csv")
    for parts, stored in _stored_files(state):
        if stored:
            path = folder.joinpath(*map(file_name, parts[:-1]), file_name(parts[-1]) + stored.path.suffix)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(stored.path, path)
    if state.other_survival:
        summaries = {title: found.summary for title, found in state.other_survival.items()}
        write_json({"format": 1, "analyses": summaries}, folder / "other_survival.json")
    # A project gets its drawings by write-back.
    drawn = by_image(section for section in state.sections if section.drawings and not section.image.entry)
    drawings = {image.name: [table for s in own for table in s.drawings] for image, own in drawn.items()}
    jobs = {
        name: partial(_write_objects, own, folder / "objects" / f"{file_name(name)}.geojson")
        for name, own in drawings.items()
    }
    state.runner.write("Writing objects", jobs, [table for own in drawings.values() for table in own])


def _write_objects(tables: list[Table], path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    write_geojson(join_tables(table.load() for table in tables), path)


def _stored_files(state: State) -> Iterator[tuple[tuple[str, ...], Stored | None]]:
    for kind in ("grids", "galleries", "slides"):
        yield from ((("pictures", kind, name), one) for name, one in getattr(state.review, kind).items())
    for section in state.sections:
        image, label = section.image.name, section.label or "whole"
        yield ("pictures", "problems", image, label), section.problem.picture if section.problem else None
        for fixed, alignment in section.alignments.items():
            for stored in (alignment.file if alignment.passed else None, alignment.overlay):
                yield ("registration", f"{image} to {fixed}", label), stored
