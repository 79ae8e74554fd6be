"""`init`: a commented study file and an image table, from a look at the sources."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jinja2
import pandas as pd
import tomlkit

from qpanalysis.errors import AnalysisError
from qpbridge.errors import InputError, listing
from qpbridge.study import guesses
from qpbridge.study.headings import heading, patient_column, patient_heading
from qpbridge.study.images import Image, calibrated, describe_images, find_images, recorded_pixel_size
from qpbridge.study.loading import load_study, method_text, validated
from qpbridge.study.mutations import COLUMN, count_mutations
from qpbridge.study.patients import read_patients
from qpbridge.study.settings import FilterSettings, OutcomeSettings, SurvivalSettings
from qpbridge.study.slide_settings import MutationSettings, SlideSettings
from qpbridge.tables import TABLE_SUFFIXES, column, read_grid, read_table, write_csv

_CORE = r"(tma[ ._]?)?core([ ._]?(label|name|id))?|label|position"
_TERTILES = 0.33, 0.66
_TUMOUR = "Tumor"

Changes = Mapping[str, Mapping[str, Any]]  # by section, then by setting


def init_study(
    sources: Sequence[Path],
    out: Path,
    *,
    clinical: Sequence[Path] = (),
    maps: Sequence[Path] = (),
    method: str = "mi2021",
    engine: Literal["builtin", "qupath"] = "builtin",
    pixel_size_um: float | None = None,
    outcome: OutcomeSettings | None = None,
    filters: Sequence[FilterSettings] = (),
    survival: SurvivalSettings | None = None,
    characteristics: Sequence[str] = (),
    sheet: str | None = None,
    layout: dict[str, Any] | None = None,
    patient_pattern: str | None = None,
    maf: Path | None = None,
    changes: Changes | None = None,
    simulated: str | None = None,
) -> list[Path]:
    """Returns the files that it wrote. It overwrites none.

    `layout` holds what is known of a cell table, `changes` any departures from the method's usual settings,
    and `simulated` the name of a study that is.
    """
    changes = dict(changes or {})
    if patient_pattern:
        validated(SlideSettings, {"patient_pattern": patient_pattern}, "--patient-pattern")
        changes["slides"] = {**changes.get("slides", {}), "patient_pattern": patient_pattern}
    if maf:
        count_mutations(MutationSettings(file=maf), patient_pattern)
        outcome = outcome or OutcomeSettings(column=COLUMN, quantiles=_TERTILES)
    whole_slides = bool(method_text(method))
    image_table = out.with_name("images.csv" if out.stem == "study" else f"{out.stem}-images.csv")
    if existing := [path for path in (out, image_table) if path.exists()]:
        raise InputError(
            f"{listing(existing)} would be overwritten. Delete or move that first, or give another --out."
        )
    tables = {path: read_table(path, sheet) for path in clinical}
    id_columns = {path: patient_column(table) for path, table in tables.items()}
    values: dict[str, Any] = {
        "clinical": id_columns,
        "columns": [name for table in tables.values() for name in table],
    }
    values["columns"] += [COLUMN] if maf else []
    if outcome and tables:
        column(pd.DataFrame(columns=list(dict.fromkeys(values["columns"]))), outcome.column)

    rows = None
    if _is_cell_table(sources[0]):
        cells = read_table(sources[0])
        values |= {"cell_table": guesses.cell_layout(cells, layout or {}), "cell_columns": list(cells)}
    else:
        images = find_images(sources)
        if any(image.entry and image.entry.metadata.get("Simulated") == "yes" for image in images):
            simulated = simulated or "Simulated study"
        patients = sorted({p for path, table in tables.items() for p in table[id_columns[path]].dropna()})
        rows = pd.DataFrame(
            [guesses.describe(image, patients, patient_pattern, serial=not whole_slides) for image in images]
        )
        rows = rows.drop(columns=[name for name in ("site", "sample") if rows[name].isna().all()])
        searched = [] if whole_slides and not maps else images
        values |= _tma(searched, list(rows["block"].unique()), maps, pixel_size_um)
        if "[tumour]" in method_text(method) and guesses.have_class(images, _TUMOUR):
            changes = {"tumour": {"learn": [_TUMOUR]}} | changes
        values |= {"image_table": image_table, "markers": sorted(set(rows["stain"]) - {"", "H&E"})}
        if values["is_tma"]:
            rows["patient"] = None

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("qpbridge.study", "."),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["toml"] = lambda value: _toml(value, out.parent)
    text = templates.get_template("study.toml.jinja").render(
        name=simulated or out.resolve().parent.name,
        maf=maf,
        whole_slides=whole_slides,
        method_settings=with_changes(method_text(method), changes),
        sources=list(sources),
        method=method,
        engine=engine,
        pixel_size_um=pixel_size_um,
        outcome=outcome and outcome.model_dump(exclude_defaults=True),
        filters=[rule.model_dump(exclude_defaults=True) for rule in filters],
        survival=survival and survival.model_dump(exclude_defaults=True),
        characteristics=list(characteristics),
        compartment=guesses.compartment,
        sheet=sheet,
        simulated=simulated,
        **values,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8")
    if rows is None:
        return [out]
    write_csv(rows, image_table)
    return [out, image_table]


def still_to_fill_in(path: Path) -> list[str]:
    """What `check` would stop at first, in a new study file."""
    try:
        study = load_study(path)
        read_patients(study)
        for image in [] if study.cell_table else describe_images(find_images(study.sources), study)[0]:
            calibrated(image, read_later=True)
    except (InputError, AnalysisError) as error:
        return str(error).splitlines()
    return []


def with_changes(text: str, changes: Changes) -> str:
    """The TOML with these values set, in place of any examples of them, and its comments kept."""
    for key in {key for values in changes.values() for key in values}:
        text = re.sub(rf"(?m)^# (?={key} = )", "", text)
    document = tomlkit.parse(text)
    for name, values in changes.items():
        for key, value in values.items():
            document.setdefault(name, tomlkit.table())[key] = tomlkit.value(_toml(value, Path()))
    return document.as_string()


def _tma(
    images: list[Image], blocks: list[str], maps: Sequence[Path], pixel_size_um: float | None
) -> dict[str, Any]:
    found = next(((image, px) for image in images[:5] if (px := guesses.core_diameter_px(image))), None)
    size = found and (pixel_size_um or (recorded_pixel_size(found[0]) or [None])[0])
    return {
        "is_tma": bool(found or maps),
        "core_diameter_mm": found and size and float(f"{found[1] * size / 1000:.2g}"),
        "blocks": blocks,
        "maps": [_map(path, blocks) for path in maps],
    }


def _map(path: Path, blocks: list[str]) -> dict[str, object]:
    settings: dict[str, object] = {"file": path}
    for _, cells in read_grid(path).head(10).iterrows():
        core, patient = heading(cells, _CORE), patient_heading([*cells])
        if core and patient:
            settings |= {"core_column": core, "patient_column": patient}
            if block := heading(cells, "block|tma|array"):
                return settings | {"block_column": block}
    named = sorted((block for block in blocks if block.casefold() in path.stem.casefold()), key=len)
    if len(blocks) > 1 and not named:
        raise InputError(
            f"{path} could be the map of any block: {listing(blocks)}. Put the block in its file name."
        )
    return settings | {"block": (named or blocks)[-1]}


def _is_cell_table(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in TABLE_SUFFIXES


def _toml(value: object, folder: Path) -> str:
    if isinstance(value, Path):
        same_drive = value.resolve().anchor == folder.resolve().anchor
        value = Path(
            os.path.relpath(value.resolve(), folder.resolve()) if same_drive else value.resolve()
        ).as_posix()
    if isinstance(value, list | tuple):
        return f"[{', '.join(_toml(item, folder) for item in value)}]"
    if isinstance(value, dict):
        pairs = (f"{_toml(key, folder)} = {_toml(item, folder)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False)
