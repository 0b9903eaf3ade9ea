"""Lowers what works on whole arrays: If, Loop, and the reference kernel of any other node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.narrow import convert_narrow
from irc.backends.cpu.lowering.state import STATE_RULES
from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import measure
from irc.backends.cpu.program.steps import Branch, Fallback, Label, Program, Repeat
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import size_term
from irc.core.function import Function
from irc.core.limits import MAX_INFERRED_INPUT
from irc.core.node import Node
from irc.core.output import Output
from irc.core.surgery import standing_for, twin_reading
from irc.core.symint import INT64_MAX

if TYPE_CHECKING:
    from irc.backends.cpu.lowering.driver import Driver


def _outputs(driver: Driver, node: Node, values: Sequence[Output]) -> list[Buffer]:
    return driver.arriving(values, [f"output {value.index} of {node!r}" for value in values])


def fall_back(driver: Driver, node: Node, reason: str, outputs: Sequence[Output]) -> None:
    """The node is copied out of its graph, with those constants that inference reads or no array can hold."""
    stand_ins: dict[Output, Node] = {}
    for source in node.inputs:
        constant = source.constant
        is_kept = constant is not None and (constant.size <= MAX_INFERRED_INPUT or constant.dtype.hasobject)
        stand_ins[source] = ops.Constant(np.array(constant)) if is_kept else standing_for(source, "")
    twin = twin_reading(node, [stand_ins[source].output() for source in node.inputs])
    fed = {source: stand_in for source, stand_in in stand_ins.items() if isinstance(stand_in, ops.Parameter)}
    alone = Function(twin.outputs, list(fed.values()), sinks=[] if twin.outputs else [twin])
    driver.add(Fallback(list(map(driver.array, fed)), _outputs(driver, node, outputs), alone, reason))


def _passed(driver: Driver, values: Sequence[Output], bodies: Sequence[Function]) -> list[Buffer | None]:
    """The arrays for the bodies' last Parameters, or None for those that they can do without."""
    ports = [[p.output() for p in body.parameters[len(body.parameters) - len(values) :]] for body in bodies]
    return [
        driver.array(value) if any(port.uses and port.constant is None for port in column) else None
        for value, *column in zip(values, *ports, strict=True)
    ]


def _entered(driver: Driver, body: Function, given: Sequence[Buffer | None]) -> Driver:
    """A driver for a body, whose last Parameters are arrays that the owner holds."""
    inner = driver.within()
    for parameter, array in zip(body.parameters[len(body.parameters) - len(given) :], given, strict=True):
        if array is not None:
            inner.labels = (Label.of(parameter),)
            inner.bind(parameter.output(), array)
    return inner


def _branch(driver: Driver, node: ops.If) -> bool:
    [condition], viable = driver.integers(node.condition, 1), node.viable_bodies()
    given = _passed(driver, node.values, viable)
    choices: list[Program | str] = []
    for body, why in zip(node.bodies, node.failures, strict=True):
        if body in viable:
            inner = _entered(driver, body, given)
            choices.append(program := inner.program(body, []))
            program.results = inner.results(body.results)
        else:
            choices.append(f"the branch taken is not valid for these shapes: {why}")
    driver.add(Branch(list(filter(None, given)), _outputs(driver, node, node.outputs), condition, choices))
    return True


def _repeat(driver: Driver, node: ops.Loop) -> bool:
    if node.failure:
        return False
    [trips], [starts] = driver.integers(node.trip_count, 1), driver.integers(node.condition, 1)
    body, given = node.body, _passed(driver, node.values[node.carried :], [node.body])
    inputs = [*map(driver.array, node.values[: node.carried]), *filter(None, given)]
    inner, counter = _entered(driver, body, given), next(driver.unit.sources)
    inner.tensors[body.parameters[0].output()] = Tensor((), size_term(measure(counter, 0, 0, INT64_MAX), 0))
    program = inner.program(body, body.parameters[2 : 2 + node.carried])
    program.results = inner.results(body.results[1:])
    inner.labels = driver.labels[-1:]
    [proceeds] = inner.integers(body.results[0].value, 1)
    empty_stacks = [
        (0, *(int(size) if size.is_static else 0 for size in (stack.partial_shape[1:] if stack.rank else ())))
        for stack in node.outputs[node.carried :]
    ]
    outputs = _outputs(driver, node, node.outputs)
    driver.add(Repeat(inputs, outputs, program, trips, starts, proceeds, counter, empty_stacks))
    return True


ARRAY_RULES: dict[type[Node], Callable[[Driver, Any], bool]] = {
    ops.If: _branch,
    ops.Loop: _repeat,
    ops.Convert: convert_narrow,
    **STATE_RULES,
}
"""Each says whether it has lowered the node."""
