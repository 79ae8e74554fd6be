"""A file's bytes and text, within limits on size."""

import gzip
import io
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.parquet as pq

from qpbridge.errors import InputError

LARGEST_BYTES = 4 * 2**30
MOST_VALUES = 2**30  # objects times measurements, in one file
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".maf", ".gz", ".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
_ALWAYS_UNPACKED = 256 * 2**20
_MOST_PACKING = 100  # real tables shrink 3 to 30 times
_GZIP, _ZIP, _OLD_OFFICE = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzipped. The content decides that, since names often lie."""
    try:
        if path.is_char_device() or path.is_block_device():
            raise OSError("it is a device, which may never end")
        if path.stat().st_size > LARGEST_BYTES:
            raise InputError(f"{path} is over {LARGEST_BYTES // 2**30} GB. Split it.")
        content = path.read_bytes()
        if content.startswith(_GZIP):
            with gzip.open(io.BytesIO(content)) as file:
                unpacked = file.read(_room(content) + 1)
            _check_unpacked(path, len(unpacked), content)
            return unpacked
        if content.startswith(_ZIP):
            _check_archive(path, content)
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error}). Check the path and the file.") from error
    return content


def check_parquet(path: Path) -> None:
    """By its footer alone, since a few bytes can stand for any number of rows."""
    try:
        footer = pq.read_metadata(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path} cannot be read as Parquet ({error}). Check the path and the file."
        ) from error
    rows = sum(footer.row_group(number).num_rows for number in range(footer.num_row_groups))
    if rows * footer.num_columns > MOST_VALUES:
        raise InputError(f"{path} holds over {MOST_VALUES:,} values. Split it.")


def is_workbook(content: bytes) -> bool:
    return content.startswith((_ZIP, _OLD_OFFICE))


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows' Western encoding, gzipped or not."""
    return decoded(read_bytes(path), path)


def decoded(content: bytes, path: Path) -> str:
    with suppress(UnicodeDecodeError):  # the detector takes UTF-8 with invisible marks for Windows' encoding
        return content.decode("utf-8-sig")
    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_16", "cp1252"], threshold=9).best()
    if text is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as CSV in UTF-8, or as .xlsx.")
    return str(text)


def _room(packed: bytes) -> int:
    return min(LARGEST_BYTES, max(_ALWAYS_UNPACKED, _MOST_PACKING * len(packed)))


def _check_unpacked(path: Path, size: int, packed: bytes) -> None:
    if size > _room(packed):
        raise InputError(
            f"{path} unpacks to over {_room(packed) // 2**20} MB, the limit for a file of its size. "
            f"If it is sound, save it as plain text, in parts of under {LARGEST_BYTES // 2**30} GB."
        )


def _check_archive(path: Path, content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_unpacked(path, sum(member.file_size for member in archive.infolist()), content)
        # A member that is larger than it claims fails its checksum.
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} is damaged")
