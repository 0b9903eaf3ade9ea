"""Runs the parts of a split Function, each on its backend."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irc import ops
from irc.backends import compile
from irc.backends.executable import Feed, Outputs
from irc.backends.interpreter import Interpreter
from irc.backends.plugins import OWN, Backend, find_backend, name_of
from irc.backends.splitting import Part, Split
from irc.core.element_type import Array, dynamic
from irc.core.errors import IrcError
from irc.core.evaluator import Runner
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.core.surgery import copied


class _Own(Backend):
    """One of irc's own backends, which take whatever can run at all."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        vars(self)["name"], self._options = name, options

    def accepts(self, node: Node) -> bool:
        return node.can_evaluate

    def compile(self, function: Function) -> Callable[[list[Array]], Sequence[Array]]:
        return compile(function, self.name, **self._options)


def backends_named(wanted: Sequence[Any], options: Mapping[str, Any] = {}) -> list[Backend]:
    """The options are the CPU backend's."""
    if not wanted:
        raise IrcError("the list of backends is empty")
    if options and "cpu" not in wanted:
        raise IrcError(f"the option {next(iter(options))} is for the backend cpu, which is not in the list")
    found = [_Own(b, options if b == "cpu" else {}) if b in OWN else find_backend(b) for b in wanted]
    if len({name_of(backend).lower() for backend in found}) < len(found):
        raise IrcError("two backends in the list have the same name")
    return found


class SplitExecutable(Interpreter):
    """The interpreter keeps the state and checks the feeds. Each part is a Call that a backend runs."""

    def __init__(self, function: Function, wanted: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._recipe = function.clone(), wanted, options
        split = Split(function, backends_named(wanted, options))
        super().__init__(_with_calls(split), needs_kernels=False)
        self._parts = [(part.function.clone(), part.backend.compile(part.function)) for part in split.parts]
        self.parts = tuple(
            (name_of(part.backend), own) for part, (own, _) in zip(split.parts, self._parts, strict=True)
        )
        """The name of each part's backend, and the part."""

    def __call__(self, feed: Feed = (), runner: Runner | None = None) -> Outputs:
        return super().__call__(feed, runner or self._run)

    def _run(self, node: Node, inputs: list[Array]) -> list[Array]:
        if not (isinstance(node, ops.Call) and isinstance(node.origin, int)):
            return node.run(inputs)
        part, run = self._parts[node.origin]
        results = list(map(np.asarray, run(inputs)))
        if len(results) != len(part.results):
            raise IrcError(f"the backend {node.op_type} gave {len(results)} outputs, not {len(part.results)}")
        for array, port in zip(results, part.results, strict=True):
            kind, shape = port.value.element_type, port.value.partial_shape
            if not (kind is dynamic or array.dtype == kind.dtype) or not shape.compatible(array.shape):
                given = f"{array.dtype}{list(array.shape)}"
                raise IrcError(
                    f"the backend {node.op_type} gave {given} for {port.name}, which is {kind}{shape}"
                )
        return results

    @property
    def _relaxed(self) -> Function:
        raise IrcError(
            "sizes that the file gives one name differ in this feed, and the parts rely on that name; "
            "load the model with share_dimensions=False (--independent-dims)"
        )

    def __reduce__(self) -> tuple[object, ...]:
        return SplitExecutable, self._recipe, {"_variables": self._variables}


def _with_calls(split: Split) -> Function:
    whole = split.function
    made = copied(whole.parameters, {})

    def twin_of(value: Output) -> Output:
        return made[value] if value in made else copied([value.node], {})[value]

    numbers = iter(range(len(split.steps)))
    for step in split.steps:
        if isinstance(step, Part):
            inputs, body = list(map(twin_of, step.inputs)), step.function.clone()
            call = ops.Call(
                inputs,
                body,
                name_of(step.backend),
                next(numbers),
                name=f"{body.name} on {name_of(step.backend)}",
            )
            made.update(zip(step.outputs, call.outputs, strict=True))
        else:
            twin = step.clone_with_new_inputs(list(map(twin_of, step.inputs)))
            twin.control_inputs = tuple(
                made[n.outputs[0]].node for n in step.control_inputs if n.outputs[0] in made
            )
            made.update(zip(step.outputs, twin.outputs, strict=True))
    parameters: list[Any] = [made[parameter.output()].node for parameter in whole.parameters]
    results = [ops.Result(twin_of(result.value), name=result.name) for result in whole.results]
    sinks = [made[sink.outputs[0]].node for sink in whole.sinks if sink.outputs[0] in made]
    function = Function(results, parameters, whole.name, sinks)
    function.metadata = whole.metadata
    return function
