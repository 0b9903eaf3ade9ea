"""Stored tensors as numpy arrays, without a copy wherever their bytes allow it."""

import math
import os
from pathlib import Path

import numpy as np

from irc import ops
from irc._system.mapping import mapped
from irc.core import element_type as et
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError, UnsupportedError
from irc.core.limits import MAX_RANK
from irc.core.output import Output
from irc.formats.companions import is_cached, note_use
from irc.formats.files import check_no_pointer
from irc.formats.onnx import model_file, stamp
from irc.formats.onnx.protos import NodeProto, SparseTensorProto, TensorProto, subgraphs
from irc.formats.onnx.types import element_type
from irc.formats.weights import READ_BYTES, detached_if_small
from irc.ops.nn.packing import stays_packed
from irc.reference.packing import unpack

MAX_DENSIFIED_ELEMENTS = 1 << 28

_SMALLEST_MAPPED = 1 << 16

_TYPED_FIELDS = {
    et.f32: ("float_data", np.float32),
    et.f64: ("double_data", np.float64),
    et.i64: ("int64_data", np.int64),
    et.u32: ("uint64_data", np.uint64),
    et.u64: ("uint64_data", np.uint64),
}


class TensorStore:
    """The tensors of one model: in its messages, in the `data` of its `file`, or in files within `folder`."""

    def __init__(self, folder: Path | None, data: memoryview | None = None, file: Path | None = None) -> None:
        self._folder, self._data, self._file = folder, data, file
        self._bytes_to_read = READ_BYTES
        self.stamp: str | None = None
        """What the model says its data file ends with."""
        self._files: dict[str, memoryview] = {}

    @property
    def has_external_data(self) -> bool:
        return bool(self._files)

    def constant(self, tensor: TensorProto) -> Output:
        """A Constant, or for a large tensor of 2 or 4 bits an UnpackBits of one."""
        kind, shape = element_type(tensor.data_type), tuple(tensor.dims[:])
        if stays_packed(kind, shape):
            return ops.UnpackBits(self.array(tensor, as_bytes=True), kind, shape).output()
        return ops.Constant(self.array(tensor)).output()

    def array(self, tensor: TensorProto, *, as_bytes: bool = False) -> Array:
        kind, shape = element_type(tensor.data_type), tuple(tensor.dims[:])
        if kind is et.dynamic or len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise IrcError(f'tensor "{tensor.name}" has no valid type and shape')
        count = math.prod(shape)
        try:
            if kind is et.string:
                items = [item.decode(errors="surrogateescape") for item in tensor.string_data]
                return np.array(items, object).reshape(shape)
            size = -(-count * kind.bitwidth // 8)
            data = self._bytes(tensor, size)
            if data is None:
                data = _typed_bytes(tensor, kind)
            if len(data) != size:
                raise ValueError(f"it has {len(data)} bytes, not {size}")
            array = np.frombuffer(data, np.uint8)
            if not as_bytes:
                elements = unpack(array, kind.bitwidth)[:count] if kind.bitwidth < 8 else array
                array = elements.view(kind.dtype).reshape(shape)
            return array if isinstance(data, bytes) else detached_if_small(array)
        except ValueError as error:
            raise IrcError(f'tensor "{tensor.name}" is no {kind}{list(shape)}: {error}') from None

    def dense(self, sparse: SparseTensorProto) -> Array:
        values, indices, shape = self.array(sparse.values), self.array(sparse.indices), tuple(sparse.dims)
        place = f'sparse tensor "{sparse.values.name}"'
        if math.prod(shape) > MAX_DENSIFIED_ELEMENTS:
            raise UnsupportedError(f"{place} has more elements than the limit of {MAX_DENSIFIED_ELEMENTS}")
        try:
            array = np.full(shape, "" if values.dtype == object else 0, values.dtype)
            array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = values
        except (ValueError, IndexError, TypeError) as error:
            raise IrcError(f"{place}: {error}") from None
        return array

    def embed(self, node: NodeProto) -> None:
        """Bring into `node` the data of all its tensors, so that it can be written anywhere."""
        tensors = [t for attribute in node.attribute for t in (attribute.t, *attribute.tensors)]
        for graph in subgraphs(node):
            tensors += graph.initializer
            for inner in graph.node:
                self.embed(inner)
        for tensor in tensors:
            if tensor.external_data:
                self.embed_tensor(tensor)

    def embed_tensor(self, tensor: TensorProto) -> None:
        if (data := self._bytes(tensor, _byte_size(tensor))) is not None:
            tensor.raw_data = bytes(data)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")

    def _bytes(self, tensor: TensorProto, size: int | None) -> bytes | memoryview | None:
        """The tensor's raw data; None when its elements are in a typed field."""
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(tensor, size)
        for entry in tensor.external_data[:]:
            if entry.key == model_file.SPAN_KEY and self._data is not None:
                return self._data[slice(*map(int, entry.value.split(":", 1)))]
        return tensor.raw_data if tensor.HasField("raw_data") else None

    def _external(self, tensor: TensorProto, size: int | None) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        place = f'the data file "{location}" of tensor "{tensor.name}"'
        if location not in self._files:
            self._files[location] = self._open(location, place)
            check_no_pointer(self._files[location], place)
            if stamp.is_foreign(self._files[location], self.stamp):
                lost = "" if self.stamp else f", or this one has lost its property {stamp.PROPERTY}"
                raise IrcError(f"{place} belongs to another model{lost}")
        data = self._files[location]
        numbers = [entries.get(key, "0") for key in ("offset", "length")]
        if not all(text.isascii() and text.isdigit() and len(text) < 20 for text in numbers):
            raise IrcError(f"{place} has no valid offset and length")
        start = int(numbers[0])
        stop = start + (int(numbers[1]) or (len(data) - start if size is None else size))
        if stop > len(data):
            raise IrcError(f"{place} is too short: it has {len(data)} bytes, and {stop} are needed")
        return data[start:stop]

    def _open(self, location: str, place: str) -> memoryview:
        if self._folder is None:
            raise IrcError(f"{place} cannot be found, because the model has no folder")
        if not isinstance(location, str) or "\0" in location:
            raise IrcError(f"{place} has no valid name")
        try:
            path = _found(Path(location), self._folder, self._file)
            if path is None:
                raise IrcError(f"{place} lies outside the model's folder")
            if not path.is_file():
                raise IrcError(f"{place} is missing")
            data = mapped(path, read_below=max(self._bytes_to_read, _SMALLEST_MAPPED))
            self._bytes_to_read -= len(data)
            if self._file is not None:
                note_use(self._file, path)
            return data
        except (OSError, RuntimeError) as error:
            raise IrcError(f"{place} cannot be read: {error}") from None


def _found(location: Path, folder: Path, model: Path | None) -> Path | None:
    """Where a data file really lies. None if a model from a stranger could reach a private file that way.

    A link may lead out of the folder to where the model's own file lies, or into a download cache.
    """
    real_folder = folder.resolve() if model is None else model.resolve().parent
    if not os.path.lexists(folder / location):
        folder = real_folder
    path = (folder / location).resolve()
    if path.is_relative_to(folder.resolve()):
        return path
    if location.anchor or ".." in location.parts:
        return None
    is_beside_model = path in (real_folder / path.name, real_folder / location)
    return path if is_beside_model or is_cached(path) else None


def _byte_size(tensor: TensorProto) -> int | None:
    try:
        return -(-math.prod(tensor.dims) * element_type(tensor.data_type).bitwidth // 8)
    except UnsupportedError:
        return None


def _typed_bytes(tensor: TensorProto, kind: ElementType) -> bytes:
    """What `raw_data` would hold. Narrow types keep their bit patterns in `int32_data`."""
    field, stored = _TYPED_FIELDS.get(kind, ("int32_data", np.int32))
    items = getattr(tensor, field)
    array = np.fromiter(items, stored, len(items))
    return (array if array.dtype.kind == "f" else array.astype(f"u{max(kind.bitwidth // 8, 1)}")).tobytes()
