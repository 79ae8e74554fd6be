"""A region's sections, turned into the sample in µm that feature sets take."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from qpanalysis.features import MarkerSection, Sample
from qpanalysis.shapes import area_of
from qpbridge.objects.classes import positivity
from qpbridge.objects.micrometres import in_um, nuclei_um, positions_um
from qpbridge.objects.table import measurement_names, positions
from qpbridge.pipeline.annotations import NEST, Annotations
from qpbridge.pipeline.cache import Table
from qpbridge.pipeline.colours import Scan, scans
from qpbridge.pipeline.sections import Alignment, Section
from qpbridge.pipeline.state import State

_PLACING = ["outline", "nucleus", "object_type", "object_id", "classification"]


@dataclass(frozen=True)
class _Marker:
    cells: Table
    window: shapely.Geometry
    alignment: Alignment | None  # None in its own frame


@dataclass(frozen=True)
class Frame:
    """The markers that lie on one section."""

    window: shapely.Geometry
    pixel_size_um: float
    markers: dict[str, _Marker]

    def sample(self, **cells: object) -> Sample:
        um, sections = self.pixel_size_um, {}
        for name, marker in self.markers.items():
            table = marker.cells.load(_PLACING)
            positive = positivity(table["classification"])
            points, window = positions(table)[positive.notna()], marker.window
            if marker.alignment:
                transform = marker.alignment.transform
                points, window = transform.to_fixed(points), area_of(transform.shapes_to_fixed(window))
            sections[name] = MarkerSection(points * um, positive.dropna().to_numpy(bool), in_um(window, um))
        return Sample(in_um(self.window, um), sections=sections, pixel_size_um=um, **cells)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Material:
    """What one feature set needs of one region, and no more, so that no other change recomputes it."""

    frame: Frame  # of the region's first section
    others: list[Frame]  # each other registration group, then each marker alone
    needs: list[str]
    cells: Table | None
    groups: dict[str, str | None]  # the class that each class counts as; None for cells to leave out
    scan: Scan | None
    nests: shapely.Geometry | None  # as the user drew them

    def sample(self) -> tuple[Sample, pd.arrays.ArrowStringArray | None]:
        """The sample, and its cells' IDs."""
        um = self.frame.pixel_size_um
        pixels = {"pixels": self.scan.file.open(), "stains": self.scan.colours.stains} if self.scan else {}
        pixels |= {"tumour_um": in_um(self.nests, um)} if self.nests else {}
        if self.cells is None:
            return self.frame.sample(**pixels), None
        cells = self.cells.load(None if "measurements" in self.needs else _PLACING)
        cells = cells[
            ~cells["classification"].isin([name for name, group in self.groups.items() if group is None])
        ]
        nuclei = nuclei_um(cells, um)
        sample = self.frame.sample(
            points_um=positions_um(cells, um),
            classes=cells["classification"].map(self.groups).to_numpy(object, na_value=None).tolist(),
            class_names=sorted({group for group in self.groups.values() if group}),
            nuclei_um=nuclei if np.any(shapely.is_geometry(nuclei)) else None,
            measurements=cells[measurement_names(cells)].reset_index(drop=True),
            **pixels,
        )
        return sample, cells["object_id"].array


def gather(
    state: State, regions: Mapping[str, list[Section]], groups: dict[str, str | None], needs: Collection[str]
) -> dict[str, Material]:
    """Each region's sections come with the reference stain first."""
    stain = state.reference_stain
    firsts = [
        first.image for first, *_ in regions.values() if first.image.stain == stain and first.image.slide
    ]
    read = scans(state.runner, firsts if "pixels" in needs and state.reads_slides else ())
    materials, annotations = {}, Annotations(state) if read else None
    for region, sections in regions.items():
        first, scan = sections[0], read.get(sections[0].image.name)
        markers = [s for s in sections if s.image.is_ihc and s.cells and "sections" in needs]
        leaders = [s for s in sections[1:] if s.leader == s.image.name and markers]
        nests = annotations.areas(first.image.name, first.window, [NEST]) if annotations else []
        materials[region] = Material(
            _frame(first, markers),
            [
                *(_frame(leader, markers) for leader in leaders),
                *(_frame(alone, [alone]) for alone in markers),
            ],
            list(needs),
            first.cells.table if first.cells and first.image.stain == stain else None,
            groups,
            scan if isinstance(scan, Scan) else None,
            shapely.union_all(nests) if nests else None,
        )
    return materials


def _frame(leader: Section, sections: Collection[Section]) -> Frame:
    """Only sections of one group are close enough for their cells to be compared."""
    markers = {
        s.image.stain: _Marker(s.cells.table, s.window, s.lies_on(leader))
        for s in sections
        if s.cells and (s is leader or (s.leader == leader.image.name and s.lies_on(leader)))
    }
    return Frame(leader.window, leader.image.pixel_size_um, markers)
