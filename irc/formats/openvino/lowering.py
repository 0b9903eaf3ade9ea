"""Turns a copy of a Function into one in which each node is one layer."""

import warnings
from collections.abc import Sequence

from irc import ops
from irc.core.errors import UnsupportedError
from irc.core.function import Function, all_nodes
from irc.core.legalize import legalize, respelled
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import find_op
from irc.formats.openvino import nf4
from irc.formats.openvino.dialect import for_openvino, has_layer, lack
from irc.formats.openvino.naming import tensor_names
from irc.formats.openvino.quantization import as_fake_quantize
from irc.formats.openvino.versions import oldest

_STEPS = ((None, "ReadValue"), ("ReadValue", "Assign"))


def lowered(original: Function, *, standard_ops: bool = False) -> Function:
    function = original.clone()
    _freeze_defaults(function)
    _lower(function, standard_ops)
    _separate_ports(function)
    _check_variables(function)
    _choose_layers(function)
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


def _lower(function: Function, standard_ops: bool) -> None:
    def accepts(node: Node) -> bool:
        is_kept = node.vendor_op and not standard_ops and find_op(node.type_info.name) is type(node)
        return bool(is_kept) or has_layer(node)

    for node in legalize(function, accepts, respell=_respelled, adapt=_adapted):
        if node.vendor_op:
            raise UnsupportedError(f"{node!r}: it is no standard op, and has no decomposition")
        if lacking := lack(node):
            reason = f"OpenVINO does not have {lacking}, and irc cannot spell it in other ops here"
            raise UnsupportedError(f"{node!r}: {reason}")
    for node in function.body_owners():
        if isinstance(node, ops.Loop) and (condition := node.body.parameters[1].output()).uses:
            node.body.substitute([(condition, ops.Constant(True).output())])  # OpenVINO has no such port.
        for body in node.bodies:
            _lower(body, standard_ops)
    function.settle()


def _respelled(node: Node) -> Sequence[Output] | None:
    fake = as_fake_quantize(node)
    return respelled(node) if fake is None else fake.outputs


def _adapted(node: Node) -> Sequence[Output] | None:
    try:
        return for_openvino(node)
    except UnsupportedError as error:
        raise error.located(repr(node)) from None


def _choose_layers(function: Function) -> None:
    """Users come first, so that each node is judged by what was known of its inputs before this step."""
    for part in list(function.functions()):
        for node in part.ordered_ops()[::-1]:
            if node.function is part and (layer := oldest(nf4.as_convert(node))) is not node:
                layer.name, layer.metadata = node.name, node.metadata
                part.substitute(list(zip(node.outputs, layer.outputs, strict=False)))


def _separate_ports(function: Function) -> None:
    """OpenVINO mixes up the names of an input and an output that are one tensor."""
    for result in function.results:
        value = result.value
        if isinstance(value.node, ops.Parameter) and result.name not in tensor_names(value.node):
            kind = value.element_type
            copy = ops.Convert(value, kind) if kind.is_float or kind.is_integral else ops.Identity(value)
            function.adopt([copy])
            function.connect(result.input(0), copy.output())


def _check_variables(function: Function) -> None:
    """In OpenVINO a variable is read once and then assigned at most once, with no other order."""
    last: dict[str, str] = {}
    for node in all_nodes(function):
        if node.type_info.name in ("ReadValue", "Assign"):
            variable = node.attributes["variable_id"]
            if (last.get(variable), node.type_info.name) not in _STEPS:
                rule = f"OpenVINO needs one ReadValue of the variable {variable}, and after it one Assign"
                raise UnsupportedError(f"{node!r}: {rule}")
            last[variable] = node.type_info.name
