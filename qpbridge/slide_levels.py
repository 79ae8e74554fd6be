"""One resolution of a slide, from each of the libraries that decode one."""

import functools
import itertools
import math
import threading
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import openslide
import tifffile
from numpy.typing import NDArray
from PIL import Image

from qpanalysis.arrays import Rgb

Page = tifffile.TiffPage | tifffile.TiffFrame

CHUNK_PX = 2048
_KEPT_TILE_BYTES, _KEPT_STRIP_BYTES, _LARGEST_STRIP_BYTES = 32 * 2**20, 192 * 2**20, 2**30
# Pillow goes by content and not by name, and would hand PostScript to Ghostscript to run.
_PICTURE_FORMATS = "PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "JPEG2000"


class TooLargeError(Exception):
    """The file's layout leaves no way to read a part of it."""


class Level:
    """Positions are in the level's own pixels, each of which is `scale` full-resolution pixels wide."""

    rows_at_once = CHUNK_PX

    def __init__(self, size: tuple[int, int], scale: float) -> None:
        self.size, self.scale = size, scale

    def origin(self, pixel: int) -> float:
        """Where a read from this row or column starts, at full resolution."""
        return pixel * self.scale

    def read(self, left: int, top: int, width: int, height: int) -> Rgb:
        """A new array, which is white beyond the image."""
        pixels = np.empty((height, width, 3), np.uint8)
        x, y = max(left, 0), max(top, 0)
        inside = pixels[y - top : max(self.size[1] - top, 0), x - left : max(self.size[0] - left, 0)]
        if inside.size < pixels.size:
            pixels.fill(255)
        if inside.size:
            self._fill(inside, x, y)
        return pixels

    def _fill(self, pixels: Rgb, left: int, top: int) -> None:
        raise NotImplementedError


class OpenSlideLevel(Level):
    def __init__(self, reader: openslide.OpenSlide, number: int) -> None:
        super().__init__(reader.level_dimensions[number], reader.level_downsamples[number])
        self._reader, self._number = reader, number

    def origin(self, pixel: int) -> int:
        return math.floor(pixel * self.scale)

    def read(self, left: int, top: int, width: int, height: int) -> Rgb:
        corner = self.origin(left), self.origin(top)
        return _on_white(self._reader.read_region(corner, self._number, (width, height))).copy()


class PictureLevel(Level):
    """A file that can only be decoded whole, which is put off until pixels are wanted."""

    def __init__(self, path: Path, size: tuple[int, int]) -> None:
        super().__init__(size, 1)
        self._path = path

    @functools.cached_property
    def _pixels(self) -> Rgb:
        with open_picture(self._path) as image:
            return np.asarray(image) if image.mode == "RGB" else _on_white(image.convert("RGBA"))

    def _fill(self, pixels: Rgb, left: int, top: int) -> None:
        pixels[:] = self._pixels[top : top + pixels.shape[0], left : left + pixels.shape[1]]


class TiffLevel(Level):
    """Tiles or strips, of one page of colour or of a page for each of red, green and blue."""

    def __init__(self, pages: Sequence[Page], scale: float) -> None:
        self._pages, self._layout = pages, (layout := layout_of(pages[0]))
        super().__init__((layout.imagewidth, layout.imagelength), scale)
        self._step = (
            (layout.tilelength, layout.tilewidth)
            if layout.is_tiled
            else (layout.rowsperstrip, layout.imagewidth)
        )
        self._counts = -(-layout.imagelength // self._step[0]), -(-layout.imagewidth // self._step[1])
        self._decompress = layout.decode  # now, since making it reads the file
        self._raw = layout.is_final and not layout.is_tiled
        piece_bytes = math.prod(self._step) * 3
        if piece_bytes > _LARGEST_STRIP_BYTES and not self._raw:
            raise TooLargeError
        kept = max(1, (_KEPT_TILE_BYTES if layout.is_tiled else _KEPT_STRIP_BYTES) // piece_bytes)
        self._most_kept = kept
        self._kept: OrderedDict[tuple[int, int], Rgb] = OrderedDict()  # the latest used comes last
        self._lock = threading.Lock()
        if not layout.is_tiled:  # so that the chunks across the image share their decoded strips
            self.rows_at_once = min(CHUNK_PX, max(1, kept - 2) * self._step[0])

    def _fill(self, pixels: Rgb, left: int, top: int) -> None:
        bottom, right = top + pixels.shape[0], left + pixels.shape[1]
        if self._raw:
            planes = [plane[0, top:bottom, left:right] for page in self._pages for plane in self._map(page)]
            pixels[:] = self._as_rgb(planes)
            return
        high, wide = self._step
        rows, columns = range(top // high, -(-bottom // high)), range(left // wide, -(-right // wide))
        with ExitStack() as stack:
            files = [stack.enter_context(Path(p.parent.filehandle.path).open("rb", 0)) for p in self._pages]
            for row, column in itertools.product(rows, columns):
                y, x = row * high - top, column * wide - left
                part = pixels[max(y, 0) : y + high, max(x, 0) : x + wide]
                piece = self._piece(files, row, column)[max(-y, 0) :, max(-x, 0) :]
                part[:] = piece[: part.shape[0], : part.shape[1]]

    def _piece(self, files: Sequence[BinaryIO], row: int, column: int) -> Rgb:
        piece = self._kept.pop((row, column), None)
        if piece is None:
            piece = self._decode(files, row, column)
        with self._lock:
            self._kept[row, column] = piece
            while len(self._kept) > self._most_kept:
                self._kept.popitem(last=False)
        return piece

    def _map(self, page: Page) -> NDArray[Any]:
        """Mapped afresh for each read, so that what was read does not stay in memory."""
        path, layout = page.parent.filehandle.path, self._layout
        kind = np.dtype(f"{page.parent.byteorder}u{layout.bitspersample // 8}")
        return np.asarray(np.memmap(path, kind, "r", page.dataoffsets[0], layout.shaped))

    def _decode(self, files: Sequence[BinaryIO], row: int, column: int) -> Rgb:
        planes = []
        sources = zip(self._pages, files, strict=True)
        for (page, file), plane in itertools.product(sources, range(self._layout.shaped[0])):
            index = (plane * self._counts[0] + row) * self._counts[1] + column
            offset, length = page.dataoffsets[index], page.databytecounts[index]
            if not (offset and length):  # never scanned
                return np.broadcast_to(np.uint8(255), (*self._step, 3))
            file.seek(offset)
            if len(data := file.read(length)) < length:
                raise OSError("it is cut short")
            decoded = self._decompress(data, index, jpegtables=page.jpegtables)[0]
            planes.append(np.asarray(decoded)[0])
        return self._as_rgb(planes)

    def _as_rgb(self, planes: Sequence[NDArray[Any]]) -> Rgb:
        samples = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        if samples.itemsize == 2:
            samples = (samples >> 8).astype(np.uint8)
        if samples.shape[2] == 4 and (alpha := self._layout.extrasamples) and alpha[0]:
            mode = "RGBa" if alpha[0] == tifffile.EXTRASAMPLE.ASSOCALPHA else "RGBA"
            return _on_white(Image.frombytes(mode, samples.shape[1::-1], samples.tobytes()).convert("RGBA"))
        return samples[..., :3]


def layout_of(page: Page) -> tifffile.TiffPage:
    """The page whose tags describe this one, which may be itself."""
    return page.aspage() if page.keyframe is None else page.keyframe


def open_picture(path: Path) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            return Image.open(path, formats=_PICTURE_FORMATS)
        except Image.DecompressionBombError as error:
            raise TooLargeError from error


def _on_white(image: Image.Image) -> Rgb:
    if image.getchannel("A").getextrema() != (255, 255):
        image, clear = Image.new("RGB", image.size, "white"), image
        image.paste(clear, mask=clear)
    return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(image.height, image.width, 3)
