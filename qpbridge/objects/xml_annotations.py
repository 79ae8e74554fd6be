"""Annotations drawn in ASAP or Aperio ImageScope."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Shapes
from qpbridge.errors import InputError
from qpbridge.objects.hierarchy import place_by_position
from qpbridge.objects.rois import RoiKind, Rois, repaired
from qpbridge.objects.table import object_table, stable_ids
from qpbridge.tables import parse_numbers, read_text

# Any other type is a polygon.
_ASAP_KINDS = {"Dot": RoiKind.POINTS, "PointSet": RoiKind.POINTS, "Measurement": RoiKind.LINE}
_IMAGESCOPE_KINDS = {"2": RoiKind.ELLIPSE, "3": RoiKind.LINE, "4": RoiKind.LINE, "5": RoiKind.POINTS}


class _Drawing(NamedTuple):
    kind: RoiKind
    vertices: list[Element]
    name: str | None
    classification: str | None
    layer: int = 0
    is_negative: bool = False


def read_xml_annotations(path: Path) -> gpd.GeoDataFrame:
    """Classed by ASAP's group or ImageScope's layer. Negative regions are cut out of their layer."""
    text = read_text(path)
    if "<!DOCTYPE" in text:
        raise InputError(f"{path} declares a DOCTYPE, which annotations never need. Remove that declaration.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). It may be cut short: save it again.") from error
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise InputError(
            f"{path} starts with <{root.tag}>, so it is not from ASAP or ImageScope. Use GeoJSON."
        )
    drawings = list(_asap(root) if root.tag == "ASAP_Annotations" else _imagescope(root))
    table = pd.DataFrame(drawings, columns=_Drawing._fields).astype({"is_negative": bool})
    outlines = _without_negatives(repaired(_shapes(drawings, path)), table)
    kept = table[~table["is_negative"]]
    columns = {
        "image": path.stem,
        "object_id": stable_ids(pd.Series(None, kept.index, "str"), f"{path.name} {len(drawings)}"),
        "object_type": "annotation",
        "name": kept["name"],
        "classification": kept["classification"],
        "outline": outlines[kept.index],
    }
    return place_by_position(object_table(columns))


def _asap(root: Element) -> Iterator[_Drawing]:
    for annotation in root.iterfind("Annotations/Annotation"):
        group = annotation.get("PartOfGroup")
        yield _Drawing(
            _ASAP_KINDS.get(annotation.get("Type", ""), RoiKind.POLYGON),
            annotation.findall("Coordinates/Coordinate"),
            annotation.get("Name") or None,
            None if group in ("", "None") else group,
        )


def _imagescope(root: Element) -> Iterator[_Drawing]:
    for number, layer in enumerate(root.iterfind("Annotation")):
        # People name a layer in its name, or in the name or the value of an attribute.
        attributes = layer.findall("Attributes/Attribute")
        labels = [item.get("Value") or item.get("Name") for item in attributes]
        labels = [text for text in [layer.get("Name"), *labels] if text and text != "Description"]
        label = min(filter(None, labels), key=lambda text: text.startswith("Layer "), default=None)
        for region in layer.iterfind("Regions/Region"):
            vertices = region.findall("Vertices/Vertex")
            kind = _IMAGESCOPE_KINDS.get(region.get("Type", ""), RoiKind.POLYGON)
            if kind == RoiKind.ELLIPSE and len(vertices) != 2:
                kind = RoiKind.POLYGON
            is_negative = region.get("NegativeROA") == "1"
            yield _Drawing(kind, vertices, region.get("Text") or None, label, number, is_negative)


def _shapes(drawings: list[_Drawing], path: Path) -> Shapes:
    vertices = [vertex for drawing in drawings for vertex in drawing.vertices]
    texts = pd.Series([vertex.get(axis, "").strip() for vertex in vertices for axis in "XY"], dtype="str")
    values = parse_numbers(texts).to_numpy()  # ASAP writes the locale's decimal comma
    if len(wrong := texts[~np.isfinite(values)]):
        raise InputError(f"{path} has the coordinate '{wrong.iloc[0]}', which is not a number. Correct it.")
    kinds = np.array([drawing.kind for drawing in drawings], int)
    counts = np.array([len(drawing.vertices) for drawing in drawings], int)
    # A stray click leaves a polygon of one or two vertices.
    for count, kind in ((1, RoiKind.POINTS), (2, RoiKind.LINE)):
        kinds[(kinds == RoiKind.POLYGON) & (counts == count)] = kind
    try:
        return Rois(kinds, counts, values.reshape(-1, 2)).shapes()
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {error}. Correct it.") from error


def _without_negatives(outlines: Shapes, table: pd.DataFrame) -> Shapes:
    for layer, negatives in table[table["is_negative"]].groupby("layer"):
        rows = (table["layer"] == layer).to_numpy()
        outlines[rows] = shapely.difference(outlines[rows], shapely.union_all(outlines[negatives.index]))
    return outlines
