"""The user's annotations, as the stages look them up."""

from collections.abc import Iterable

import geopandas as gpd
import shapely

from qpanalysis.shapes import area_of
from qpbridge.errors import InputError, suggestion
from qpbridge.objects.classes import has_class
from qpbridge.pipeline.state import State

TISSUE, USABLE, NEST = "Tissue", "Usable", "Nest"


class Annotations:
    def __init__(self, state: State) -> None:
        columns = ["outline", "object_type", "object_id", "parent_id", "name", "classification"]
        # Images with no annotation share one table.
        loaded = {
            table: table.load(columns) for table in {one.outlines for one in state.inventories.values()}
        }
        drawn = {table: found[found["object_type"] == "annotation"] for table, found in loaded.items()}
        self._tables = {name: drawn[one.outlines] for name, one in state.inventories.items()}

    def of(self, image: str, classes: Iterable[str] | None = None) -> gpd.GeoDataFrame:
        table = self._tables[image]
        return table if classes is None else table[has_class(table["classification"], classes)]

    def near(
        self, image: str, shape: shapely.Geometry, classes: Iterable[str] | None = None
    ) -> gpd.GeoDataFrame:
        table = self._tables[image]
        if len(table):
            table = table.iloc[table.sindex.query(shape, "intersects", sort=True)]
        return table if classes is None or table.empty else table[has_class(table["classification"], classes)]

    def areas(self, image: str, shape: shapely.Geometry, classes: Iterable[str]) -> list[shapely.Geometry]:
        """The areas of these classes that overlap the shape."""
        found = map(area_of, self.near(image, shape, classes)["outline"])
        return [area for area in found if not (area.is_empty or area.touches(shape))]

    def require(self, classes: Iterable[str], setting: str) -> None:
        present = sorted({one for table in self._tables.values() for one in table["classification"].dropna()})
        for name in classes:
            if not any(len(self.of(image, [name])) for image in self._tables):
                raise InputError(
                    f"{setting} names the class '{name}', which no annotation has. "
                    f"{suggestion(name, present)}"
                )
