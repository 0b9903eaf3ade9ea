"""Turns a copy of a Function into one in which each node is one layer."""

import warnings

from irc import ops
from irc.core.errors import UnsupportedError
from irc.core.function import Function
from irc.core.node import Node
from irc.formats.openvino.dialect import for_openvino


def lowered(original: Function) -> Function:
    function = original.clone()
    _freeze_defaults(function)
    _lower(function)
    _check_variables(function)
    return function


def _freeze_defaults(function: Function) -> None:
    frozen = [parameter for parameter in function.parameters if parameter.default is not None]
    for parameter in frozen:
        if parameter.output().uses:
            function.substitute([(parameter.output(), ops.Constant(parameter.default).output())])
    if frozen:
        function.parameters = [parameter for parameter in function.parameters if parameter.default is None]
        function.touch()
        names = ", ".join(parameter.name for parameter in frozen[:5]) + ", ..." * (len(frozen) > 5)
        warnings.warn(
            f"OpenVINO IR has no default values, so these inputs became constants: {names}", stacklevel=2
        )


def _lower(function: Function) -> None:
    pending = function.ordered_ops()[::-1]
    while pending:
        node = pending.pop()
        if node.function is not function:
            continue
        if node.is_stale:
            function.refresh(node)
        try:
            values = for_openvino(node)
        except UnsupportedError as error:
            raise error.located(repr(node)) from None
        if values is not None:
            pending += reversed(function.substitute(list(zip(node.outputs, values, strict=True))))
    function.settle()
    for node in function.body_owners():
        if isinstance(node, ops.Loop) and (condition := node.body.parameters[1].output()).uses:
            node.body.substitute([(condition, ops.Constant(True).output())])  # OpenVINO has no such port.
        for body in node.bodies:
            _lower(body)
    function.settle()


def _check_variables(function: Function) -> None:
    """In OpenVINO a variable is read once and then assigned at most once, with no other order."""
    last: dict[str, Node] = {}
    for node in (node for part in function.functions() for node in part.ordered_ops()):
        if node.type_info.name in ("ReadValue", "Assign"):
            earlier = last.get(variable := node.attributes["variable_id"])
            expected = "ReadValue" if earlier is None else "Assign"
            if node.type_info.name != expected or (
                earlier is not None and earlier.type_info.name == "Assign"
            ):
                raise UnsupportedError(
                    f"{node!r}: OpenVINO needs one ReadValue of the variable {variable}, and after it one Assign"
                )
            last[variable] = node
