"""Making Functions out of converted nodes: bodies of control flow, and Calls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

from irc.core.errors import IrcError, ValidationError
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.terminals import Constant, Parameter

Build = Callable[[list[Output]], Sequence[Output]]


def stand_in(value: Output) -> Parameter:
    """A Parameter for `value`. It declares only what stays true when the model is reshaped."""
    is_fixed = isinstance(value.node, Constant) or (
        value.element_type.is_integer and value.tracked is not None
    )
    return Parameter(
        value.element_type, value.partial_shape if is_fixed else PartialShape.of_rank(value.rank)
    )


def informed(value: Output) -> Parameter:
    """`stand_in`, which for now knows all that is known about `value`."""
    parameter = stand_in(value)
    parameter.argument = value.descriptor
    parameter.infer()
    return parameter


def unranked(value: Output) -> Parameter:
    return stand_in(value) if isinstance(value.node, Constant) else Parameter(value.element_type, None)


def traced(build: Build, parameters: Sequence[Parameter], name: str = "body") -> Function:
    return Function(build([parameter.output() for parameter in parameters]), parameters, name)


def lenient_body(build: Build, own: Callable[[], list[Parameter]], captures: Sequence[Output]) -> Function:
    """A body with its `own` Parameters and then one for each capture.

    A body may be invalid for the shapes around it and still never run. It is then built knowing less.
    """
    failures = []
    for parameter_for in (informed, stand_in, unranked):
        try:
            return traced(build, [*own(), *map(parameter_for, captures)])
        except ValidationError as error:
            failures.append(error)
    # No ValidationError, so that the bodies around this one do not try again.
    raise IrcError(str(failures[0]))


def enclosed(nodes: Sequence[Node], inputs: Sequence[Output], outputs: Sequence[Output]) -> Function:
    """The Function that the detached `nodes` form once they read Parameters in place of `inputs`."""
    parameters = [informed(value) for value in inputs]
    inside = {value: parameter.output() for value, parameter in zip(inputs, parameters, strict=True)}
    for node in nodes:
        node.inputs = [inside.get(value, value) for value in node.inputs]
    return Function([inside.get(value, value) for value in outputs], parameters, "body")


def digest(body: Function) -> str:
    """Changes with a body's ops, attributes and edges, but not with what is known of its arguments."""
    places: dict[Node, int] = {parameter: index for index, parameter in enumerate(body.parameters)}
    hashed = xxhash.xxh3_128()
    for node in post_order([*body.results, *body.sinks], skip=places.__contains__):
        places[node] = len(places)
        edges = [(places[value.node], value.index) for value in node.inputs]
        hashed.update(repr((str(node.type_info), edges, *map(_plain, node.attributes.values()))).encode())
    return hashed.hexdigest()


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, Function):
        return digest(attribute)
    if isinstance(attribute, np.ndarray):
        content = (
            attribute.tolist() if attribute.dtype.hasobject else xxhash.xxh3_128_digest(attribute.tobytes())
        )
        return attribute.dtype.name, attribute.shape, content
    if isinstance(attribute, PartialShape):
        return attribute.rank
    return tuple(map(_plain, attribute)) if isinstance(attribute, tuple) else attribute
