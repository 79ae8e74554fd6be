"""Slides and plain images, read at any resolution in bounded memory."""

import functools
import hashlib
import itertools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from qpanalysis.arrays import Rgb
from qpanalysis.pixels import Bounds
from qpbridge.digests import remembered
from qpbridge.errors import InputError

SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".bif", ".tif", ".tiff", ".png", ".jpg", ".jpeg"}
_CHUNK_PX = 2048
_SAMPLED_MB = 64


class Slide:
    """A `PixelSource` in QuPath's coordinates, which start at the corner of OpenSlide's bounds.

    `size` is the size that a QuPath project records. It tells whether QuPath cropped to those bounds.
    """

    def __init__(self, path: Path, size: tuple[int, int] | None = None) -> None:
        self.path = path
        with self._explained():
            self._reader = _open(path)
        properties = self._reader.properties
        bounds = [properties.get(f"openslide.bounds-{name}") for name in ("x", "y", "width", "height")]
        cropped = [int(value) for value in bounds if value is not None]
        if len(cropped) < 4 or size == self._reader.dimensions:
            cropped = [0, 0, *self._reader.dimensions]
        self._left, self._top, self.width, self.height = cropped
        if size not in (None, (self.width, self.height)):
            raise InputError(
                f"{path} is {self.width} × {self.height} px, but the project records {size}. "
                "Point the project at the right file."
            )

    @property
    def pixel_size_um(self) -> tuple[float, float] | None:
        """Width and height of a pixel, if the file records them."""
        width, height = (float(self._reader.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        return (width, height) if width and height else None

    def read(self, bounds: Bounds, downsample: float) -> Rgb:
        """See `qpanalysis.pixels.PixelSource`. Reads from the smallest level that is fine enough."""
        left, top, right, bottom = bounds
        columns, rows = (max(1, round(extent / downsample)) for extent in (right - left, bottom - top))
        level = self._reader.get_best_level_for_downsample(downsample * 1.01)
        step = max(1, int(_CHUNK_PX * self._reader.level_downsamples[level] / downsample))
        pixels = np.empty((rows, columns, 3), np.uint8)
        for row, column in itertools.product(range(0, rows, step), range(0, columns, step)):
            chunk = pixels[row : row + step, column : column + step]
            x, y = self._left + left + column * downsample, self._top + top + row * downsample
            with self._explained():
                chunk[:] = self._read_chunk(x, y, (chunk.shape[1], chunk.shape[0]), level, downsample)
        return pixels

    def _read_chunk(self, x: float, y: float, size: tuple[int, int], level: int, downsample: float) -> Rgb:
        scale = self._reader.level_downsamples[level]
        # On the level's own pixels, since OpenSlide leaves seams where it shifts by a fraction of one.
        corner = math.floor(x // scale * scale), math.floor(y // scale * scale)
        left, top = (x - corner[0]) / scale, (y - corner[1]) / scale
        box = left, top, left + size[0] * downsample / scale, top + size[1] * downsample / scale
        region = self._reader.read_region(corner, level, (math.ceil(box[2]), math.ceil(box[3])))
        opaque = Image.new("RGB", region.size, "white")
        opaque.paste(region, mask=region)
        # A box filter averages exactly, but jitters where pixels are not much larger than the level's.
        method = Image.Resampling.BOX if downsample >= 2 * scale else Image.Resampling.BILINEAR
        return np.asarray(opaque.resize(size, method, box))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Image.DecompressionBombError as error:
            raise InputError(f"{self.path} is too large to read whole. Save it as a tiled TIFF.") from error
        except (OSError, openslide.OpenSlideError) as error:
            raise InputError(
                f"{self.path} cannot be read as a slide ({error}). "
                "Copy it again, or save it as a tiled RGB TIFF."
            ) from error


def _open(path: Path) -> openslide.AbstractSlide:
    if openslide.OpenSlide.detect_format(path):
        return openslide.OpenSlide(path)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path)
    if image.mode not in ("RGB", "RGBA", "P"):
        image.close()
        raise OSError(f"its pixels are of kind {image.mode}, not brightfield RGB")
    return openslide.ImageSlide(image)


@dataclass(frozen=True)
class SlideFile:
    """A slide as tasks pass it around. The cache knows it by its content, so it may move."""

    path: Path
    size: tuple[int, int] | None = None

    def open(self) -> Slide:
        return _open_recent(self, self.path.stat().st_mtime_ns)

    @functools.cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the sizes and of 64 MB spread evenly through the file: all of a smaller one."""
        return remembered(self.path, ("sampled", _SAMPLED_MB, self.size), self._sampled_digest)

    def _sampled_digest(self) -> str:
        length = self.path.stat().st_size
        digest = hashlib.sha256(repr((length, self.size)).encode())
        with self.path.open("rb") as file:
            for start in range(0, length, max(2**20, length // _SAMPLED_MB)):
                file.seek(start)
                digest.update(file.read(2**20))
        return digest.hexdigest()


@functools.lru_cache(maxsize=4)
def _open_recent(file: SlideFile, _modified: int) -> Slide:
    return Slide(file.path, file.size)
