"""Each cell's class: the user's where the stain has any, else by shape on H&E and by DAB on IHC."""

from dataclasses import replace
from functools import partial

import geopandas as gpd
import pandas as pd

from qpanalysis import segmentation
from qpbridge.errors import InputError, suggestion
from qpbridge.objects.classes import positivity
from qpbridge.objects.micrometres import nuclei_um
from qpbridge.objects.ownership import claim
from qpbridge.pipeline.cache import Cache
from qpbridge.pipeline.state import Cells, Section, State
from qpbridge.study.images import HE
from qpbridge.study.settings import MarkerSettings

_NUCLEAR_DAB = ("Nucleus: DAB OD mean", "DAB: Nucleus: Mean", "DAB: Mean")  # by watershed, and by StarDist


def classify_cells(state: State) -> State:
    study, sections = state.study, [s for s in state.usable if s.cells]
    markers = sorted({image.stain for image in state.images if image.is_ihc})
    for name in study.markers.keys() - markers:
        raise InputError(
            f"[markers] names '{name}', which is the stain of no image. {suggestion(name, markers)}"
        )
    classed = {
        s.image.stain for s in sections if s.cells and s.cells.detector != "qpbridge" and _has_classes(s)
    }

    tasks, by_default = {}, False
    for section in sections:
        image, cells = section.image, section.cells
        if cells is None or not (
            cells.ours or (cells.detector != "qpbridge" and image.stain not in {*classed, ""})
        ):
            continue
        threshold = study.markers.get(image.stain, MarkerSettings()).threshold if image.is_ihc else None
        by_shape = not image.is_ihc and not (cells.ours and study.cells.classifier)
        by_default |= by_shape
        rules = image.pixel_size_um if by_shape else None, threshold
        tasks[section.key] = partial(_classify, state.runner.cache, cells, *rules, repr(section.key))
    found = state.runner.run_or_stop("Classifying cells", tasks)
    if by_default:
        state = state.noting(
            f"Cell types on {HE} come from qpbridge's default classifier. Review them in QuPath."
        )
    return state.changed(replace(s, cells=found[s.key]) for s in sections if s.key in found)


def _has_classes(section: Section) -> bool:
    names = pd.Series(
        [name for name in (section.cells.classes if section.cells else ()) if name], dtype="str"
    )
    return bool((positivity(names) if section.image.is_ihc else names).notna().any())


def _classify(
    cache: Cache, cells: Cells, pixel_size_um: float | None, threshold: float | None, salt: str
) -> Cells:
    table = cells.table.load()
    if pixel_size_um is not None:
        table["classification"] = pd.Series(
            segmentation.classify_by_shape(nuclei_um(table, pixel_size_um)), dtype="str"
        )
    if threshold is not None:
        states = pd.Series(segmentation.classify_by_dab(_dab(table).to_numpy(), threshold), dtype="str")
        table["classification"] = ((table["classification"] + ": ").fillna("") + states).fillna(
            table["classification"]
        )
    if cells.ours:
        table = claim(table.assign(parent_id=None), salt)
    return Cells.stored(cache, table, cells.detector, ours=cells.ours)


def _dab(cells: gpd.GeoDataFrame) -> pd.Series:
    if name := next((name for name in _NUCLEAR_DAB if name in cells), None):
        return cells[name]
    raise InputError(
        "The cells of an IHC image are not classed as positive or negative, and have no DAB measurement. "
        "Class them in QuPath, or correct the image's stain."
    )
