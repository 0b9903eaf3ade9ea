"""Takes the sizes of a decoder that meet in a broadcast for equal.

OpenVINO's files name no sizes. So nothing says that positions are as many as tokens, or that all caches have
one length, and each layer would stretch a mask of its own.
"""

from collections.abc import Hashable, Iterator
from itertools import pairwise

from irc import ops
from irc.backends.variables import variables_of
from irc.core.expression import Apply, Expression, Symbol
from irc.core.function import Function
from irc.core.output import Output
from irc.core.relaxation import Place
from irc.core.symint import Dimension


def unstretched(function: Function) -> Function:
    """A copy, or the Function itself if it has no growing variables or no such sizes."""
    axes = {v.port.name: v.growing_axis for v in variables_of(function) if v.growing_axis is not None}
    if not axes:
        return function
    copy = function.clone()
    has_tied = _tie_inputs(copy), _tie_lengths(copy, axes)
    return copy if any(has_tied) else function


def _meetings(function: Function) -> Iterator[tuple[Expression, Expression]]:
    """The pairs of sizes of which either may be 1 and stretch to the other."""
    shapes = {
        value.partial_shape: None for node in function.ordered_ops() for value in node.outputs if value.rank
    }
    for size in {size: None for shape in shapes for size in shape}:
        for atoms in size.expression.terms if size.expression else ():
            for atom in atoms:
                if isinstance(atom, Apply) and atom.kind == "broadcast":
                    yield from pairwise(atom.arguments)


def _tie_inputs(function: Function) -> bool:
    """Such sizes get one name. A feed that does stretch them goes to another variant."""
    places: dict[Symbol, list[Place]] = {}
    for at, parameter in enumerate(function.parameters):
        for axis, size in enumerate(parameter.output().partial_shape if parameter.shape.rank else ()):
            if symbol := size.as_symbol:
                places.setdefault(symbol, []).append((at, axis))
    groups: dict[Symbol, set[Symbol]] = {}
    for first, second in _meetings(function):
        a, b = first.atom, second.atom
        if isinstance(a, Symbol) and isinstance(b, Symbol) and a in places and b in places:
            group = groups.get(a, {a}) | groups.get(b, {b})
            if max(member.min for member in group) < min(member.max for member in group):
                groups |= dict.fromkeys(group, group)
    shapes = [parameter.shape for parameter in function.parameters]
    for symbol, group in groups.items():
        leader, leading_axis = min(places[member][0] for member in group)
        bounds = max(member.min for member in group), min(member.max for member in group)
        size = Dimension.symbol(f"{function.parameters[leader].name}[{leading_axis}]", *bounds)
        for at, axis in places[symbol]:
            shapes[at] = shapes[at].replaced(axis, size)
    if groups:
        function.declare_shapes(shapes)
    return bool(groups)


def _tie_lengths(function: Function, axes: dict[str, int]) -> bool:
    """Only of variables that start alike and grow alike, so that no sequence of calls can part them."""
    stored = {node.variable_id: node.value for node in function.ordered_ops() if isinstance(node, ops.Assign)}
    kinds: dict[Hashable, dict[Symbol, tuple[Output, int]]] = {}
    for node in function.ordered_ops():
        if isinstance(node, ops.ReadValue) and node.variable_id in axes.keys() & stored.keys():
            axis = axes[node.variable_id]
            length = node.output().partial_shape[axis]
            start = Dimension(length.min) if node.initial is None else node.initial.partial_shape[axis]
            growth = (stored[node.variable_id].partial_shape[axis] - length).expression
            if length.as_symbol and start.is_static and growth is not None:
                kinds.setdefault((start, growth), {}).setdefault(length.as_symbol, (node.output(), axis))
    differences = [(first - second).symbols for first, second in _meetings(function)]
    tied = [
        kind for kind in kinds.values() if any(len(pair) == 2 and pair <= kind.keys() for pair in differences)
    ]
    for (leader, leading_axis), *others in map(dict.values, tied):
        common = ops.Gather(ops.ShapeOf(leader), [leading_axis], 0)
        for read, axis in others:
            function.substitute([(read, ops.ExpectSizes(read, common, (axis,)).output())])
    function.learn()
    return bool(tied)
