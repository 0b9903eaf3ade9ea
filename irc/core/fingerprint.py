"""A digest of a Function that any edit changes, and that is the same in every process."""

import pickle
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from irc.core.backing import check_unchanged
from irc.core.element_type import Array, ElementType
from irc.core.expression import Apply, Expression, Symbol
from irc.core.function import Function
from irc.core.memory import release_pages
from irc.core.node import Node, NodeState
from irc.core.shape import PartialShape
from irc.core.symint import SymInt
from irc.core.terminals import Constant

_BLOCK_BYTES = 1 << 24
_SPELLED_BYTES = 32
"""An array of no more stands for itself, which is quicker than its digest."""

_dtype_name = lru_cache(maxsize=64)(str)


class _Indigestible(Exception):
    pass


def fingerprint(function: Function) -> str | None:
    """32 hex digits for the graph, its names, types, facts and metadata, and every byte of its weights.

    An op from outside irc counts with the source files of its classes, but not with what they import;
    irc's own code does not count. None if such a class has no file to stand for it, or if an attribute
    is of an unknown class. The hash guards against accidents, not against an adversary.
    """
    check_unchanged(function)
    digest = xxhash.xxh3_128()
    try:
        _Encoder(digest.update).dump(function)
    except (_Indigestible, RecursionError, ValueError):  # The last two mean a list or a dict within itself.
        return None
    return digest.hexdigest()


class _Encoder(pickle.Pickler):
    """Pickle spells out Python's plain data. Everything else is first reduced to that, or refused."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        super().__init__(SimpleNamespace(write=write), protocol=5)
        self.fast = True  # No memo, through which the bytes would depend on which objects are identical.
        self._numbers: dict[Any, int] = {}
        self._arrays: dict[int, tuple[Array, bytes]] = {}
        self._unreleased_bytes = 0

    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if value is tuple else (tuple, (type(value).__name__, self._plain(value)))

    def _plain(self, value: Any) -> Any:
        match value:
            case np.ndarray() | np.generic():
                return self._array(np.asarray(value))
            case ElementType():
                return value.name
            case Function():
                return self._graph(value)
            case PartialShape():
                return self._shape(value)
            case SymInt():
                return value.min, value.max, None if value.is_static else value.expression
            case Expression():
                return self._once(value, lambda: list(value.terms.items()))
            case Symbol() | Apply():  # A hidden symbol is told from others by its number.
                return self._once(value, lambda: value.__reduce__()[1])
        raise _Indigestible

    def _array(self, array: Array) -> Any:
        if array.dtype.hasobject:
            content = array.tolist()
        else:
            content = array.tobytes() if array.nbytes <= _SPELLED_BYTES else self._digest(array)
        return _dtype_name(array.dtype), array.shape, content

    def _shape(self, shape: PartialShape) -> Any:
        if shape.is_static:
            return shape.to_shape()
        return self._once(shape, lambda: None if shape.rank is None else shape.dims)

    def _once(self, value: Any, describe: Callable[[], Any]) -> Any:
        """A value's description where it first occurs, and afterwards its number."""
        if (key := (type(value), value)) in self._numbers:
            return self._numbers[key]
        self._numbers[key] = len(self._numbers)
        return [describe()]

    def _graph(self, function: Function) -> Any:
        function.settle()
        place = {node: position for position, node in enumerate(function.ordered_ops())}
        kinds = {kind: index for index, kind in enumerate(dict.fromkeys(map(type, place)))}
        foreign = {kind for kind in kinds if not _is_ours(kind)}
        nodes = [
            (
                (kinds[type(node)], node.name, node.sources, node.device, node.metadata),
                self._array(node.value) if type(node) is Constant else node.attributes,
                type(node) in foreign and _undeclared_state(node),
                (node.layout, [(place[source.node], source.index) for source in node.inputs]),
                [place[earlier] for earlier in node.control_inputs],
                [(v.names, v.element_type.name, self._shape(v.partial_shape)) for v in node.outputs],
            )
            for node in place
        ]
        ends = [
            [place[n] for n in group] for group in (function.parameters, function.results, function.sinks)
        ]
        facts = list(function.facts.values.items())
        return function.name, function.metadata, list(map(_identity, kinds)), nodes, ends, facts

    def _digest(self, array: Array) -> bytes:
        if id(array) not in self._arrays:
            digest = xxhash.xxh3_128()
            flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
            step = _BLOCK_BYTES // max(array.itemsize, 1)
            for start in range(0, array.size, step):
                block = flat[start : start + step]
                digest.update(block.view(np.uint8).data)
                self._unreleased_bytes += block.nbytes
                if self._unreleased_bytes >= _BLOCK_BYTES:
                    self._unreleased_bytes = 0
                    release_pages(array)
            self._arrays[id(array)] = array, digest.digest()
        return self._arrays[id(array)][1]


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("irc.")


def _identity(kind: type) -> Any:
    foreign = [base for base in kind.__mro__ if not _is_ours(base) and base is not object]
    return kind.__module__, kind.__qualname__, list(map(_source, foreign))


def _source(kind: type) -> bytes:
    """A class in a script or a function may read variables that differ from one run to the next."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file is None or kind.__module__ == "__main__" or "<locals>" in kind.__qualname__:
        raise _Indigestible
    try:
        return Path(file).read_bytes()
    except OSError:
        raise _Indigestible from None


def _undeclared_state(node: Node) -> dict[str, Any]:
    """What a user's op keeps on itself beside its fields."""
    usual = {"name", *NodeState.__annotations__, *node.attributes}
    return {name: value for name, value in vars(node).items() if name not in usual}
