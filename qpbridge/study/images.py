"""A study's images: found in its sources, and described by its image table."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from qpbridge import slides
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.qupath.project import ProjectImage, find_project, read_project
from qpbridge.slides import SlideFile
from qpbridge.study.barcodes import FIELDS, identify
from qpbridge.study.mounting import MOUNTINGS
from qpbridge.study.settings import PIXEL_SIZES_UM, Study
from qpbridge.tables import clean, column, numbers, read_table

HE = "H&E"
TABLE_COLUMNS = ("image", "use", "cohort", "block", "stain", *FIELDS, "pixel_size_um", "mounted")
_OBJECT_SUFFIXES = (".geojson", ".xml")
_FOLDERS_IN_A_NAME = 4
_ANSWERS = {
    "yes": True,
    "y": True,
    "true": True,
    "1": True,
    "no": False,
    "n": False,
    "false": False,
    "0": False,
}


@dataclass(frozen=True)
class Image:
    name: str
    slide: SlideFile | None = None
    entry: ProjectImage | None = None
    objects_file: Path | None = None
    size: tuple[float, float] | None = None
    pixel_size_um: float = math.nan
    cohort: str = ""
    block: str = ""  # images of one block are serial sections
    stain: str = ""
    patient: str | None = None
    site: str | None = None
    sample: str | None = None  # its kind, such as `frozen`
    mounted: str | None = None

    @property
    def is_ihc(self) -> bool:
        return self.stain not in ("", HE)

    @property
    def kind(self) -> Literal["he", "hdab"]:
        return "hdab" if self.is_ihc else "he"

    def slide_file(self) -> SlideFile:
        if self.slide is None:
            raise InputError(f"{self.name} has no slide. Put it beside its objects, under the same name.")
        if not self.slide.path.is_file():
            raise InputError(
                f"The slide of {self.name} is missing: {self.slide.path}. "
                "Name the folder that now holds it under `slide_folders`, or set its `use` to no in the "
                "image table."
            )
        return self.slide

    def pixels(self) -> SlideFile:
        """The slide, if its pixels lie where the objects do."""
        if self.entry and self.entry.unsupported:
            raise InputError(
                f"{self.name} cannot be read as QuPath shows it: {self.entry.unsupported}. "
                "Add it to the project as it is, or detect its cells in QuPath and set `detect = false` "
                "under [tissue]."
            )
        return self.slide_file()


def find_images(sources: Sequence[Path], slide_folders: Sequence[Path] = ()) -> list[Image]:
    """Every image of these projects, folders and files. A name that repeats gains its place."""
    found = [image for source in sources for image in _images_in(source, slide_folders)]
    for level in range(_FOLDERS_IN_A_NAME):
        places = {(image.name, _folders(image)) for image in found}
        counts = Counter(name for name, _ in places)
        found = [
            replace(i, name="/".join([*_folders(i)[level : level + 1], i.name])) if counts[i.name] > 1 else i
            for i in found
        ]
    counts = Counter(image.name for image in found)
    found = [replace(i, name=_with_entry(i)) if counts[i.name] > 1 else i for i in found]
    if repeated := [name for name, count in Counter(image.name for image in found).items() if count > 1]:
        raise InputError(f"The sources hold {listing(repeated)} more than once. Name each source once.")
    return found


def describe_images(found: Sequence[Image], study: Study) -> tuple[list[Image], list[str]]:
    """The images in use, with what the image table says of them; and the names of the others."""
    rows = _read_image_table(study.image_table, found) if study.image_table else {}
    images, unused = [], []
    for image in found:
        row = rows.get(image.name, {})
        if not row.get("use", True):
            unused.append(image.name)
            continue
        described = {key: row[key] for key in ("cohort", *FIELDS, "mounted") if key in row}
        if not (study.cell_table or study.tma):
            described = {**identify(image.name, study.slides.patient_pattern), **described}
        stain = stain_name(str(row.get("stain", image.stain)))
        image = replace(image, **described, block=str(row.get("block", image.name)), stain=stain)  # type: ignore[arg-type]
        stated = row.get("pixel_size_um", study.pixel_size_um)
        images.append(image if stated is None else replace(image, pixel_size_um=float(stated)))
    if not images:
        raise InputError(f"{study.image_table} uses no image. Set `use` to yes for at least one.")
    _check_sections(images, study.image_table)
    return images, unused


def calibrated(image: Image, *, read_later: bool = False) -> Image:
    """With a pixel size: the stated one, else the project's, else the slide's. None is ever assumed.

    A damaged slide that will be `read_later` is left to fail then, so that it does not stop the others.
    """
    remedy = "Give `pixel_size_um` in the image table or the study file; without those, --pixel-size."
    try:
        sides = recorded_pixel_size(image) if math.isnan(image.pixel_size_um) else (image.pixel_size_um,) * 2
    except InputError:
        if read_later:
            return image
        raise
    if sides is None:
        raise InputError(f"{image.name} has no pixel size. {remedy}")
    width, height = sides
    if not math.isclose(width, height, rel_tol=0.01):
        raise InputError(
            f"{image.name} has pixels of {width:g} × {height:g} µm, which are not square. {remedy}"
        )
    if not PIXEL_SIZES_UM[0] <= width <= PIXEL_SIZES_UM[1]:
        raise InputError(f"{image.name} has pixels of {width:g} µm, which no slide scanner gives. {remedy}")
    return replace(image, pixel_size_um=(width + height) / 2)


def recorded_pixel_size(image: Image) -> tuple[float, float] | None:
    if image.entry and image.entry.pixel_size_um:
        return image.entry.pixel_size_um
    return image.slide.open().pixel_size_um if image.slide and image.slide.path.is_file() else None


def stain_name(text: str) -> str:
    """Each usual spelling of H&E as one; a marker's name as it is."""
    return HE if text.casefold().replace(" ", "") in ("he", "h&e", "h+e", "h-e", "h_e", "hande") else text


def _images_in(source: Path, slide_folders: Sequence[Path]) -> Iterator[Image]:
    if not source.exists():
        raise InputError(f"The source {source} does not exist. Correct the path.")
    if project := find_project(source):
        for entry in read_project(project, slide_folders):
            slide = SlideFile(entry.slide, entry.size) if entry.slide else None
            stain = next((value for key, value in entry.metadata.items() if key.casefold() == "stain"), "")
            yield Image(clean(entry.name), slide, entry, size=entry.size, stain=clean(stain))
        return
    files = sorted(p for p in source.iterdir() if not p.name.startswith(".")) if source.is_dir() else [source]
    pictures = [path for path in files if path.suffix.lower() in slides.SUFFIXES]
    objects = (
        [path for path in files if path.suffix.lower() in _OBJECT_SUFFIXES] if source.is_dir() else files
    )
    unpaired = {path.stem: path for path in objects if path not in pictures}
    if not pictures and not unpaired:
        raise InputError(f"{source} holds no QuPath project, slide or GeoJSON file. Name a folder that does.")
    for path in pictures:
        paired = unpaired.pop(path.name, None) or unpaired.pop(path.stem, None)
        yield Image(clean(path.name), SlideFile(path), objects_file=paired)
    for path in unpaired.values():
        yield Image(clean(path.name), objects_file=path)


def _folders(image: Image) -> tuple[str, ...]:
    """Those that hold the image's file, nearest first."""
    path = image.entry.project if image.entry else image.slide.path if image.slide else image.objects_file
    return path.resolve().parent.parts[::-1] if path else ()


def _with_entry(image: Image) -> str:
    return f"{image.name} (entry {image.entry.entry_id})" if image.entry else image.name


def _read_image_table(path: Path, found: Sequence[Image]) -> dict[str, dict[str, str | float]]:
    """For each image, the cells that are filled in."""
    table = read_table(path)
    for heading in table.columns:
        if heading.casefold() not in TABLE_COLUMNS and not heading.casefold().startswith(("note", "comment")):
            raise InputError(
                f"{path} has an unknown column '{heading}'. {suggestion(heading, TABLE_COLUMNS)}"
            )
    names = column(table, "image").map(clean, na_action="ignore")
    cells = table.rename(columns=str.casefold).map(clean, na_action="ignore").reindex(columns=TABLE_COLUMNS)
    cells = cells.astype("str").assign(use=lambda t: t["use"].fillna("yes").str.casefold())
    cells["mounted"] = cells["mounted"].str.casefold()
    for name, choices in (("use", _ANSWERS), ("mounted", MOUNTINGS)):
        for row, value in cells.loc[~cells[name].isin(choices), name].dropna().items():
            raise InputError(f"{path}, row {row}: `{name}` cannot be '{value}'. {suggestion(value, choices)}")
    cells["use"] = cells["use"].map(_ANSWERS)
    if cells["pixel_size_um"].notna().any():
        cells["pixel_size_um"] = numbers(column(table, "pixel_size_um"))
    known = {image.name for image in found}
    if len(twice := names[names.duplicated()]):
        raise InputError(f"{path} lists {listing(twice)} twice. Keep one row for each image.")
    if len(absent := names[cells["use"] & ~names.isin(known)]):
        raise InputError(
            f"{path} lists images that are missing from the sources: {listing(absent)}. "
            "Restore them, or set their `use` to no."
        )
    if unlisted := sorted(known - set(names)):
        raise InputError(
            f"{path} does not list {listing(unlisted)}. Add a row for each, with `use` yes or no."
        )
    return {name: row.dropna().to_dict() for name, (_, row) in zip(names, cells.iterrows(), strict=True)}


def _check_sections(images: Sequence[Image], table: Path | None) -> None:
    described = pd.DataFrame(
        [(i.name, i.block, i.stain, i.cohort) for i in images], columns=["name", "block", "stain", "cohort"]
    )
    for (block, stain), names in described[described.duplicated(["block", "stain"], keep=False)].groupby(
        ["block", "stain"]
    )["name"]:
        raise InputError(
            f"{table}: {listing(names)} all have block '{block}' and stain '{stain}'. "
            "If they are rescans, set `use` to no for all but one; if not, give each its own block or stain."
        )
    if len(split := described.groupby("block")["cohort"].nunique().loc[lambda count: count > 1]):
        raise InputError(
            f"{table}: the sections of block {split.index[0]} are in different cohorts. Give them one."
        )
    stains = pd.Series(described["stain"].unique())
    if len(
        alike := stains[stains.str.casefold().str.replace(r"[\s_-]", "", regex=True).duplicated(keep=False)]
    ):
        raise InputError(
            f"{table or 'The project'} spells a stain in several ways: {listing(alike)}. Use one."
        )
    if "" in set(stains) and HE in set(stains):
        blank = described.loc[described["stain"] == "", "name"]
        raise InputError(f"{table or 'The project'} gives no stain for {listing(blank)}. Fill it in.")
