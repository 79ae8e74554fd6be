"""Small pictures of each region for the report, and the regions that show its leading features."""

import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw

from qpanalysis.features import ascii_names
from qpanalysis.pixels import Bounds, downsample_to_fit
from qpbridge.errors import InputError
from qpbridge.objects.table import positions
from qpbridge.pictures import outlined
from qpbridge.pipeline.cache import Cache, Stored, Table
from qpbridge.pipeline.sections import Section, by_region
from qpbridge.pipeline.state import Extremes, Portrait, State
from qpbridge.slides import SlideFile

_MOST_REGIONS, _MOST_BYTES = 600, 14e6  # the page holds a third more, as text
_SIDES_PX = {0: 448, 100: 256, 300: 200}  # from so many regions, so that dense tissue fits
_CLOSE_UP_UM = 0.5  # a pixel
_MOST_FEATURES, _REGIONS_AN_END = 5, 3
# Distinct for colour-blind readers.
_COLOURS = "#56b4e9", "#e69f00", "#000000", "#009e73", "#0072b2", "#d55e00", "#f0e442"
OTHER_COLOUR = "#999999"  # for cells with no class, or a rarer one


def draw_portraits(state: State) -> State:
    regions = {name: _leading(own) for name, own in by_region(state.sections, state.reference_stain).items()}
    extremes = _extremes(state)
    side_px = min(side for count, side in _SIDES_PX.items() if len(regions) >= count)
    shown = {name: regions[name] for name in _by_interest(state, regions, extremes)[:_MOST_REGIONS]}
    draw = partial(_drawn, state, _class_colours(state), side_px)
    drawn = draw("Drawing regions", shown)
    totals = itertools.accumulate(one.size for one in drawn.values())
    kept = {name: drawn[name] for name, total in zip(drawn, totals, strict=True) if total <= _MOST_BYTES}
    return state.showing(
        portraits={name: kept.get(name) for name in regions if name in shown},
        extremes=tuple(
            replace(one, of_marker=draw("Drawing markers", _marker_sections(state, one))) for one in extremes
        ),
    )


def _drawn(
    state: State, colours: dict[str, dict[str, str]], side_px: int, title: str, sections: dict[str, Section]
) -> dict[str, Portrait]:
    tasks = {
        name: partial(
            _portrait,
            state.runner.cache,
            _slide(state, s),
            s.image.pixel_size_um,
            s.outline if s.window.is_empty else s.window,
            s.cells.table if s.cells else None,
            colours.get(s.image.stain, {}),
            s.image.stain,
            side_px,
        )
        for name, s in sections.items()
        if not s.outline.is_empty and not (s.problem and s.problem.failed) and (s.cells or _slide(state, s))
    }
    return {name: one for name, one in state.runner.run(title, tasks).items() if isinstance(one, Portrait)}


def _marker_sections(state: State, ends: Extremes) -> dict[str, Section]:
    """Of the first marker that the feature names, by region."""
    markers = sorted({image.stain for image in state.images if image.is_ihc})
    by_name = dict(zip(ascii_names(markers), markers, strict=True))
    family, *parts = (ends.feature or "").split(".")
    marker = next((by_name[part] for part in parts if part in by_name and family.startswith("ihc")), None)
    regions = {*ends.low.index, *ends.high.index}
    return {s.region: s for s in state.usable if s.image.stain == marker and s.region in regions}


def _leading(sections: list[Section]) -> Section:
    """The first that was measured, so that the picture is of tissue which the values come from."""
    return min(sections, key=lambda section: (section.problem is not None, section.outline.is_empty))


def _slide(state: State, section: Section) -> SlideFile | None:
    image = section.image
    readable = image.slide and image.slide.path.is_file() and not (image.entry and image.entry.unsupported)
    return image.slide if readable else None


def _class_colours(state: State) -> dict[str, dict[str, str]]:
    """By stain, so that a class has one colour in every region."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for section in state.sections:
        counts[section.image.stain].update(section.cells.classes if section.cells else {})
    colours = {}
    for stain, own in counts.items():
        commonest = [name for name, _ in own.most_common() if name][: len(_COLOURS)]
        colours[stain] = dict(zip(sorted(commonest), _COLOURS, strict=False))
    return colours


def _extremes(state: State) -> tuple[Extremes, ...]:
    """Of the leading features where some were chosen, else of the held-out probability."""
    if (validation := state.validation) is None:
        return ()
    rows, chosen = validation.predictions, validation.chosen["feature"]
    is_chosen = validation.settings.selector not in ("pca", "none", "raw")
    names = [name for name in chosen if is_chosen and name in state.features][:_MOST_FEATURES]
    columns = {name: state.features[name].reindex(rows.index) for name in names}
    found = []
    for name, values in (columns or {None: rows["probability"]}).items():
        ranked = values.dropna().sort_values(kind="stable")
        # One region a patient, so that no patient fills a row.
        low, high = (own[~rows["patient"][own.index].duplicated()] for own in (ranked, ranked[::-1]))
        low, high = low[:_REGIONS_AN_END], high[:_REGIONS_AN_END][::-1]
        middle = (ranked.min() + ranked.max()) / 2
        low, high = low[low < middle], high[high > middle]
        if len(low):
            found.append(Extremes(name, low, high))
    return tuple(found)


def _by_interest(state: State, regions: dict[str, Section], extremes: tuple[Extremes, ...]) -> list[str]:
    """The examples; then a failure, a confident error and any region in turn, so that each gets room."""
    failed = dict.fromkeys(s.region for s in state.sections if s.problem and s.problem.failed)
    errors: Any = []
    if state.predictions:
        rows = state.predictions[1].dropna(subset="probability")
        wrong = rows.loc[rows["predicted"] != rows["outcome"], "probability"]
        errors = (wrong - 0.5).abs().sort_values(ascending=False, kind="stable").index
    names = list(regions)
    spread = [names[place] for place in np.random.default_rng(0).permutation(len(names))]
    examples = [name for one in extremes for name in (*one.low.index, *one.high.index)]
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(failed, errors, spread))
    return list(dict.fromkeys([*examples, *filter(None, in_turn)]))


def _portrait(
    cache: Cache,
    file: SlideFile | None,
    um: float,
    window: shapely.Geometry,
    table: Table | None,
    colours: dict[str, str],
    stain: str,
    side_px: int,
) -> Portrait:
    bounds = window.bounds
    whole_step, step = downsample_to_fit(bounds, side_px), max(1.0, _CLOSE_UP_UM / um)
    # Deep inside the tissue, and chosen with no regard to how it looks.
    x, y = shapely.maximum_inscribed_circle(window, whole_step).coords[0]
    reach = step * side_px / 2
    field = x - reach, y - reach, x + reach, y + reach
    pictures: dict[str, Stored] = {}
    with suppress(InputError):  # the cells may come from a slide that only QuPath can read
        if file:
            slide = file.open()
            whole = Image.fromarray(outlined(slide, window, side_px))
            box = (np.reshape(field, (2, 2)) - bounds[:2]) / whole_step
            ImageDraw.Draw(whole).rectangle(box.ravel().tolist(), outline="black")
            pictures["whole"] = _kept(cache, whole, quality=45)
            pictures["close"] = _kept(cache, Image.fromarray(slide.read(field, step)), quality=55)
    if table and table.rows:
        for name, layer in _cell_layers(table, colours, bounds, field, side_px):
            pictures[name] = _kept(cache, layer, lossless=True)
    size = sum(picture.path.stat().st_size for picture in pictures.values())
    return Portrait(stain, pictures, (bounds[2] - bounds[0]) * um, 2 * reach * um, colours, size)


def _cell_layers(
    table: Table, colours: dict[str, str], bounds: Bounds, field: Bounds, side_px: int
) -> Iterator[tuple[str, Image.Image]]:
    """A dot for every cell, and the outlines of those in the close-up. The rest is transparent."""
    cells = table.load(["outline", "nucleus", "classification"])
    points, inks = (
        positions(cells),
        cells["classification"].map(colours).to_numpy(object, na_value=OTHER_COLOUR),
    )
    step = downsample_to_fit(bounds, side_px)
    size = np.ceil(np.ptp(np.reshape(bounds, (2, 2)), axis=0) / step).astype(int)
    dots = Image.new("RGBA", (size[0], size[1]))
    radius, pen = min(side_px / len(points) ** 0.5 / 6, 3), ImageDraw.Draw(dots)
    # Beyond this many, dots would only cover each other.
    every = -(-len(points) // (side_px**2 // 4))
    for (x, y), ink in zip(((points - bounds[:2]) / step)[::every].tolist(), inks[::every], strict=True):
        pen.rectangle((x - radius, y - radius, x + radius, y + radius), ink)
    yield "dots", dots

    near = shapely.intersects_xy(shapely.box(*field), points)
    shapes = cells["nucleus"][near].fillna(cells["outline"][near]).to_numpy()
    placed = shapely.transform(shapes, lambda xy: (xy - field[:2]) * side_px / (field[2] - field[0]))
    outlines = Image.new("RGBA", (side_px, side_px))
    pen = ImageDraw.Draw(outlines)
    bare = shapely.area(placed) == 0
    placed[bare] = shapely.buffer(placed[bare], 4, quad_segs=4)
    parts, cell = shapely.get_parts(placed, return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    for ring, ink in zip(rings, inks[near][cell[part]], strict=True):
        pen.line(shapely.get_coordinates(ring).ravel().tolist(), ink, round(side_px / 256))
    yield "outlines", outlines


def _kept(cache: Cache, picture: Image.Image, **options: Any) -> Stored:
    content = io.BytesIO()
    picture.save(content, "WEBP", **options)
    return cache.keep(content.getvalue(), ".webp")
