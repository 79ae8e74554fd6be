"""Java's object serialization, split into flat arrays. It only reads: no class is loaded and nothing is run.

Every object, array, string and class in a stream is a numbered *node*; node 0 is null. What an object or
an array of objects holds is a run of *slots*. A slot is a node, or minus the offset of primitive data.
"""

import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpanalysis.arrays import Integers, compiled

DEEPEST = 10_000
MOST_CLASSES = 10_000
_LONGEST_LAYOUT = 1000
_DEEPEST_CLASS = 50

# A node is a row of KIND, START, COUNT. The kind of an object or array is the node of its class.
KIND, START, COUNT = range(3)
STRING, _CLASS, _ARRAY_CLASS = -1, -2, -3

(_NULL, _REFERENCE, _CLASS_DESCRIPTION, _OBJECT, _STRING, _ARRAY, _CLASS_OBJECT, _BLOCK, _END_BLOCK) = range(
    0x70, 0x79
)
_LONG_BLOCK, _LONG_STRING, _PROXY_DESCRIPTION, _ENUM = 0x7A, 0x7C, 0x7D, 0x7E
_HANDLE_OF_NULL = 0x7E0000 - 1
_HAS_OWN_WRITER, _EXTERNALIZABLE, _IS_ENUM = 0x01, 0x04, 0x10
_WIDTHS = {"B": 1, "Z": 1, "C": 2, "S": 2, "I": 4, "F": 4, "J": 8, "D": 8}

# A class's layout is a list of steps: a number of primitive bytes, or one of these.
_ONE_VALUE, _VALUES_TO_END = 0, -1
_DONE, _NEEDS_CLASS, _NEEDS_ROOM, _CUT, _CORRUPT, _TOO_DEEP = range(6)


class StreamError(ValueError):
    """The bytes are not a whole and sound stream."""


@dataclass
class JavaClass:
    name: str
    steps: list[int] = field(default_factory=list)
    # For each field: its slot, and for a primitive its offset from there.
    fields: dict[str, tuple[int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class JavaStream:
    data: NDArray[np.uint8]
    classes: dict[int, JavaClass]  # by node
    nodes: Integers
    slots: Integers
    top: Integers  # the slots of the stream itself


def parse(data: NDArray[np.uint8]) -> JavaStream:
    """Time and memory grow with the length of `data`, whatever sizes it claims."""
    if data[:4].tobytes() != b"\xac\xed\x00\x05":
        raise StreamError("it is not in QuPath's format" if len(data) >= 4 else "it is cut short")
    return _Parser(data).run()


def decode(text: bytes) -> str:
    """Java's modified UTF-8, which spells NUL and characters beyond 16 bits in its own way."""
    halves = text.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Parser:
    """Runs the compiled scan, which pauses for more room and for each class that it has not met."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self.data = data
        self.classes: dict[int, JavaClass] = {}
        self.nodes = np.zeros((1024, 3), np.int64)
        self.steps = np.zeros(1024, np.int64)
        self.position, self.node_count, self.step_count = 4, 1, 0

    def run(self) -> JavaStream:
        slots, pending = np.zeros(1024, np.int64), np.zeros(1024, np.int64)
        frames = np.zeros((DEEPEST, 4), np.int64)
        slot_count = pending_count = depth = new_class = after_class = 0
        while True:
            status, self.position, self.node_count, slot_count, pending_count, depth = _scan(
                *(self.data, self.steps, self.nodes, slots, pending, frames),
                *(self.position, self.node_count, slot_count, pending_count, depth, new_class, after_class),
            )
            if status == _DONE:
                nodes, top = self.nodes[: self.node_count], pending[:pending_count].copy()
                return JavaStream(self.data, self.classes, nodes, slots[:slot_count], top)
            if status == _CUT:
                raise StreamError("it is cut short")
            if status == _TOO_DEEP:
                raise StreamError(f"its objects are nested over {DEEPEST:,} deep")
            if status == _CORRUPT:
                raise self._corrupt()
            if status == _NEEDS_CLASS:
                start = self.position
                self.position += 1
                new_class = self._class(0)
                after_class, self.position = self.position, start
            _make_room(self.nodes, self.node_count)
            _make_room(pending, pending_count)
            _make_room(slots, slot_count + pending_count)

    def _class(self, depth: int) -> int:
        tag = self._number("B")
        if tag == _NULL and depth:
            return 0
        if tag == _REFERENCE and (node := self._number("I") - _HANDLE_OF_NULL) in self.classes:
            return node
        if tag not in (_CLASS_DESCRIPTION, _PROXY_DESCRIPTION):
            raise self._corrupt()
        if depth > _DEEPEST_CLASS or len(self.classes) >= MOST_CLASSES:
            raise StreamError("it describes far more classes than QuPath has")
        node = self._add_node(0, 0, 0)
        name, flags, fields = self._description() if tag == _CLASS_DESCRIPTION else self._proxy_description()
        if self._number("B") != _END_BLOCK:
            raise self._corrupt()
        described = _layout(name, flags, fields, self.classes.get(self._class(depth + 1), JavaClass("")))
        if len(described.steps) + len(described.fields) > _LONGEST_LAYOUT:
            raise self._corrupt()
        self.classes[node] = described
        if name.startswith("["):
            self.nodes[node] = _ARRAY_CLASS, 0, _WIDTHS.get(name[1:], 0)
        else:
            first, self.step_count = self.step_count, self.step_count + len(described.steps)
            _make_room(self.steps, self.step_count)
            self.steps[first : self.step_count] = described.steps
            self.nodes[node] = _CLASS, first, len(described.steps)
        return node

    def _description(self) -> tuple[str, int, dict[str, str]]:
        name = self._text()
        self._bytes(8)  # the class's version
        flags, fields = self._number("B"), {}
        for _ in range(self._number("H")):
            code = chr(self._number("B"))
            fields[self._text()] = code
            if code in _WIDTHS:
                continue
            tag = self._number("B")
            if code not in "L[" or tag not in (_STRING, _REFERENCE):
                raise self._corrupt()
            if tag == _STRING:
                length = self._number("H")
                self._add_node(STRING, self.position, length)
            self._bytes(length if tag == _STRING else 4)
        return name, flags, fields

    def _proxy_description(self) -> tuple[str, int, dict[str, str]]:
        for _ in range(self._number("I")):
            self._text()
        return "proxy", 0, {}

    def _add_node(self, kind: int, start: int, count: int) -> int:
        _make_room(self.nodes, self.node_count)
        self.nodes[self.node_count] = kind, start, count
        self.node_count += 1
        return self.node_count - 1

    def _bytes(self, count: int) -> bytes:
        self.position += count
        if self.position > len(self.data):
            raise StreamError("it is cut short")
        return self.data[self.position - count : self.position].tobytes()

    def _number(self, code: str) -> int:
        return int.from_bytes(self._bytes(struct.calcsize(">" + code)))

    def _text(self) -> str:
        return self._bytes(self._number("H")).decode("utf-8", "replace")

    def _corrupt(self) -> StreamError:
        return StreamError(f"byte {self.position:,} makes no sense")


def _layout(name: str, flags: int, fields: dict[str, str], parent: JavaClass) -> JavaClass:
    if flags & (_EXTERNALIZABLE | _IS_ENUM):
        return JavaClass(name, [_ONE_VALUE if flags & _IS_ENUM else _VALUES_TO_END])
    steps, places, offset = parent.steps.copy(), {}, 0
    for key, code in fields.items():
        if code in _WIDTHS:
            places[key] = len(steps), offset
            offset += _WIDTHS[code]
    steps += [offset] if offset else []
    for key, code in fields.items():
        if code not in _WIDTHS:
            places[key] = len(steps), 0
            steps.append(_ONE_VALUE)
    steps += [_VALUES_TO_END] if flags & _HAS_OWN_WRITER else []
    # After a parent that writes what it likes, a field has no fixed slot.
    return JavaClass(name, steps, parent.fields | ({} if _VALUES_TO_END in parent.steps else places))


def _make_room(array: NDArray[Any], used: int) -> None:
    if len(array) < used + 8:
        array.resize((used + used // 4 + 1024, *array.shape[1:]), refcheck=False)


@compiled
def _scan(
    data: NDArray[np.uint8],
    steps: Integers,
    nodes: Integers,
    slots: Integers,
    pending: Integers,
    frames: Integers,
    at: int,
    node_count: int,
    slot_count: int,
    pending_count: int,
    depth: int,
    new_class: int,
    after_class: int,
) -> tuple[int, int, int, int, int, int]:
    """Advance until done, stuck or in need. Nothing checks indices here but the code itself.

    A frame is an unfinished node, its next step and last step, and where its `pending` slots begin.
    An array counts its steps up from minus its length.
    """

    def number(start: int, width: int) -> int:
        value = 0
        for index in range(start, min(start + width, len(data))):
            value = value << 8 | int(data[index])
        return value

    while True:
        status = _NEEDS_ROOM
        if min(len(nodes) - node_count, len(slots) - slot_count - pending_count) < 2:
            break
        if len(pending) - pending_count < 2:
            break
        node, step, last_step, first = frames[depth, 0], frames[depth, 1], frames[depth, 2], frames[depth, 3]
        if depth and step == last_step:
            nodes[node, START], nodes[node, COUNT] = slot_count, pending_count - first
            for index in range(first, pending_count):
                slots[slot_count] = pending[index]
                slot_count += 1
            pending_count = first
            depth -= 1
            continue
        if at >= len(data):
            status = _DONE if at == len(data) and not depth else _CUT
            break
        action = _VALUES_TO_END if not depth else _ONE_VALUE if step < 0 else steps[step]
        tag = data[at]
        status = _CORRUPT
        nested = length = 0
        if action > 0:
            value, end = -at, at + action
        elif tag == _END_BLOCK and action == _VALUES_TO_END and depth:
            frames[depth, 1] += 1
            at += 1
            continue
        elif tag == _NULL:
            value, end = 0, at + 1
        elif tag == _REFERENCE:
            value, end = number(at + 1, 4) - _HANDLE_OF_NULL, at + 5
            if end <= len(data) and not 0 < value < node_count:
                break
        elif tag in (_BLOCK, _LONG_BLOCK) and action == _VALUES_TO_END:
            start = at + (2 if tag == _BLOCK else 5)
            value, end = -start, start + number(at + 1, start - at - 1)
        elif tag in (_STRING, _LONG_STRING):
            start = at + (3 if tag == _STRING else 9)
            length = number(at + 1, start - at - 1)
            if not 0 <= length < 2**31:
                break
            value, end = node_count, start + length
            nodes[value, KIND], nodes[value, START], nodes[value, COUNT] = STRING, start, length
            node_count += 1
        elif tag in (_OBJECT, _ENUM, _ARRAY, _CLASS_OBJECT):
            if after_class > at:
                kind, end = new_class, after_class
            elif at + 6 <= len(data) and data[at + 1] == _REFERENCE:
                kind, end = number(at + 2, 4) - _HANDLE_OF_NULL, at + 6
            else:
                status = _NEEDS_CLASS
                break
            if not 0 < kind < node_count or nodes[kind, KIND] not in (_CLASS, _ARRAY_CLASS):
                break
            if tag != _CLASS_OBJECT and (tag == _ARRAY) != (nodes[kind, KIND] == _ARRAY_CLASS):
                break
            if depth + 1 == len(frames):
                status = _TOO_DEEP
                break
            if tag == _ARRAY:
                length = number(end, 4)
                end += 4
                nested, step, last_step = nodes[kind, COUNT] == 0, -length, 0
            elif tag != _CLASS_OBJECT:
                nested, step, last_step = 1, nodes[kind, START], nodes[kind, START] + nodes[kind, COUNT]
            value = node_count
            nodes[value, KIND] = 0 if tag == _CLASS_OBJECT else kind
            nodes[value, START], nodes[value, COUNT] = end, length
            node_count += 1
            end += length * nodes[kind, COUNT]
        else:
            break
        at = end
        pending[pending_count] = value
        pending_count += 1
        if action != _VALUES_TO_END:
            frames[depth, 1] += 1
        if nested:
            depth += 1
            frames[depth, 0], frames[depth, 1], frames[depth, 2] = value, step, last_step
            frames[depth, 3] = pending_count
    return status, at, node_count, slot_count, pending_count, depth
