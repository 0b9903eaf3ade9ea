"""torch.cond and torch.while_loop."""

from collections.abc import Callable, Sequence

import torch

from irc import ops
from irc.core.body import inlined
from irc.core.element_type import boolean, i64
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.pytorch.converters.registry import Operand, Size, converter, number
from irc.ops.idioms import ints, ports_like, scalar

_Body = Callable[[list[ops.Parameter]], Function]


def _tensors(operands: Sequence[Size]) -> list[Output]:
    return [ints(operand) if isinstance(operand, int) else operand for operand in operands]


@converter(torch.ops.higher_order.cond)
def branch(condition: Operand, then: _Body, otherwise: _Body, operands: Sequence[Size]) -> Node:
    values = _tensors(operands)
    return ops.If(number(condition, boolean), values, then(ports_like(values)), otherwise(ports_like(values)))


@converter(torch.ops.higher_order.while_loop)
def loop(test: _Body, step: _Body, carried: Sequence[Size], invariant: Sequence[Size]) -> Node:
    values = _tensors([*carried, *invariant])
    tested, ports = test(ports_like(values)), ports_like(values)
    inside = [port.output() for port in ports]
    later = inlined(step(ports_like(values)), inside)
    [proceeds], [enters] = inlined(tested, [*later, *inside[len(carried) :]]), inlined(tested, values)
    counters = [ops.Parameter(i64, []), ops.Parameter(boolean, [])]
    body = Function([scalar(proceeds), *later], [*counters, *ports], "body")
    return ops.Loop(-1, scalar(enters), values, body, len(carried))
