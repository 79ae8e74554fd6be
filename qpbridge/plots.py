"""Plots that take and return matplotlib axes. Without `ax`, each makes a pyplot figure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from qpanalysis.pixels import Bounds, downsample_to_fit
from qpanalysis.statistics import Survival
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.modelling.validation import Validation
from qpbridge.modelling.verdict import auc_text
from qpbridge.report.figures import draw_roc, draw_survival
from qpbridge.report.palette import COLOURS
from qpbridge.slides import Slide
from qpbridge.study.images import find_images

_SLIDE_PX = 1600
_MARGIN = 0.03  # of the objects' extent
_NO_CLASS = "Unclassified"


def plot_objects(
    objects: gpd.GeoDataFrame,
    colour_by: str = "classification",
    *,
    slide: str | Path | bool = True,
    ax: Axes | None = None,
) -> Axes:
    """One image's outlines, coloured by a column, in QuPath's pixels.

    Beneath lies the slide: the project's, or the file that `slide` names. `False` leaves it out.
    """
    if len(images := objects[["project", "image"]].drop_duplicates()) > 1:
        raise InputError(f"A plot shows one image's objects, not those of {listing(images['image'])}.")
    if colour_by not in objects:
        raise InputError(f"There is no column '{colour_by}'. {suggestion(colour_by, objects.columns)}")
    outlines = objects["outline"].to_numpy()
    if not (drawn := shapely.get_num_coordinates(outlines) > 0).any():
        raise InputError("There is no outline to draw. Check which rows were chosen.")
    left, top, right, bottom = shapely.total_bounds(outlines)
    margin = max(_MARGIN * max(right - left, bottom - top), 1)
    bounds = left - margin, top - margin, right + margin, bottom + margin
    source = _slide_of(*images.iloc[0]) if slide is True else Slide(Path(slide)) if slide else None
    ax = ax or _new_axes()
    if source:
        _show(ax, source, bounds)
    _outline(ax, outlines[drawn], objects[colour_by][drawn])
    ax.set(xlim=bounds[::2], ylim=bounds[::-2], aspect="equal", xlabel="x, px", ylabel="y, px")
    return ax


def plot_roc(results: Validation | Mapping[str, Validation], *, ax: Axes | None = None) -> Axes:
    """The mean out-of-fold curve of one validation, or of several by name."""
    named = results if isinstance(results, Mapping) else {"": results}
    scores = {f"{name}{name and ': '}{auc_text(one.metrics)}": one.scores for name, one in named.items()}
    draw_roc(ax := ax or _new_axes(), scores)
    return ax


def plot_survival(survival: Survival, *, ax: Axes | None = None) -> Axes:
    """Kaplan-Meier curves with their bands. The numbers at risk go below the axes."""
    draw_survival(ax := ax or _new_axes(), survival)
    return ax


def _new_axes() -> Axes:
    from matplotlib import pyplot  # late, since it chooses a backend

    return pyplot.figure(layout="constrained").add_subplot()


def _slide_of(project: Any, name: str) -> Slide | None:
    if pd.isna(project):
        return None
    images = [image for image in find_images([Path(project)]) if image.entry and image.entry.name == name]
    if len(images) != 1:
        raise InputError(f"{project} has {len(images)} images named {name}. Give `slide`, a file or False.")
    return images[0].pixels().open()


def _show(ax: Axes, slide: Slide, bounds: Bounds) -> None:
    # Whole pixels, so that the picture is not shifted against the outlines.
    left, top = np.floor(bounds[:2])
    downsample = downsample_to_fit(bounds, _SLIDE_PX)
    pixels = slide.read((left, top, *bounds[2:]), downsample)
    height, width = np.multiply(pixels.shape[:2], downsample)
    ax.imshow(pixels, extent=(left, left + width, top + height, top))


def _outline(ax: Axes, outlines: Any, values: pd.Series) -> None:
    style: dict[str, Any]
    if values.dtype.kind in "iuf" and values.notna().any():
        values = values.astype(float)
        style = {"legend_kwds": {"label": values.name}, "missing_kwds": {"color": "grey"}}
    else:
        values = values.astype("str").fillna(_NO_CLASS)
        few = (count := values.nunique()) <= len(COLOURS)
        style = {"cmap": ListedColormap(COLOURS[:count]) if few else "tab20"}
    edges = np.where(shapely.get_dimensions(outlines) == 2, shapely.boundary(outlines), outlines)
    shapes = gpd.GeoDataFrame({"value": values.array}, geometry=edges)
    shapes.plot("value", ax=ax, legend=True, linewidth=1, markersize=6, **style)
