"""Results stored under a key made from a function, its inputs and the code's version. No pickle."""

import dataclasses
import functools
import hashlib
import json
import os
import typing
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Generic, Self, TypeVar

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from numpy.typing import ArrayLike, DTypeLike, NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, TypeAdapter, ValidationInfo
from pydantic_core import core_schema

import qpanalysis
from qpbridge.digests import LARGE_BYTES, file_digest, sealed, unsealed
from qpbridge.outputs import library_versions
from qpbridge.qupath.install import script_paths
from qpbridge.stopping import RunError, is_full_disk

_Result = TypeVar("_Result")

# A Shapely shape, in a task's result.
Shape = Annotated[
    shapely.Geometry, PlainValidator(shapely.from_wkb), PlainSerializer(lambda s: s.wkb_hex, str)
]


@dataclasses.dataclass(frozen=True)
class Stored:
    """A file in the cache, named by its content. Passing it on costs nothing until it is read."""

    path: Path

    @property
    def fingerprint(self) -> str:
        return self.path.name

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(lambda s: vars(s) | {"path": s.path.name})
        return core_schema.with_info_plain_validator_function(cls._stored, serialization=dump)

    @classmethod
    def _stored(cls, fields: dict[str, Any], info: ValidationInfo) -> Self:
        path = Path(str(info.context), Path(fields["path"]).name)
        if (file_digest(path) or "")[:32] != path.name.partition(".")[0]:
            raise ValueError("the file is damaged or deleted")
        return cls(**fields | {"path": path})


@dataclasses.dataclass(frozen=True)
class Table(Stored):
    rows: int

    @property
    def columns(self) -> list[str]:
        return list(pq.read_schema(self.path).names)

    def load(self, columns: Sequence[str] | None = None) -> gpd.GeoDataFrame:
        with pq.ParquetFile(self.path) as file:
            table = file.read(columns, use_threads=False, use_pandas_metadata=True)
        frame = table.to_pandas(use_threads=False)
        shapes = [field.name for field in table.schema if pa.types.is_binary(field.type)]
        frame = frame.assign(**{name: gpd.GeoSeries.from_wkb(frame[name]) for name in shapes})
        return gpd.GeoDataFrame(frame, geometry=shapes[0]) if shapes else frame


@dataclasses.dataclass(frozen=True)
class Array(Stored):
    rows: int

    def load(self) -> NDArray[Any]:
        """Mapped, so that only what is used is read."""
        return np.asarray(np.load(self.path, mmap_mode="r" if self.rows else None))


@dataclasses.dataclass(frozen=True)
class Known(Generic[_Result]):
    """A task's input, known to the cache by a fingerprint alone."""

    value: _Result
    fingerprint: object


@dataclasses.dataclass(frozen=True)
class Cache:
    """A task is a `partial` of a function whose return annotation says how to store its result."""

    folder: Path
    also_read: Path | None = None

    fingerprint = ""  # where a result is kept does not change it

    def put(self, frame: pd.DataFrame) -> Table:
        shapes = [name for name, kind in frame.dtypes.items() if kind == "geometry"]
        plain = pd.DataFrame(frame).assign(
            **{name: shapely.to_wkb(frame[name].to_numpy()) for name in shapes}
        )
        table = pa.Table.from_pandas(plain, preserve_index=False, nthreads=1)
        for name in shapes:  # a column of None has no type of its own
            table = table.set_column(table.schema.get_field_index(name), name, table[name].cast(pa.binary()))
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=False, write_statistics=False)
        return Table(self.keep(sink.getvalue().to_pybytes(), ".parquet").path, len(frame))

    def put_array(self, rows: Iterable[ArrayLike], row_shape: tuple[int, ...], kind: DTypeLike) -> Array:
        """Written as the rows come, so that they need not fit in memory."""
        header, count = {"descr": np.dtype(kind).str, "fortran_order": False, "shape": (0, *row_shape)}, 0
        with self._draft() as draft:
            with draft.open("w+b") as file:
                np.lib.format.write_array_header_1_0(file, header)  # which leaves room for the count to grow
                for row in rows:
                    count += bool(file.write(np.asarray(row, kind).reshape(row_shape).tobytes()))
                file.seek(0)
                np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *row_shape)})
                file.seek(0)
                name = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            return Array(self._finish(draft, f"{name}.npy"), count)

    def workspace(self, key: str) -> Path:
        """Where a task may keep its unfinished work, to go on from if it is run again."""
        return self.folder / f"{key}.checkpoint"

    def keep(self, content: bytes, suffix: str) -> Stored:
        return Stored(self._write(hashlib.sha256(content).hexdigest()[:32] + suffix, content))

    def get(self, task: partial[_Result], key: str) -> tuple[_Result] | None:
        for folder in filter(None, (self.folder, self.also_read)):
            with suppress(OSError, ValueError):  # absent or damaged: it is computed again
                stored = json.loads(unsealed(folder / f"{key}.task"))
                return (_adapter(task.func).validate_python(stored, context=folder),)
        return None

    def compute(self, task: partial[_Result], key: str) -> _Result:
        result = task()
        name = f"{key}.task"
        self._write(name, sealed(name, json.dumps(_adapter(task.func).dump_python(result)).encode()))
        return result

    def _write(self, name: str, content: bytes) -> Path:
        try:
            with self._draft() as draft:
                draft.write_bytes(content)
                return self._finish(draft, name)
        except OSError as error:  # every other task would fail the same way
            if is_full_disk(error):
                raise
            raise RunError(f"The cache {self.folder} cannot be written ({error.strerror}).") from error

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{uuid.uuid4().hex}.part"
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _finish(self, draft: Path, name: str) -> Path:
        if (
            draft.stat().st_size >= LARGE_BYTES
        ):  # its digest will be remembered, so it must outlast a power cut
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        try:
            return draft.replace(self.folder / name)
        except PermissionError:  # Windows, if another worker has the same content open
            if file_digest(draft) != file_digest(self.folder / name):
                raise
            return self.folder / name


def task_key(task: partial[Any]) -> str:
    return task_keys([task])[0]


def task_keys(tasks: Iterable[partial[Any]]) -> list[str]:
    """An input that many of them share is read once."""
    seen: dict[int, tuple[object, str]] = {}  # each input is held, so that no other takes its id

    def digest(value: object) -> str:
        return hashlib.sha256(json.dumps(value, default=shared).encode()).hexdigest()[:32]

    def shared(value: object) -> str:
        if id(value) not in seen:
            seen[id(value)] = value, digest(_identity(value))
        return seen[id(value)][1]

    return [
        digest([code_version(), t.func.__module__, t.func.__qualname__, t.args, t.keywords]) for t in tasks
    ]


@functools.cache
def code_version() -> str:
    """Changes with any of our files, or with a library that our numbers depend on."""
    digest = hashlib.sha256(repr(library_versions()).encode())
    packages = Path(__file__).parents[1], Path(qpanalysis.__file__).parent
    files = [
        path for package in packages for path in sorted(package.rglob("*")) if "__pycache__" not in path.parts
    ]
    for path in filter(Path.is_file, [*files, *script_paths().values()]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _identity(value: Any) -> object:
    """What makes an input the same input. A file is its content, wherever it lies."""
    if hasattr(value, "fingerprint"):
        return value.fingerprint
    if isinstance(value, Path):
        return sorted(value.iterdir()) if value.is_dir() else file_digest(value)
    if isinstance(value, shapely.Geometry):
        return hashlib.sha256(value.wkb).hexdigest()
    if isinstance(value, np.ndarray | np.generic):
        return (
            value.tolist()
            if value.dtype == object
            else [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()]
        )
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    raise TypeError(f"a task cannot take a {type(value).__name__}")


@functools.cache
def _adapter(function: Any) -> TypeAdapter[Any]:
    returned = typing.get_type_hints(function, include_extras=True)["return"]
    return TypeAdapter(returned | None, config=ConfigDict(arbitrary_types_allowed=True))
