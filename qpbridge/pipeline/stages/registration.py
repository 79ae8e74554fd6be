"""Each region's serial sections, registered to its reference."""

from dataclasses import replace
from functools import partial

import numpy as np
import shapely

from qpanalysis.registration import TissueSection, dice, register_rigid
from qpbridge.objects.micrometres import in_um
from qpbridge.pipeline.engines.builtin import Colours, slide_colours
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.state import Alignment, Section, State, by_region
from qpbridge.slides import SlideFile

_Part = tuple[SlideFile, shapely.Geometry, list[float], float]


def reference_first(state: State) -> dict[str, list[Section]]:
    stain = state.reference_stain
    return {
        name: sorted(found, key=lambda s: s.image.stain != stain)
        for name, found in by_region(state.usable).items()
    }


def register_sections(state: State) -> State:
    pairs = [(fixed, moving) for fixed, *others in reference_first(state).values() for moving in others]
    if not state.study.tissue.detect or not all(s.image.slide for pair in pairs for s in pair):
        return (
            state.noting("Serial sections are not registered, since their slides are not read.")
            if pairs
            else state
        )
    colours = slide_colours(state.runner, dict.fromkeys(s.image for pair in pairs for s in pair))

    def part(section: Section) -> _Part | None:
        image, found = section.image, colours[section.image.name]
        return (
            (image.pixels(), section.window, found.background, image.pixel_size_um)
            if isinstance(found, Colours)
            else None
        )

    parts = {
        moving.key: (first, second)
        for fixed, moving in pairs
        if (first := part(fixed)) and (second := part(moving))
    }
    tasks = {key: partial(_register, *both, state.study.registration.min_dice) for key, both in parts.items()}
    found = {
        key: a
        for key, a in state.runner.run("Registering sections", tasks).items()
        if not isinstance(a, Failure)
    }
    if failed := len(pairs) - sum(alignment.passed for alignment in found.values()):
        state = state.noting(
            f"{failed} of {len(pairs)} pairs of sections failed to register, and give no spatial features."
        )
    return state.changed(
        replace(moving, alignment=found.get(moving.key), registered_to=fixed.image.name)
        for fixed, moving in pairs
    )


def _register(first: _Part, second: _Part, min_dice: float) -> Alignment:
    fixed, moving = (
        TissueSection(file.open(), tissue, np.array(glass), um) for file, tissue, glass, um in (first, second)
    )
    transform = register_rigid(fixed, moving)
    overlap = dice(in_um(first[1], first[3]), shapely.transform(in_um(second[1], second[3]), transform))
    return Alignment(transform, overlap >= min_dice, {"dice": overlap})
