"""A region's sections, turned into the sample in µm that feature sets take."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from qpanalysis.features import MarkerSection, Sample
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.objects.classes import has_class, positivity
from qpbridge.objects.micrometres import in_um, nuclei_um, positions_um
from qpbridge.objects.table import measurement_names
from qpbridge.pipeline.cache import Table
from qpbridge.pipeline.engines.builtin import Colours, slide_colours
from qpbridge.pipeline.state import Alignment, Section, State
from qpbridge.slides import SlideFile

MOST_CLASSES = 64
_PLACING = ["outline", "nucleus", "object_type", "object_id", "classification"]


@dataclass(frozen=True)
class _Marker:
    cells: Table
    window: shapely.Geometry
    pixel_size_um: float
    alignment: Alignment | None
    in_frame: bool  # it is the region's first section, or was registered to that

    def section(self) -> MarkerSection:
        cells = self.cells.load(_PLACING)
        positive = positivity(cells["classification"])
        points, window = (
            positions_um(cells, self.pixel_size_um)[positive.notna()],
            in_um(self.window, self.pixel_size_um),
        )
        if self.alignment and self.in_frame:
            points, window = (
                self.alignment.transform(points),
                shapely.transform(window, self.alignment.transform),
            )
        return MarkerSection(points, positive.dropna().to_numpy(bool), window)


@dataclass(frozen=True)
class Material:
    """What one feature set needs of one region, and no more, so that no other change recomputes it."""

    window: shapely.Geometry
    pixel_size_um: float
    needs: list[str]
    cells: Table | None
    groups: dict[str, str | None]  # the class that each class counts as; None for cells to leave out
    markers: dict[str, _Marker]
    slide: SlideFile | None
    colours: Colours | None

    def sample(self) -> tuple[Sample, pd.arrays.ArrowStringArray | None]:
        """The sample, and its cells' IDs."""
        um = self.pixel_size_um
        common = {
            "window_um": in_um(self.window, um),
            "sections": {name: marker.section() for name, marker in self.markers.items() if marker.in_frame},
            "pixels": self.slide and self.slide.open(),
            "pixel_size_um": um,
            "stains": self.colours and self.colours.stains,
        }
        if self.cells is None:
            return Sample(**common), None
        cells = self.cells.load(None if "measurements" in self.needs else _PLACING)
        cells = cells[
            ~cells["classification"].isin([name for name, group in self.groups.items() if group is None])
        ]
        nuclei = nuclei_um(cells, um)
        sample = Sample(
            points_um=positions_um(cells, um),
            classes=cells["classification"].map(self.groups).to_numpy(object, na_value=None).tolist(),
            class_names=sorted({group for group in self.groups.values() if group}),
            nuclei_um=nuclei if np.any(shapely.is_geometry(nuclei)) else None,
            measurements=cells[measurement_names(cells)].reset_index(drop=True),
            **common,
        )
        return sample, cells["object_id"].array

    def unregistered_samples(self) -> list[Sample]:
        """A section that could not be registered still has its own densities."""
        apart = {name: marker.section() for name, marker in self.markers.items() if not marker.in_frame}
        return [Sample(section.window_um, sections={name: section}) for name, section in apart.items()]


def gather(
    state: State, regions: Mapping[str, list[Section]], groups: dict[str, str | None], needs: Collection[str]
) -> dict[str, Material]:
    stain = state.reference_stain
    pictured = [
        s[0].image
        for s in regions.values()
        if "pixels" in needs and s[0].image.stain == stain and s[0].image.slide
    ]
    colours = slide_colours(state.runner, dict.fromkeys(pictured))
    materials = {}
    for region, sections in regions.items():
        first, found = sections[0], colours.get(sections[0].image.name)
        markers = {
            s.image.stain: _Marker(
                s.cells.table, s.window, s.image.pixel_size_um, s.alignment, s.is_in_frame_of(first)
            )
            for s in sections
            if s.image.is_ihc and s.cells and "sections" in needs
        }
        materials[region] = Material(
            first.window,
            first.image.pixel_size_um,
            list(needs),
            first.cells.table if first.cells and first.image.stain == stain else None,
            groups,
            markers,
            *((first.image.pixels(), found) if isinstance(found, Colours) else (None, None)),
        )
    return materials


def class_groups(state: State) -> dict[str, str | None]:
    """For every class on the reference stain, the class that it counts as."""
    stain, settings = state.reference_stain, state.study.cells.classes
    found = {
        name for s in state.usable if s.cells and s.image.stain == stain for name in s.cells.classes if name
    }
    classes = pd.Series(sorted(found), dtype="str")
    groups = pd.Series(None, classes.index, "str")
    # A class that is named in full wins over the class that it is derived from.
    members = sorted(
        ((name, group) for group, names in settings.items() for name in names), key=lambda m: m[0].count(":")
    )
    for name, group in members:
        if not (matching := has_class(classes, [name])).any():
            raise InputError(
                f"[cells.classes] names '{name}', which no cell has. {suggestion(name, classes)}"
            )
        if len(both := {other for same, other in members if same.casefold() == name.casefold()}) > 1:
            raise InputError(f"[cells.classes] puts '{name}' in {listing(sorted(both))}. Keep it in one.")
        groups[matching] = group
    groups = groups.fillna(classes).mask(has_class(classes, state.study.regions.ignore))
    if groups.nunique() > MOST_CLASSES:
        raise InputError(
            f"The cells have {groups.nunique()} classes; the limit is {MOST_CLASSES}. "
            "Group them under [cells.classes]."
        )
    return dict(zip(classes, groups.to_numpy(object, na_value=None), strict=True))
