"""The tables of rules, and what rules share.

A rule gets a node and the gradient of each of its outputs. It returns one item for each input, or for the
first few: a gradient, None for zeros, or a function that builds one of these if it is needed. A gradient may
still have the shape that the input was broadcast to. A spelling gives equal values that are easier to
differentiate, or None.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from irc import ops
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.idioms import Made, ints, like, rank_of, reshape, sizes, sliced

Gradients: TypeAlias = Sequence[Made | Callable[[], Made | None] | None]
F = TypeVar("F", bound=Callable[..., Any])

_RULES: dict[type[Node], Callable[..., Gradients]] = {}
SPELLINGS: dict[type[Node], Callable[[Any], Made | list[Made] | None]] = {}


def _registering(table: dict[type[Node], Any], *kinds: type[Node]) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(kinds, function))
        return function

    return register


def rule(*kinds: type[Node]) -> Callable[[F], F]:
    return _registering(_RULES, *kinds)


def spelling(*kinds: type[Node]) -> Callable[[F], F]:
    return _registering(SPELLINGS, *kinds)


def find_rule(kind: type[Node]) -> Callable[..., Gradients] | None:
    """A user's op brings its own as the method `gradient`."""
    return _RULES.get(kind) if kind.gradient is Node.gradient else kind.gradient


def filled(value: Output, number: float) -> Output:
    """A tensor of the same type and shape."""
    return ops.Broadcast(like(value, number), sizes(value)).output()


def summed_to(gradient: Made, source: Output) -> Output:
    """Undo the broadcasting of `source`."""
    result, wanted = gradient.output(), source.partial_shape
    if result.partial_shape.same_as(wanted):
        return result
    if extra := rank_of(result) - rank_of(source):
        result = ops.ReduceSum(result, ints(range(extra))).output()
    if ones := [axis for axis, n in enumerate(wanted) if n == 1 and result.partial_shape[axis] != 1]:
        result = ops.ReduceSum(result, ints(ones), keep_dims=True).output()
    for axis, n in enumerate(wanted):
        if n.contains(1) and not n.same_as(result.partial_shape[axis]):
            # Only a run tells whether it was stretched. If so the axis becomes [all, 1], and else [1, all].
            own, full = sliced(sizes(source), axis, axis + 1), sliced(sizes(result), axis, axis + 1)
            copies = ops.Select(ops.Equal(own, 1), full, 1)
            parted = reshape(result, sizes(result, 0, axis), copies, own, sizes(result, axis + 1))
            result = ops.ReduceSum(parted, [axis]).output()
    return result if result.partial_shape.same_as(wanted) else reshape(result, sizes(source))
