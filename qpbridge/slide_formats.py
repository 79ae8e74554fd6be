"""Which library reads a slide, and what the file says of its levels, channels and pixel size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import openslide
import tifffile

from qpbridge.errors import InputError
from qpbridge.slide_levels import (
    Level,
    OpenSlideLevel,
    Page,
    PictureLevel,
    TiffLevel,
    layout_of,
    open_picture,
)

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG = tifffile.COMPRESSION.JPEG
_UM_IN = {"nm": 1e-3, "µm": 1, "μm": 1, "\\u00B5m": 1, "um": 1, "micron": 1, "microns": 1, "mm": 1e3}
_UM_IN |= {"cm": 1e4, "m": 1e6, "in": 25400, "inch": 25400}
_TIFF_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "um"}
_COARSEST_UM = 20  # more is the resolution of a screen or a printer


@dataclass(frozen=True)
class Pyramid:
    levels: Sequence[Level]  # finest first
    pixel_size_um: tuple[float, float] | None = None
    scanned: tuple[int, ...] = ()  # left, top, width and height, if the file says
    doubtful: bool = False  # three channels, which may be colours or may be fluorescent markers
    suits_bio_formats: bool = False  # an OME-TIFF or QPTIFF of 8-bit colour in one plane


def open_pyramid(path: Path) -> Pyramid:
    with path.open("rb") as file:
        is_tiff = file.read(4) in _TIFF_MARKS
    vendor = openslide.OpenSlide.detect_format(path)
    # Of a TIFF that is no scanner's own, OpenSlide misses SubIFDs, OME's pixel size and all channels but one.
    if is_tiff and vendor in (None, "generic-tiff"):
        with tifffile.TiffFile(path) as tiff:
            if pyramid := _from_tifffile(path, tiff):
                return pyramid
    if vendor:
        return _from_openslide(path, vendor)
    if path.suffix.lower() == ".mrxs":
        raise InputError(f"{path} needs its data folder, {path.stem}, beside it. Copy the two together.")
    with open_picture(path) as image:
        if image.mode not in ("RGB", "RGBA", "P"):
            raise OSError(f"its pixels are of kind {image.mode}, not brightfield RGB")
        return Pyramid([PictureLevel(path, image.size)])


def companions(path: Path) -> list[Path]:
    """The other files that hold a slide's pixels."""
    if path.suffix.lower() == ".mrxs":
        files = path.with_suffix("").glob("*")
        return sorted(file for file in files if file.suffix.lower() in (".dat", ".ini") and file.is_file())
    if path.suffix.lower() == ".vms":
        named = {line.partition("=")[2].strip() for line in path.read_text(errors="replace").splitlines()}
        return sorted(file for file in path.parent.iterdir() if file.name in named and file.is_file())
    return []


def fluorescence_error(path: Path) -> InputError:
    return InputError(
        f"{path} is a multi-channel fluorescence image, and only brightfield pixels can be read. "
        "Leave it out, or detect and measure its cells in QuPath."
    )


def _from_openslide(path: Path, vendor: str) -> Pyramid:
    reader = openslide.OpenSlide(path)
    if "FLUOR" in reader.properties.get("mirax.GENERAL.SLIDE_TYPE", ""):
        raise fluorescence_error(path)
    levels: list[Level] = [OpenSlideLevel(reader, number) for number in range(reader.level_count)]
    if vendor == "aperio":  # its plain JPEG tiles decode to the same pixels sooner without OpenSlide
        with tifffile.TiffFile(path) as file:
            levels = [_direct(file, level) or level for level in levels]
    width, height = (float(reader.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
    bounds = [reader.properties.get(f"openslide.bounds-{name}") for name in ("x", "y", "width", "height")]
    scanned = tuple(int(value) for value in bounds if value is not None)
    return Pyramid(levels, _plausible(width, height), scanned if len(scanned) == 4 else ())


def _direct(file: tifffile.TiffFile, level: Level) -> Level | None:
    for page in (page.aspage() for page in file.pages):
        if page.is_tiled and (page.imagewidth, page.imagelength) == level.size:
            plain = page.compression == _JPEG and _is_rgb(page) and all(page.databytecounts)
            return TiffLevel([page], level.scale) if plain and level.scale % 1 == 0 else None
    return None


def _from_tifffile(path: Path, file: tifffile.TiffFile) -> Pyramid | None:
    """None for a palette, grey or any other kind of pixel that is left to the other libraries."""
    areas = [series.keyframe.imagewidth * series.keyframe.imagelength for series in file.series]
    if not areas:
        raise OSError("it holds no image")
    number = areas.index(max(areas))  # the rest are labels and overviews
    if file.is_ome and areas.count(max(areas)) > 1:
        raise InputError(f"{path} holds several images of one size. Save each as a file of its own.")
    series = file.series[number]
    first, pixels = series.keyframe, _ome_pixels(file, number)
    sizes = dict(zip(series.axes, series.shape, strict=True))
    if sizes.get("C", 1) > 1 or not _is_rgb(first):
        channels = sizes.get("C", 1) * first.samplesperpixel
        if first.photometric != tifffile.PHOTOMETRIC.MINISBLACK or channels == 1:
            return None
        if channels != 3 or first.bitspersample != 8 or file.is_qpi:
            raise fluorescence_error(path)
    pages = [_colour_pages(level, pixels) for level in series.levels]
    if series.kind not in ("ome", "qpi") and len(pages[0]) == 1:
        pages += [[page] for page in _reduced_pages(file, first)]
    scales = {scale: own for own in reversed(pages) if (scale := _scale(first, layout_of(own[0])))}
    levels = [TiffLevel(scales[scale], scale) for scale in sorted(scales)]
    is_flat = all(size == 1 for axis, size in sizes.items() if axis not in "CYXS")
    return Pyramid(
        levels,
        _tiff_pixel_size(file, first, pixels),
        doubtful=not _is_rgb(first),
        suits_bio_formats=series.kind in ("ome", "qpi") and first.bitspersample == 8 and is_flat,
    )


def _is_rgb(page: tifffile.TiffPage) -> bool:
    kinds = tifffile.PHOTOMETRIC
    colour = page.photometric == kinds.RGB or (page.photometric == kinds.YCBCR and page.compression == _JPEG)
    return colour and page.bitspersample in (8, 16) and page.sampleformat == tifffile.SAMPLEFORMAT.UINT


def _ome_pixels(file: tifffile.TiffFile, number: int) -> ElementTree.Element | None:
    if file.series[number].kind != "ome":
        return None
    return ElementTree.fromstring(file.ome_metadata or "").findall("{*}Image/{*}Pixels")[number]


def _colour_pages(series: tifffile.TiffPageSeries, pixels: ElementTree.Element | None) -> list[Page]:
    """Those of the first plane of focus: one, or one for each colour."""
    numbers = [0]
    if series.keyframe.samplesperpixel == 1:
        stride = math.prod(series.shape[series.axes.index("C") + 1 : -2])
        channels = [] if pixels is None else pixels.findall("{*}Channel")
        names = [channel.get("Name", "").lower() for channel in channels]
        spelling = next((s for s in (["red", "green", "blue"], [*"rgb"]) if set(s) == set(names)), None)
        numbers = [stride * n for n in (map(names.index, spelling) if spelling else range(3))]
    pages = [page for number in numbers if (page := series[number]) is not None]
    if len(pages) < len(numbers):
        raise OSError("a channel is missing")
    return pages


def _reduced_pages(file: tifffile.TiffFile, first: tifffile.TiffPage) -> list[tifffile.TiffPage]:
    """Levels that tifffile passes over, as when they are far apart."""
    pages = [page.aspage() for page in (*(first.pages or ()), *file.pages)]
    return [page for page in pages if page.is_reduced and page.is_tiled and _is_rgb(page)]


def _scale(full: tifffile.TiffPage, level: tifffile.TiffPage) -> float | None:
    """A whole number if rounding explains the sizes. None for a page of another shape, such as a label."""
    sides = (full.imagewidth, level.imagewidth), (full.imagelength, level.imagelength)
    ratio = max(sides)[0] / max(sides)[1]
    for scale, slack in ((2 ** round(math.log2(ratio)), 1), (max(round(ratio), 1), 1), (ratio, 2)):
        if all(abs(whole / scale - reduced) < slack for whole, reduced in sides):
            return float(scale)
    return None


def _tiff_pixel_size(
    file: tifffile.TiffFile, page: tifffile.TiffPage, pixels: ElementTree.Element | None
) -> tuple[float, float] | None:
    if pixels is not None and "PhysicalSizeX" in pixels.attrib:
        names = "PhysicalSizeX", "PhysicalSizeY"
        return _plausible(
            *(float(pixels.get(n, 0)) * _UM_IN.get(pixels.get(f"{n}Unit", "µm"), 0) for n in names)
        )
    unit = _TIFF_UNITS.get(page.resolutionunit) or (file.imagej_metadata or {}).get("unit", "")
    ratios = (page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "XY")
    return _plausible(*(_UM_IN.get(unit, 0) * length / count if count else 0 for count, length in ratios))


def _plausible(width: float, height: float) -> tuple[float, float] | None:
    return (width, height) if 0 < width <= _COARSEST_UM and 0 < height <= _COARSEST_UM else None
