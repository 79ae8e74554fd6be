"""Slides and plain images, read at any resolution in bounded memory."""

import functools
import hashlib
import itertools
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from qpanalysis.arrays import Rgb
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import Bounds
from qpbridge.digests import remembered
from qpbridge.errors import InputError
from qpbridge.slide_formats import companions, fluorescence_error, open_pyramid
from qpbridge.slide_levels import CHUNK_PX, Level, TooLargeError

SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".bif", ".qptiff"}
SUFFIXES |= {".tif", ".tiff", ".btf", ".tf2", ".tf8", ".png", ".jpg", ".jpeg"}
# What the libraries raise for a damaged file. Codecs raise a RuntimeError, and OME's XML a SyntaxError.
_DAMAGE = OSError, ValueError, LookupError, ArithmeticError, RuntimeError, SyntaxError, struct.error
_SAMPLED_MB = 64
_LONGEST_SIDE_PX = 4_000_000


class Slide:
    """A `PixelSource` in QuPath's coordinates, which start at the corner of OpenSlide's bounds.

    `size` is the size that a QuPath project records. It tells whether QuPath cropped to those bounds.
    """

    def __init__(self, path: Path, size: tuple[int, int] | None = None) -> None:
        self.path = path
        with self._explained():
            pyramid = open_pyramid(path)
        self.levels, whole = pyramid.levels, pyramid.levels[0].size
        if max(whole) > _LONGEST_SIDE_PX:
            raise InputError(f"{path} says that a side is over {_LONGEST_SIDE_PX:,} px long. Copy it again.")
        self.suits_bio_formats = pyramid.suits_bio_formats
        self.pixel_size_um = pyramid.pixel_size_um  # width and height, if the file records them
        cropped = pyramid.scanned if pyramid.scanned and size != whole else (0, 0, *whole)
        self._left, self._top, self.width, self.height = cropped
        if size not in (None, (self.width, self.height)):
            raise InputError(
                f"{path} is {self.width} × {self.height} px, but the project records {size}. "
                "Point the project at the right file."
            )
        if pyramid.doubtful:
            from qpanalysis.tiling import require_brightfield  # slow to import, and seldom needed

            try:
                require_brightfield(self)
            except AnalysisError as error:
                raise fluorescence_error(path) from error

    def read(self, bounds: Bounds, downsample: float) -> Rgb:
        """See `qpanalysis.pixels.PixelSource`. Reads from the smallest level that is fine enough."""
        left, top, right, bottom = bounds
        columns, rows = (max(1, round(extent / downsample)) for extent in (right - left, bottom - top))
        level = next((own for own in self.levels[::-1] if own.scale <= downsample * 1.01), self.levels[0])
        high, wide = (max(1, int(px * level.scale / downsample)) for px in (level.rows_at_once, CHUNK_PX))
        left, top = self._left + left, self._top + top
        if rows <= high and columns <= wide:
            return np.require(self._read_chunk(left, top, (columns, rows), level, downsample), None, "W")
        pixels = np.empty((rows, columns, 3), np.uint8)
        for row, column in itertools.product(range(0, rows, high), range(0, columns, wide)):
            chunk = pixels[row : row + high, column : column + wide]
            x, y = left + column * downsample, top + row * downsample
            chunk[:] = self._read_chunk(x, y, (chunk.shape[1], chunk.shape[0]), level, downsample)
        return pixels

    def _read_chunk(self, x: float, y: float, size: tuple[int, int], level: Level, downsample: float) -> Rgb:
        scale = level.scale
        # On the level's own pixels, since OpenSlide leaves seams where it shifts by a fraction of one.
        column, row = int(x // scale), int(y // scale)
        left, top = max(x - level.origin(column), 0) / scale, max(y - level.origin(row), 0) / scale
        box = left, top, left + size[0] * downsample / scale, top + size[1] * downsample / scale
        with self._explained():
            region = level.read(column, row, math.ceil(box[2]), math.ceil(box[3]))
        if box == (0, 0, *size):
            return region
        if downsample == 2 * scale:
            return _halved(region[int(top + 0.5) :, int(left + 0.5) :][: 2 * size[1], : 2 * size[0]])
        # A box filter averages exactly, but jitters where pixels are not much larger than the level's.
        method = Image.Resampling.BOX if downsample >= 2 * scale else Image.Resampling.BILINEAR
        return np.asarray(Image.fromarray(region).resize(size, method, box))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except TooLargeError as error:
            raise InputError(f"{self.path} is too large to read whole. Save it as a tiled TIFF.") from error
        except (*_DAMAGE, openslide.OpenSlideError) as error:
            raise InputError(
                f"{self.path} cannot be read as a slide ({error}). "
                "Copy it again, or save it as a tiled RGB TIFF."
            ) from error


def _halved(image: Rgb) -> Rgb:
    """Pillow's box filter to the last bit, but several times as fast, for the commonest reduction."""

    def mean(first: Rgb, second: Rgb) -> Rgb:  # rounded up, and never beyond 8 bits
        return (first | second) - ((first ^ second) >> 1)

    across = mean(image[:, :-1], image[:, 1:])  # twice what is needed, but in runs that vectorise
    whole_pixels = mean(across[::2], across[1::2]).view("V3")
    return np.ascontiguousarray(whole_pixels[:, ::2]).view(np.uint8)


@dataclass(frozen=True)
class SlideFile:
    """A slide as tasks pass it around. The cache knows it by its content, so it may move."""

    path: Path
    size: tuple[int, int] | None = None

    def open(self) -> Slide:
        return _open_recent(self, tuple(p.stat().st_mtime_ns for p in (self.path, *companions(self.path))))

    @functools.cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the sizes and of 64 MB spread evenly through the slide's files: all of a smaller one."""
        files = [self.path, *companions(self.path)]
        megabytes = max(2, _SAMPLED_MB // len(files))
        digests = [
            remembered(
                path, ("sampled", megabytes, self.size), functools.partial(self._sample, path, megabytes)
            )
            for path in files
        ]
        return digests[0] if len(files) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()

    def _sample(self, path: Path, megabytes: int) -> str:
        length = path.stat().st_size
        digest = hashlib.sha256(repr((length, self.size)).encode())
        with path.open("rb") as file:
            for start in range(0, length, max(2**20, length // megabytes)):
                file.seek(start)
                digest.update(file.read(2**20))
        return digest.hexdigest()


@functools.lru_cache(maxsize=4)
def _open_recent(file: SlideFile, _modified: tuple[int, ...]) -> Slide:
    return Slide(file.path, file.size)
