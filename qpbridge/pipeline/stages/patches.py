"""Harmon's patches at four scales, and a network for each scale."""

import itertools
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np
import shapely

from qpanalysis import colour
from qpanalysis.backbones import Backbone
from qpanalysis.maps import MapSettings
from qpanalysis.networks import Architecture, FineTuned, Head
from qpanalysis.patches import SCALES, WHITE, PatchSettings, cover, cut_square
from qpanalysis.pixels import Bounds
from qpbridge.pipeline.cache import Cache
from qpbridge.pipeline.sections import Problem, Section, Tiling
from qpbridge.pipeline.stages.networks import train_networks
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import forecast, on_each
from qpbridge.pipeline.weights import study_backbone
from qpbridge.slides import SlideFile
from qpbridge.study.loading import section_of

_PATCHES_A_SQUARE = 1 + 4 + 16 + 64


def check_patches(state: State) -> State:
    section_of(state.study, "patches", PatchSettings)
    section_of(state.study, "maps", MapSettings)
    return replace(state, own_features=("maps", "baseline"))


def cut_patches(state: State) -> State:
    """A frozen backbone sees each patch once, and only its features are kept."""
    settings, backbone = section_of(state.study, "patches", PatchSettings), study_backbone(state)
    frozen = None if state.study.backbone.fine_tune else backbone

    def task(s: Section) -> partial[dict[str, Tiling]]:
        shapes = s.window, s.ink, s.image.pixel_size_um
        return partial(_cut, state.runner.cache, s.image.pixels(), *shapes, settings, frozen)

    def use(section: Section, tilings: dict[str, Tiling]) -> Section:
        count = sum(found.bounds.rows for found in tilings.values())
        problem = None if count else Problem("too little tissue for a patch")
        return section.adding({"patches": count}, tilings={**section.tilings, **tilings}, problem=problem)

    if waiting := [section for section in state.usable if not state.runner.has(task(section))]:
        squares = sum(len(cover(s.window, settings.square_um / s.image.pixel_size_um)) for s in waiting)
        _forecast(state, squares * _PATCHES_A_SQUARE, settings.patch_px, frozen)
    return on_each(state, "Cutting patches", task, use)[0]


def train_scales(state: State) -> State:
    def architecture(scale: str) -> Architecture:
        if state.study.backbone.fine_tune:
            return FineTuned(backbone=study_backbone(state))
        return Head(inputs=state.usable[0].tilings[scale].inputs.load().shape[1])

    return train_networks(state, {scale: architecture(scale) for scale in SCALES})


def _forecast(state: State, patches: int, side_px: int, frozen: Backbone | None) -> None:
    if frozen is None:
        return forecast(state, f"Cutting {patches:,} patches", size=patches * side_px**2 * 3)
    blank = np.zeros((8, side_px, side_px, 3), np.uint8)
    frozen.embed(blank)  # the first call loads the network
    start = time.process_time()
    seconds = (frozen.embed(blank), time.process_time() - start)[1] / len(blank)
    return forecast(state, f"Describing {patches:,} patches", patches * seconds, patches * frozen.width * 4)


def _cut(
    cache: Cache,
    file: SlideFile,
    window: shapely.Geometry,
    ink: shapely.Geometry,
    pixel_size_um: float,
    settings: PatchSettings,
    frozen: Backbone | None,
) -> dict[str, Tiling]:
    slide = file.open()
    stains = colour.slide_macenko(slide, pixel_size_um, window, white=WHITE)
    cache.folder.mkdir(parents=True, exist_ok=True)
    # The four scales come mixed, and wait on disk, since a slide's pixels would not fit in memory.
    rows = [tempfile.TemporaryFile(dir=cache.folder) for _ in SCALES]  # noqa: SIM115
    bounds: dict[int, list[Bounds]] = defaultdict(list)
    for square in cover(window, settings.square_um / pixel_size_um):
        patches = sorted(cut_square(slide, square, settings, stains, window, ink), key=lambda p: p.scale)
        for scale, alike in itertools.groupby(patches, lambda patch: patch.scale):
            places, pixels = zip(*((patch.bounds, patch.pixels) for patch in alike), strict=True)
            bounds[scale] += places
            rows[scale].write((frozen.embed(pixels) if frozen else np.array(pixels)).tobytes())
    shape, kind = ((frozen.width,), np.float32) if frozen else ((settings.patch_px,) * 2 + (3,), np.uint8)
    return {
        name: Tiling(
            cache.put_array(np.reshape(bounds[scale], (-1, 4)), (4,), float),
            cache.put_array(_rows_of(rows[scale], shape, kind), shape, kind),
        )
        for scale, name in enumerate(SCALES)
    }


def _rows_of(file: IO[bytes], shape: tuple[int, ...], kind: Any) -> Iterator[np.ndarray]:
    with file:
        file.seek(0)
        while row := file.read(int(np.prod(shape)) * np.dtype(kind).itemsize):
            yield np.frombuffer(row, kind)
