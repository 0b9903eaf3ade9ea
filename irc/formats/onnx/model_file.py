"""Parsing a model file while leaving its large tensors where they lie.

Protobuf copies every byte that it parses. So the wire format is scanned first, and the data of
each large tensor is replaced by a note of its place in the file.
"""

from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError, Message

from irc._system.mapping import mapped
from irc.core.errors import IrcError
from irc.formats.onnx.protos import ModelProto, TensorProto

SPAN_KEY = "irc.span"
"""The key of the `external_data` entry that gives a tensor's `start:stop` in the model file."""

_SMALLEST_SPAN = 1 << 12
_DEEPEST_SCAN = 100
_DATA_FIELDS = (4, 9, 10)  # float_data, raw_data and double_data, which all hold little-endian bytes.
_PATHS_TO_TENSORS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}


def parse(data: memoryview) -> ModelProto:
    """The model in `data`, with `SPAN_KEY` entries in place of large tensors' bytes."""
    try:
        return ModelProto.FromString(_thinned(data, 0, len(data), "model", 0))
    except (DecodeError, IndexError, UnicodeDecodeError):
        raise IrcError("this is not an ONNX model, or it is cut off or damaged") from None


def data_files(path: Path) -> set[str]:
    """The names of the files of external data that a model needs."""
    model = parse(mapped(path))
    if b"location" not in model.SerializeToString():
        return set()
    entries = (entry for tensor in _tensors(model) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location" and isinstance(entry.value, str)}


def _tensors(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors(inner)


def _thinned(data: memoryview, start: int, stop: int, kind: str, depth: int) -> bytes:
    """The message at `start:stop`, encoded anew without the data of large tensors."""
    large = list(_large_fields(data, start, stop)) if depth < _DEEPEST_SCAN else []
    pieces: list[bytes | memoryview] = []
    for number, head, body, end in large:
        if kind == "tensor" and number in _DATA_FIELDS and len(large) == 1:
            note = TensorProto(external_data=[{"key": SPAN_KEY, "value": f"{body}:{end}"}])
            pieces += [data[start:head], note.SerializeToString()]
        elif inner := _PATHS_TO_TENSORS.get(kind, {}).get(number):
            thin = _thinned(data, body, end, inner, depth + 1)
            pieces += [data[start:head], _varint(number << 3 | 2), _varint(len(thin)), thin]
        else:
            continue
        start = end
    return b"".join([*pieces, data[start:stop]])


def _large_fields(data: memoryview, position: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """For each long field: its number, where it starts, and where its payload starts and ends."""
    while position < stop:
        head = position
        tag, position = _read_varint(data, position)
        wire_type = tag & 7
        if not tag or wire_type not in (0, 1, 2, 5):
            raise DecodeError
        if wire_type in (1, 5):
            position += 8 if wire_type == 1 else 4
            continue
        value, position = _read_varint(data, position)
        if wire_type == 2:
            position += value
            if value >= _SMALLEST_SPAN and position <= stop:
                yield tag >> 3, head, position - value, position
    if position > stop:
        raise DecodeError


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = data[position]
    if value < 0x80:
        return value, position + 1
    value = 0
    for index in range(10):
        byte = data[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError


def _varint(value: int) -> bytes:
    shifts = range(0, max(value.bit_length(), 1), 7)
    return bytes(value >> shift & 0x7F | (0x80 if value >> shift + 7 else 0) for shift in shifts)
