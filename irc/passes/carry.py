"""Turns outputs that feed inputs at the next call into variables."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import dynamic
from irc.core.errors import IrcError, expect, located, unknown_name
from irc.core.function import Function
from irc.core.output import Output
from irc.core.relaxation import is_relied_on, loose_axes
from irc.core.shape import PartialShape
from irc.core.surgery import variables_in
from irc.core.symint import Dimension
from irc.core.terminals import Parameter, Result

_Place = tuple[Output, int]
"""A value, and one of its axes."""


def carried(function: Function, carry: Mapping[str, str]) -> Function:
    """A copy in which each output in `carry` feeds its input at the next call, and both are gone.

    A variable has the name of its input. A `*` in both names stands for any text, the same in each.
    """
    expect(carry, Mapping, "carry", "a dict from the names of outputs to those of inputs")
    copy = function.clone()
    with located("carry"):
        pairs = _pairs(copy, carry)
    states = _States(copy, pairs)
    reads = [states.read(parameter, result) for parameter, result in pairs.items()]
    for (parameter, result), (read, value) in zip(pairs.items(), reads, strict=True):
        store = ops.Assign(result.value, parameter.name)
        store.add_control_input(read)
        copy.sinks.append(store)
        copy.adopt([store])
        copy.substitute([(parameter.output(), value)])
    copy.parameters = [parameter for parameter in copy.parameters if parameter not in pairs]
    copy.results = [result for result in copy.results if result not in pairs.values()]
    for result in pairs.values():
        copy.release(result)
    copy.touch()
    copy.infer_types()
    return copy


def parse_carry(texts: Sequence[str]) -> dict[str, str]:
    """From the command line's `OUTPUT=INPUT`s."""
    carry: dict[str, str] = {}
    for text in texts:
        output, _, input = text.partition("=")
        if not (output and input) or carry.setdefault(output, input) != input:
            raise IrcError(
                f"--carry takes one OUTPUT=INPUT for each output, such as 'present.*=past.*', not {text!r}"
            )
    return carry


def _pairs(function: Function, carry: Mapping[str, str]) -> dict[Parameter, Result]:
    results, taken = (
        {result.name: result for result in function.results},
        variables_in(function.ordered_ops()),
    )
    pairs: dict[Parameter, Result] = {}
    for output, input in _spelled_out(carry, list(results)):
        parameter, result = function.parameter(input), results[output]
        if pairs.setdefault(parameter, result) is not result:
            raise IrcError(f"the input {input} is fed by both {pairs[parameter].name} and {output}")
        if parameter.name in taken:
            raise IrcError(f"the model has a variable named {parameter.name} already")
        given, wanted = result.value, parameter.output()
        has_type = given.element_type.merge(wanted.element_type) is not None
        if not has_type or not _ranges(given.partial_shape).compatible(_ranges(wanted.partial_shape)):
            shown = [f"{value.element_type}{value.partial_shape}" for value in (given, wanted)]
            raise IrcError(f"the output {output} is {shown[0]}, but the input {input} is {shown[1]}")
        if wanted.element_type is dynamic or wanted.rank is None:
            raise IrcError(f"the input {input} needs a known type and rank; give it a shape with reshape")
    return pairs


def _spelled_out(carry: Mapping[str, str], outputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    for output, input in carry.items():
        for name in (output, input):
            expect(name, str, "each name")
        if output in outputs:
            yield output, input
            continue
        if "*" not in output:
            raise unknown_name("output", output, outputs)
        if output.count("*") != input.count("*"):
            raise IrcError(f"{output} and {input} must have as many * as each other")
        pattern, (start, *pieces) = "(.*)".join(map(re.escape, output.split("*"))), input.split("*")
        matches = [match for name in outputs if (match := re.fullmatch(pattern, name, re.DOTALL))]
        if not matches:
            raise IrcError(f"no output matches {output}")
        for match in matches:
            yield match[0], start + "".join(map(str.__add__, match.groups(), pieces))


def _ranges(shape: PartialShape) -> PartialShape:
    return PartialShape([size.interval for size in shape]) if shape.rank else shape


class _Axis(NamedTuple):
    """One size of a variable."""

    range: Dimension
    first: _Place | int
    """What it is before the first call."""
    tie: _Place | None = None
    """What it equals in every call."""


class _States:
    """Works out the sizes of the variables. A name counts only where calls are sure to keep it true."""

    def __init__(self, function: Function, pairs: Mapping[Parameter, Result]) -> None:
        fed = [parameter.output() for parameter in function.parameters if parameter not in pairs]
        self._function = function
        self._fed: dict[Dimension, _Place] = {}
        for value in fed:
            for axis, size in enumerate(value.partial_shape if value.rank else ()):
                self._fed.setdefault(size, (value, axis))
        self._batch = next((value.partial_shape[0] for value in fed if value.rank), None)
        self._symbols = {
            s for parameter in function.parameters for s in parameter.output().partial_shape.symbols
        }
        self._leaders: dict[Hashable, _Place] = {}

    def read(self, parameter: Parameter, result: Result) -> tuple[ops.ReadValue, Output]:
        """The detached node that reads the variable, and the value that takes the input's place."""
        shape, later = parameter.output().partial_shape, result.value.partial_shape
        keys = [self._group(parameter, axis, later[axis]) for axis in range(len(shape))]
        axes = [self._axis(parameter, axis, later[axis], key) for axis, key in enumerate(keys)]
        if all(isinstance(axis.first, int) for axis in axes):
            self._guess_batch(axes, shape, later)
        declared = PartialShape([axis.range for axis in axes])
        read = ops.ReadValue(_initial(parameter, axes), parameter.name, parameter.element_type, declared)
        for axis, key in enumerate(keys):
            self._leaders.setdefault(key, (read.output(), axis))
        ties = {number: axis.tie for number, axis in enumerate(axes) if axis.tie is not None}
        value = read.output()
        if ties:
            value = ops.ExpectSizes(
                read, _sizes(list(ties.values())), tuple(ties), name=parameter.name
            ).output()
        return read, value

    def _group(self, parameter: Parameter, axis: int, later: Dimension) -> Hashable:
        """Sizes with one name stay equal if they change alike, or if more than a file's word says so."""
        size = parameter.output().partial_shape[axis]
        is_vouched_for = axis not in loose_axes(parameter) or is_relied_on(self._function)
        return size if is_vouched_for else (size, later if later.expression else (parameter, axis))

    def _axis(self, parameter: Parameter, axis: int, later: Dimension, group: Hashable) -> _Axis:
        size = parameter.output().partial_shape[axis]
        if size.is_static:
            return _Axis(size, int(size))
        if size in self._fed and (size == later or group == size):
            return _Axis(size.interval, self._fed[size], self._fed[size])
        first = self._fed[size] if size in self._fed and not self._is_known(later) else int(size.min)
        return _Axis(size.interval, first, self._leaders.get(group))

    def _guess_batch(self, axes: list[_Axis], shape: PartialShape, later: PartialShape) -> None:
        """Nothing ties the variable to an input, so its first size that could stay the batch is that."""
        for axis, size in enumerate(shape):
            if self._batch is not None and not axes[axis].range.is_static and (symbol := size.as_symbol):
                after = later[axis].substitute({symbol: self._batch})
                if size.compatible(self._batch) and (not self._is_known(after) or after.same_as(self._batch)):
                    axes[axis] = axes[axis]._replace(first=self._fed[self._batch])
                    return

    def _is_known(self, size: Dimension) -> bool:
        return size.expression is not None and size.symbols <= self._symbols


def _sizes(places: Sequence[_Place | int]) -> Output:
    parts = [
        ops.Constant(np.array([at], np.int64))
        if isinstance(at, int)
        else ops.Gather(ops.ShapeOf(at[0]), [at[1]], 0)
        for at in places
    ]
    return ops.Concat(parts, 0).output()


def _initial(parameter: Parameter, axes: Sequence[_Axis]) -> Output | None:
    if parameter.default is not None:
        return ops.Constant(parameter.default).output()
    if all(isinstance(axis.first, int) for axis in axes):
        return None
    zero = ops.Constant(np.zeros((), parameter.element_type.dtype))
    return ops.Broadcast(zero, _sizes([axis.first for axis in axes])).output()
