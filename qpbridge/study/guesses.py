"""What `init` can tell from names and pixels. Each guess goes into a file for the user to review."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from qpanalysis import segmentation
from qpanalysis.errors import AnalysisError
from qpbridge.errors import InputError
from qpbridge.objects.classes import has_class
from qpbridge.objects.files import read_object_file
from qpbridge.objects.ownership import users_objects
from qpbridge.qupath.qpdata import read_qpdata
from qpbridge.study.barcodes import identify
from qpbridge.study.headings import PATIENT, heading, patient_heading
from qpbridge.study.images import HE, Image, recorded_pixel_size, stain_name

_STAIN = re.compile(
    r"(?<![a-z\d])(h[&+_-]?e|ki-?67|mib-?1|p\d\d|c[kd]\d+[ab]?|her-?2(neu)?|gata-?3|cyclin-?d1|pd-?l?1|foxp3)(?![a-z\d])",
    re.IGNORECASE,
)
_RESCAN = re.compile(r"(?<![a-z\d])(rescan\d*|scan\d+)(?![a-z\d])", re.IGNORECASE)
_PATIENT_LIKE = re.compile(r"p\d\d", re.IGNORECASE)
_FEWEST_CORES = 6
_UNITS = {"px": "px|pixels?", "um": "[uµμ]m|microns?"}
_COMPARTMENTS = {
    "membrane": r"her-?2.*|pd-?l?1|cd(3|4|8|20|44|45|138)[ab]?|e-?cad.*|egfr",
    "cytoplasm": r"(pan-?)?ck.*|cd(68|163)|vimentin|a?-?sma",
    "cell": r"p16",
}


def describe(
    image: Image, patients: Sequence[str], pattern: str | None, *, serial: bool
) -> dict[str, object]:
    """A row of the image table. Unless they may be `serial` sections, images are H&E and stand alone."""
    stem, metadata = Path(image.name).stem, image.entry.metadata if image.entry else {}
    named, told = _STAIN.findall(stem) if serial else [], identify(image.name, pattern)
    block = (
        re.sub(r"[ _.-]{2,}", "_", _RESCAN.sub("", _STAIN.sub("", stem))).strip(" _.-")
        if len(named) == 1
        else ""
    )
    stain = named_stain(image) or (_stain_of_pixels(image) if serial else HE)
    if not serial and not image.stain and _PATIENT_LIKE.fullmatch(stain):
        stain = HE
    within = [p for p in patients if p in stem and re.search(rf"(?<![^\W_]){re.escape(p)}(?![^\W_])", stem)]
    size = None
    with suppress(InputError):
        size = recorded_pixel_size(image)
    return {
        "image": image.name,
        "use": "yes",
        "cohort": metadata.get(heading(metadata, "cohort") or ""),
        "block": metadata.get(heading(metadata, "block|tma") or "") or block or image.name,
        "stain": stain,
        # A short number in a file's name is as likely to be something else.
        "patient": metadata.get(patient_heading(metadata) or "")
        or told.get("patient")
        or (
            within[0]
            if len(within) == 1 and (within[0] == stem or not re.fullmatch(r"\d{1,3}", within[0]))
            else None
        ),
        "site": told.get("site"),
        "sample": told.get("sample"),
        "pixel_size_um": None,
        "mounted": None,
        "note": f"{size[0]:.4g} um/px is recorded" if size else "no pixel size is recorded",
    }


def named_stain(image: Image) -> str:
    """From its project, or from its name; blank if neither tells."""
    named = _STAIN.findall(Path(image.name).stem)
    return stain_name(image.stain or (named[0][0] if len(named) == 1 else ""))


def core_diameter_px(image: Image) -> float | None:
    """The size of the image's cores, if it is a TMA."""
    with suppress(InputError, AnalysisError):
        if image.entry and len(objects := read_qpdata(image.entry)):
            bounds = objects[objects["object_type"] == "tmaCore"].bounds
            return float((bounds["maxx"] - bounds["minx"]).median()) if len(bounds) else None
        slide = image.pixels().open()
        grid = segmentation.find_cores(slide, segmentation.estimate_background(slide))
        size = recorded_pixel_size(image)
        # Nuclei, or the levels of one biopsy, can lie on a grid too.
        if grid.present.sum() >= _FEWEST_CORES and (size is None or 100 < grid.diameter * size[0] < 4000):
            return grid.diameter if size or max(slide.width, slide.height) > 4000 else None
    return None


def have_class(images: Sequence[Image], name: str) -> bool:
    """Whether the user has drawn an annotation of this class on any image."""
    for image in images:
        with suppress(InputError):
            if image.entry:
                found = users_objects(read_qpdata(image.entry))
            elif image.objects_file:
                found = read_object_file(image.objects_file)
            else:
                continue
            if has_class(found.loc[found["object_type"] == "annotation", "classification"], [name]).any():
                return True
    return False


def cell_layout(cells: pd.DataFrame, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of [cell_table] that are given, and those that the table itself tells."""
    patient = heading(cells, PATIENT)
    found: dict[str, Any] = {
        "region": heading(cells, r"(region|image|field|core|roi|sample)([ _.]?(id|name))?") or patient,
        "patient": patient,
        "x": heading(cells, r"(.*[ _.])?x([ _.].*)?"),
        "y": heading(cells, r"(.*[ _.])?y([ _.].*)?"),
        "classification": heading(cells, r"class(ification)?|phenotype|cell[ _.]?type"),
        **given,
    }
    for units, pattern in _UNITS.items():
        if all(heading([found[axis] or ""], rf".*[\W_]({pattern})\W?") for axis in "xy"):
            found.setdefault("units", units)
    if not found["classification"] and (markers := [name for name in cells if _holds_calls(cells[name])]):
        found.setdefault("markers", markers)
    region, patient = cells.get(found["region"]), cells.get(found["patient"])
    if region is not None and patient is not None and patient.groupby(region).nunique().max() > 1:
        found.setdefault("regions_per_patient", True)
    return found


def _holds_calls(texts: pd.Series) -> bool:
    """One marker's, such as CK+ and CK-."""
    values = sorted(texts.dropna().unique()[:3])
    return len(values) > 0 and re.fullmatch(r"(\w[\w -]*)[+-](\n\1-)?", "\n".join(values)) is not None


def compartment(marker: str) -> str:
    """Where a well-known marker's DAB lies."""
    return next((name for name, known in _COMPARTMENTS.items() if heading([marker], known)), "nucleus")


def _stain_of_pixels(image: Image) -> str:
    with suppress(InputError, AnalysisError):
        return HE if segmentation.guess_stain_kind(image.pixels().open()) == "he" else "IHC"
    return ""
