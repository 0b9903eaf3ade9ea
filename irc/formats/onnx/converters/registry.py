"""The table of converters. A converter's signature is its op's schema.

Inputs come by position and attributes by keyword. A converter may also ask for the keyword
`outputs`: for each output up to the last one that the node has, whether it is wanted; or for
`output_count`, which also counts those at the end that have no name. It raises
UnsupportedError for what it cannot express, and the node is then kept as it is.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar, get_args, get_origin

import attrs

from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output

NEWEST_OPSET = 29
"""The last version of the standard domain that the converters were checked against."""

F = TypeVar("F", bound=Callable[..., Any])
Ints = tuple[int, ...]
Floats = tuple[float, ...]
Strings = tuple[str, ...]
Wanted = list[bool]

_ON_OUTPUTS = ("outputs", "output_count")


class Subgraph(Protocol):
    """A graph attribute."""

    captures: list[Output]
    """The outer values that any subgraph of the node reads."""
    input_ranks: list[int | None]
    """What the graph declares."""
    lost_ranks: set[int]
    """The carried values that were found not to keep their rank. It outlasts a reading of the graph."""

    def __call__(self, arguments: Sequence[Output], captured: Sequence[Output]) -> list[Output]:
        """The graph's outputs, given its inputs and a value in place of each of `captures`."""


class Items(NamedTuple):
    """A sequence or an optional value, with what is known of it while reading."""

    value: Output
    known: list[Output] | None = None
    rank: int | None = None
    """That of the tensors within."""


@attrs.define
class Whole:
    """A converter's result that only the original node expresses well, however few nodes it has."""

    result: Any


@attrs.define(slots=False)
class Converter:
    function: Callable[..., Any]
    since: int
    in_parts: bool
    """Whether a result of several nodes stays visible to passes. The writer must rejoin them."""

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        """A `**name` stands for the keywords of the function that is its annotation's metadata."""
        own = list(inspect.signature(self.function).parameters.values())
        if own and own[-1].kind is own[-1].VAR_KEYWORD:
            shared = inspect.signature(get_args(own.pop().annotation)[1]).parameters.values()
            own += [parameter for parameter in shared if parameter.kind is parameter.KEYWORD_ONLY]
        return own

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def _attributes(self) -> dict[str, inspect.Parameter]:
        return {p.name: p for p in self._parameters if p.kind is p.KEYWORD_ONLY and p.name not in _ON_OUTPUTS}

    @cached_property
    def _required(self) -> tuple[list[int], list[str]]:
        inputs = [
            index for index, p in enumerate(self._inputs) if p.default is p.empty and not _may_be_none(p)
        ]
        return inputs, [name for name, p in self._attributes.items() if p.default is p.empty]

    @cached_property
    def _is_variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self._parameters)

    @cached_property
    def _on_outputs(self) -> list[str]:
        return [p.name for p in self._parameters if p.name in _ON_OUTPUTS]

    @cached_property
    def takes_items(self) -> bool:
        return bool(self._inputs) and self._inputs[0].annotation in (Items, Items | None)

    def __call__(
        self, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: Sequence[str], output_count: int
    ) -> Any:
        for name, value in attributes.items():
            if name not in self._attributes:
                raise UnsupportedError(f"the attribute {name} is not supported")
            if not _fits(value, self._attributes[name].annotation):
                raise ValidationError(f"the attribute {name} has the wrong type")
        for index in self._required[0]:
            if index >= len(inputs) or inputs[index] is None:
                raise ValidationError(f"the input {self._inputs[index].name} is missing")
        for name in self._required[1]:
            if name not in attributes:
                raise ValidationError(f"the attribute {name} is missing")
        if len(inputs) > len(self._inputs):
            if not self._is_variadic:
                raise UnsupportedError(f"{len(inputs)} inputs are not supported")
            if None in inputs[len(self._inputs) :]:
                raise ValidationError("an input is missing")
        if self._on_outputs:
            known = {"outputs": [bool(name) for name in outputs], "output_count": output_count}
            attributes = {**attributes, **{name: known[name] for name in self._on_outputs}}
        return self.function(*inputs, **attributes)


def _may_be_none(parameter: inspect.Parameter) -> bool:
    """An optional input before one that is required can have no default."""
    return type(None) in get_args(parameter.annotation)


def _fits(value: Any, annotation: Any) -> bool:
    if annotation in (int, float, str):
        return type(value) is annotation
    if annotation is Subgraph:
        return callable(value)
    if get_origin(annotation) is tuple:
        return isinstance(value, tuple) and (not value or type(value[0]) is get_args(annotation)[0])
    if type(None) in get_args(annotation):
        return _fits(value, get_args(annotation)[0])
    return not isinstance(value, int | float | str | tuple) and not callable(value)


_CONVERTERS: dict[tuple[str, str], list[Converter]] = {}


def converter(op_type: str, since: int = 1, *, domain: str = "", in_parts: bool = False) -> Callable[[F], F]:
    """Register the converter of an op, from opset `since` of its domain until a later one takes over."""

    def register(function: F) -> F:
        versions = _CONVERTERS.setdefault((domain, op_type), [])
        versions.append(Converter(function, since, in_parts))
        versions.sort(key=lambda version: -version.since)
        return function

    return register


def find_converter(op_type: str, opset: int, domain: str = "") -> Converter | None:
    for version in _CONVERTERS.get((domain, op_type), ()):
        if version.since <= opset:
            return version
    return None


def converted_ops(domain: str = "") -> list[str]:
    return sorted(op_type for own, op_type in _CONVERTERS if own == domain)
