"""The `.ircx` file: a header, a manifest in JSON, and the blobs that it points at. See docs/deploying.md."""

import json
import math
import struct
from collections import deque
from typing import Any, BinaryIO

import numpy as np
import xxhash

from irc.backends.cpu.runtime.image import Code, Entry, Image
from irc.backends.cpu.target import Target
from irc.backends.executable import Interface, Port, Variable
from irc.core.element_type import Array, ElementType, dynamic
from irc.core.errors import IrcError, UnsupportedError

VERSION = 1
_MAGIC = b"\x89IRCX\r\n\x1a"
_HEADER = struct.Struct("<8sQQQ16s")
"""The magic, the version, the sizes of the file and of the manifest, and a digest of all that follows."""
_ALIGNMENT = 64


def _padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


class Encoded:
    """An image, ready to be written once."""

    def __init__(self, image: Image) -> None:
        self._blobs: deque[bytes | memoryview] = deque()
        self._end = 0
        interface = image.interface
        manifest = {
            "inputs": list(map(_port_record, interface.inputs)),
            "outputs": list(map(_port_record, interface.outputs)),
            "defaults": [[at, *self._array(array)] for at, array in interface.defaults.items()],
            "variables": interface.variable_names,
            "states": [[*_port_record(port), *rest] for port, *rest in interface.variables],
            "machines": [[*target, self._code(code)] for target, code in image.machines.items()],
            "entries": list(map(self._entry, image.entries)),
            "weights": {name: self._blob(content) for name, content in image.weights.items()},
            "slowness": image.slowness,
        }
        self._manifest = json.dumps(manifest, separators=(",", ":")).encode()
        self._blobs.appendleft(_padding(_HEADER.size + len(self._manifest)))
        self.size = _HEADER.size + len(self._manifest) + sum(map(len, self._blobs))

    def write(self, stream: BinaryIO) -> None:
        """Lets go of each blob once it is written."""
        digest = xxhash.xxh3_128(struct.pack("<Q", len(self._manifest)) + self._manifest)
        for blob in self._blobs:
            digest.update(blob)
        stream.write(_HEADER.pack(_MAGIC, VERSION, self.size, len(self._manifest), digest.digest()))
        stream.write(self._manifest)
        while self._blobs:
            stream.write(self._blobs.popleft())

    def _blob(self, content: bytes | memoryview) -> list[int]:
        start = self._end
        self._blobs += content, _padding(len(content))
        self._end += len(content) + len(self._blobs[-1])
        return [start, len(content)]

    def _array(self, array: Array) -> tuple[Any, Any]:
        return array.shape, array.ravel().tolist() if array.dtype.hasobject else self._blob(array.tobytes())

    def _code(self, code: Code) -> list[Any]:
        return [self._blob(code.text), code.exports, code.imports]

    def _entry(self, entry: Entry) -> dict[str, Any]:
        return entry._asdict() | {
            "table": self._blob(entry.table),
            "code": self._code(entry.code),
            "callbacks": [self._blob(_pickled(callback)) for callback in entry.callbacks],
            "steps": self._blob(entry.steps),
        }


def _port_record(port: Port) -> list[Any]:
    return [port.name, port.element_type.name, port.shape]


def _pickled(callback: Any) -> bytes | memoryview:
    import pickle

    try:
        return callback if isinstance(callback, memoryview) else pickle.dumps(callback)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UnsupportedError(f"an op that runs in numpy cannot be saved: {error}") from None


def decoded(content: memoryview) -> Image:
    """The blobs stay views of `content`."""
    manifest, blobs = _opened(content)

    def blob(place: list[int]) -> memoryview:
        return blobs[place[0] :][: place[1]]

    def code(record: list[Any]) -> Code:
        return Code(blob(record[0]), *record[1:])

    def entry(record: dict[str, Any]) -> Entry:
        return Entry(
            Target(*record["target"]),
            record["takes"],
            blob(record["table"]),
            code(record["code"]),
            record["kernels"],
            record["weights"],
            list(map(blob, record["callbacks"])),
            blob(record["steps"]),
        )

    def default(at: int, shape: list[int], place: list[Any]) -> Array:
        dtype = inputs[at].element_type.dtype
        flat = (
            np.array(place, object)
            if dtype.hasobject
            else np.frombuffer(blob(place), dtype, math.prod(shape))
        )
        return flat.reshape(shape)

    inputs, outputs = (tuple(_port(*record) for record in manifest[side]) for side in ("inputs", "outputs"))
    defaults = {record[0]: default(*record) for record in manifest["defaults"]}
    return Image(
        Interface(inputs, outputs, defaults, _variables(manifest)),
        {Target(processor, system): code(record) for processor, system, record in manifest["machines"]},
        list(map(entry, manifest["entries"])),
        {name: blob(place) for name, place in manifest["weights"].items()},
        manifest.get("slowness", ""),
    )


def _opened(content: memoryview) -> tuple[Any, memoryview]:
    if content[: len(_MAGIC)] != _MAGIC or len(content) < _HEADER.size:
        raise IrcError("it is not a compiled model; irc-compile writes those")
    _, version, size, manifest_size, digest = _HEADER.unpack_from(content)
    if version != VERSION:
        raise UnsupportedError(f"it has the format version {version}, and this irc reads version {VERSION}")
    if size != len(content):
        raise IrcError(f"it is damaged: it has {len(content)} bytes, not {size}")
    actual = xxhash.xxh3_128(struct.pack("<Q", manifest_size))
    actual.update(content[_HEADER.size :])
    if actual.digest() != digest:
        raise IrcError("it is damaged: its contents do not match their checksum")
    end = _HEADER.size + manifest_size
    return json.loads(bytes(content[_HEADER.size : end])), content[end + len(_padding(end)) :]


def _variables(manifest: dict[str, Any]) -> tuple[Variable, ...]:
    """The earliest files have only their names."""
    if "states" not in manifest:
        return tuple(Variable(Port(name, dynamic, None)) for name in manifest["variables"])
    return tuple(Variable(_port(*record[:3]), *record[3:]) for record in manifest["states"])


def _port(name: str, type: str, shape: list[Any] | None) -> Port:
    is_opaque = type.startswith("opaque<")
    element_type = ElementType.opaque(type[len("opaque<") : -1]) if is_opaque else ElementType.of(type)
    return Port(name, element_type, None if shape is None else tuple(shape))
