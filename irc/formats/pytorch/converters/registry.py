"""The table of converters, and the ways in which they take torch's arguments.

A converter gets its op's positional arguments, defaults included, and those keywords that it names. A tensor
or a symbolic number is an Output. It may also ask for `kind`, the type to compute the result in, and for
`traced`. The result is cast to torch's type afterwards. For what it cannot express it raises
UnsupportedError.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch

from irc import ops
from irc.core.element_type import ElementType, boolean, f32, i64
from irc.core.errors import UnsupportedError
from irc.core.output import Output, Value
from irc.formats.pytorch.tensors import type_of_example
from irc.ops.idioms import cast, ints, normal_axis, rank_of

F = TypeVar("F", bound=Callable[..., Any])
Operand: TypeAlias = Output | float
Size: TypeAlias = Output | int

_DECIDED_BY_TRACING = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"}


class Traced(NamedTuple):
    """The examples that torch traced with: tensors that have a type, a shape and strides, but no data."""

    result: Any
    arguments: Any

    @property
    def kind(self) -> ElementType:
        return type_of_example(self.result[0] if isinstance(self.result, list | tuple) else self.result)


class Converter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}

    def __call__(
        self, target: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], traced: Traced
    ) -> Any:
        given, named = list(arguments), dict(keywords)
        for formal in target._schema.arguments[len(given) :] if hasattr(target, "_schema") else ():
            if not formal.kwarg_only:
                given.append(named.pop(formal.name, formal.default_value))
        if unknown := named.keys() - self._keywords - _DECIDED_BY_TRACING:
            raise UnsupportedError(f"the argument {min(unknown)} is not supported")
        if "kind" in self._keywords:
            named["kind"] = computing_type(traced.kind)
        named["traced"] = traced
        return self._function(*given, **{name: named[name] for name in self._keywords & named.keys()})


_CONVERTERS: dict[Any, Converter] = {}


def converter(*targets: Any) -> Callable[[F], F]:
    """For ATen's ops, give names such as "add.Tensor", or "add" for all overloads.

    Give other targets as such.
    """

    def register(function: F) -> F:
        _CONVERTERS.update(dict.fromkeys(targets, Converter(function)))
        return function

    return register


def find_converter(target: Any) -> Converter | None:
    if not isinstance(target, torch._ops.OpOverload):
        return _CONVERTERS.get(target)
    prefix = "" if target.namespace == "aten" else f"{target.namespace}::"
    found = _CONVERTERS.get(prefix + target.__name__) or _CONVERTERS.get(prefix + target._opname)
    return None if target._schema.is_mutable else found


def computing_type(kind: ElementType) -> ElementType:
    """torch computes 16-bit floats in f32, and its arithmetic on booleans is that of counts."""
    return i64 if kind is boolean else f32 if kind.is_float and kind.bitwidth < 32 else kind


def number(value: Operand, kind: ElementType) -> Output:
    """A tensor or one of Python's numbers in the type `kind`."""
    if isinstance(value, Output):
        return cast(value, kind)
    if isinstance(value, complex):
        raise UnsupportedError("irc has no complex numbers")
    with np.errstate(all="ignore"):
        return ops.Constant(np.asarray(value).astype(kind.dtype)).output()


def vector(items: Sequence[Size]) -> Value:
    """A list of sizes, some of which may be symbolic, as one tensor."""
    if all(isinstance(item, int) for item in items):
        return ints(items)  # type: ignore[arg-type]
    return ops.Concat([ints([n]) if isinstance(n, int) else ops.Unsqueeze(n, [0]) for n in items], 0)


def axes_of(value: Output, dims: Sequence[int] | int | None) -> list[int]:
    """The axes counted from the front, in order. None or an empty list means all, and a scalar has none."""
    rank, listed = rank_of(value), [dims] if isinstance(dims, int) else dims
    return sorted(normal_axis(axis, rank) for axis in listed) if listed and rank else list(range(rank))
