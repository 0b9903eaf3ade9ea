"""Reverse-mode differentiation, from a Function to a Function.

The `tape` copies a graph, spelling out each op that has no rule, and then walks the copy backward. The rules
are in `elementwise`, `products`, `reductions`, `movement` and `control`, and `registry` says how one is
written.
"""

import copy
from collections.abc import Sequence

from irc import ops
from irc._gradients import control, elementwise, movement, products, reductions  # noqa: F401
from irc._gradients.registry import filled
from irc._gradients.tape import Tape
from irc.core.backing import check_unchanged
from irc.core.errors import IrcError, UnsupportedError, expect
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.core.surgery import copied
from irc.ops.idioms import IS_BUILT_IN

Named = str | Output | Node


def gradient(
    function: Function, of: Named | None = None, wrt: Sequence[Named] | Named | None = None
) -> Function:
    """A Function with the same inputs that gives the gradients of the sum of `of`, named like `x_grad`.

    `wrt` lists inputs, constants or other tensors. By default it is the float inputs, and `of` the only
    output.
    """
    expect(function, Function, "the first argument of gradient")
    check_unchanged(function)
    function.settle()
    if of is None and len(function.results) != 1:
        raise IrcError(f"choose one of the outputs with `of`: {', '.join(r.name for r in function.results)}")
    target = _float_value(function, function.results[0] if of is None else of)
    if wrt is None:
        wrt = [parameter for parameter in function.parameters if parameter.output().element_type.is_float]
    listed = [wrt] if isinstance(wrt, Named) else list(wrt)
    sources = {_label(item): _float_value(function, item) for item in listed}
    if not sources or len(sources) < len(listed):
        raise IrcError(
            "`wrt` names a tensor twice" if sources else "there is no float tensor to differentiate by"
        )

    parameters = [parameter.shallow_copy() for parameter in function.parameters]
    twins = {old.output(): new.output() for old, new in zip(function.parameters, parameters, strict=True)}
    tape, nodes = Tape(), post_order([target.node, *(value.node for value in sources.values())])
    tape.replay(nodes, twins, watched=set(sources.values()))
    found = tape.backward({twins[target]: filled(twins[target], 1)}, [twins[v] for v in sources.values()])
    if tape.stand_ins:
        revealed = copied(
            [value.node for value in found], {p.output(): p.output() for p in parameters} | tape.stand_ins
        )
        found = [revealed[value] for value in found]
    results = [ops.Result(value, name=f"{name}_grad") for name, value in zip(sources, found, strict=True)]
    derived = Function(results, parameters, f"{function.name}_gradient")
    derived.metadata = copy.deepcopy(function.metadata)
    derived.infer_types()
    return derived


def _label(item: Named) -> str:
    if isinstance(item, Node):
        return item.name or item.output().label
    return item if isinstance(item, str) else item.label


def _float_value(function: Function, item: Named) -> Output:
    expect(item, Named, "a tensor to differentiate", "a name or a value of the Function")
    if isinstance(item, str):
        value = function.value(item)
    else:
        value = item.value if isinstance(item, ops.Result) else item.output()
    if value.node.function is not function:
        raise IrcError(f"{value} is not a value of the Function {function.name}")
    if not value.element_type.is_float:
        raise IrcError(f"{value} has no gradient, since it is no float tensor")
    if IS_BUILT_IN in vars(value.node):
        raise UnsupportedError(
            f"{value} has no gradient, since reading the file built it into an op or a body"
        )
    return value
