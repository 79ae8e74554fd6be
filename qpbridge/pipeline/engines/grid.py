"""The cores that an engine found on one image."""

from dataclasses import dataclass

import geopandas as gpd

from qpbridge.pipeline.cache import Table


@dataclass(frozen=True)
class Grid:
    cores: Table  # row by row
    markers: tuple[int, ...] = ()  # the cores that stand apart, to show which way up the array is
    doubts: tuple[str, ...] = ()

    def readings(self) -> list[gpd.GeoDataFrame]:
        """The grid; then, since a map may leave the markers out, what lies clear of them."""
        cores = self.cores.load()
        if not self.markers:
            return [cores]
        places = cores[["grid_row", "grid_column"]]
        array = places[~cores["missing"]].drop(list(self.markers))
        within = ((places >= array.min()) & (places <= array.max())).all(axis=1)
        return [cores, cores.assign(**(places - array.min()))[within].reset_index(drop=True)]
