"""Fields, lists and strings of many Java objects at once. Each method takes an array of nodes."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from qpanalysis.arrays import Flags, Integers
from qpbridge.objects.rois import runs
from qpbridge.qupath.java_stream import COUNT, KIND, START, STRING, JavaStream, StreamError, decode

_ARRAY_TYPES = {"[F": ">f4", "[D": ">f8", "[B": "u1"}
_STRING_CLASS = -1
_MOST_WRAPPERS = 8
_BATCH = 2**16  # values; keeps the temporary indices in the processor's cache


class JavaObjects:
    """Raises `StreamError` where a node is not what it is taken for."""

    def __init__(self, stream: JavaStream) -> None:
        self._stream = stream
        self._starts, self._counts = stream.nodes[:, START], stream.nodes[:, COUNT]
        # Classes are renumbered from 1, so that a small table can answer for every node.
        self._classes = dict(enumerate(stream.classes.values(), 1))
        numbers = np.zeros(len(stream.nodes) + 3, np.int16)  # the negative kinds index from the end
        numbers[[*stream.classes, STRING]] = [*self._classes, _STRING_CLASS]
        self._kinds = numbers[stream.nodes[:, KIND]]

    def instances(self, pattern: str) -> Integers:
        """The nodes whose class's full name ends in `pattern`, in the stream's order."""
        return np.flatnonzero(self._matches(pattern)[self._kinds])

    def are(self, slots: Integers, pattern: str) -> Flags:
        return self._matches(pattern)[self._kinds.take(slots, mode="clip")]

    def are_strings(self, slots: Integers) -> Flags:
        return np.asarray(self._kinds.take(slots, mode="clip") == _STRING_CLASS)

    def lengths(self, nodes: Integers) -> Integers:
        return self._counts[nodes]

    def slot(self, nodes: Integers, place: int | Integers) -> Integers:
        """The slot at `place` in each node; from the end if negative."""
        counts = self._counts[nodes]
        place = np.where(place < 0, place + counts, place)
        require(self._hold_slots(nodes) & (place >= 0) & (place < counts), "an object is incomplete")
        return np.asarray(self._stream.slots[self._starts[nodes] + place])

    def contents(self, nodes: Integers) -> tuple[Integers, Integers]:
        """Every slot of the nodes, and before that the index in `nodes` that each is from."""
        require(self._hold_slots(nodes), "an object is of the wrong kind")
        self.afford(self._counts[nodes].sum())
        owners, places = runs(self._starts[nodes], self._counts[nodes])
        return owners, self._stream.slots[places]

    def field(self, nodes: Integers, name: str) -> Integers:
        """The nodes that a field refers to."""
        values = self.slot(nodes, self._places(nodes, name)[0])
        require(values >= 0, f"the field '{name}' is of the wrong kind")
        return values

    def number(self, nodes: Integers, name: str, dtype: str) -> NDArray[Any]:
        """The values of a primitive field."""
        slots, offsets = self._places(nodes, name)
        return self.primitives(self.slot(nodes, slots), offsets, dtype)

    def primitives(self, slots: Integers, offset: int | Integers, dtype: str) -> NDArray[Any]:
        """The value `offset` bytes into each slot of primitive data."""
        width, data = np.dtype(dtype).itemsize, self._stream.data
        require((slots < 0) & (offset - slots + width <= len(data)), "a number is missing")
        return self._unaligned(dtype)[offset - slots].astype(np.dtype(dtype).newbyteorder("="))

    def array_values(self, nodes: Integers, counts: Integers, array_class: str) -> NDArray[Any]:
        """The first `counts` values of primitive arrays, end to end."""
        fits = self.are(nodes, "^" + re.escape(array_class)) & (counts <= self._counts[nodes])
        require(fits, "an array is short or of the wrong kind")
        return self._gather(self._starts[nodes], counts, _ARRAY_TYPES[array_class])

    def unwrapped(self, lists: Integers) -> Integers:
        """The lists inside unmodifiable and synchronized views."""
        lists = lists.copy()
        for _ in range(_MOST_WRAPPERS):
            views = self.are(lists, r"Collections\$(Unmodifiable|Synchronized)\w+")
            if not views.any():
                break
            lists[views] = self.field(lists[views], "c")
        arrays = self.are(lists, r"Arrays\$ArrayList")
        lists[arrays] = self.field(lists[arrays], "a")
        return lists

    def items(self, lists: Integers) -> tuple[Integers, Integers]:
        """As `contents`, for the items of Java's collections and arrays of objects."""
        owners, slots = self.contents(self.unwrapped(lists))
        return owners[slots >= 0], slots[slots >= 0]

    def strings(self, nodes: Integers) -> pa.Array:
        """An Arrow array, null for null."""
        require(self.are_strings(nodes) | (nodes == 0), "a text is of the wrong kind")
        counts = self._counts[nodes]
        content = self._gather(self._starts[nodes], counts, "u1")
        ends = np.concatenate([[0], np.cumsum(counts)])
        buffers = [np.packbits(nodes != 0, bitorder="little"), ends, content]
        texts = pa.Array.from_buffers(pa.large_binary(), len(nodes), [pa.py_buffer(b) for b in buffers])
        try:
            return pc.cast(texts, pa.large_string())
        except pa.ArrowInvalid:
            return pa.array(
                [text if text is None else decode(text) for text in texts.to_pylist()], "large_string"
            )

    def afford(self, values: int) -> None:
        """A few bytes can refer to one large value over and over, which must not fill the memory."""
        require(values <= 2 * len(self._stream.data) + 2**24, "it repeats far more data than it holds")

    def _matches(self, pattern: str) -> Flags:
        ending = re.compile(f"(?:{pattern})$")
        return np.array(
            [False, *(bool(ending.search(known.name)) for known in self._classes.values()), False]
        )

    def _hold_slots(self, nodes: Integers) -> Flags:
        return self.are(nodes, r"^([^[].*|\[[L[].*)")

    def _places(self, nodes: Integers, name: str) -> tuple[Integers, Integers]:
        kinds, places = self._kinds.take(nodes, mode="clip"), np.full((2, len(nodes)), -1)
        for kind, known in self._classes.items():
            if name in known.fields:
                places[:, kinds == kind] = np.array(known.fields[name])[:, None]
        require(places[0] >= 0, f"an object lacks its field '{name}'")
        return places[0], places[1]

    def _unaligned(self, dtype: str) -> NDArray[Any]:
        """The value that starts at each byte."""
        return sliding_window_view(self._stream.data, np.dtype(dtype).itemsize).view(dtype)[:, 0]

    def _gather(self, starts: Integers, counts: Integers, dtype: str) -> NDArray[Any]:
        width, source = np.dtype(dtype).itemsize, self._unaligned(dtype)
        self.afford(counts.sum() * width)
        ends = np.concatenate([[0], np.cumsum(counts)])
        values = np.empty(ends[-1], np.dtype(dtype).newbyteorder("="))
        for first in range(0, len(values), _BATCH):
            last = min(first + _BATCH, len(values))
            low, high = np.searchsorted(ends, first, "right") - 1, np.searchsorted(ends, last)
            origins = starts[low:high] - ends[low:high] * width
            spans = np.diff(ends[low : high + 1].clip(first, last))
            values[first:last] = source[
                np.repeat(origins, spans) + np.arange(first * width, last * width, width)
            ]
        return values


def require(conditions: Any, otherwise: str) -> None:
    if not np.all(conditions):
        raise StreamError(otherwise)
