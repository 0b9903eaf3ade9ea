"""Activations. Where the opset lacks one, its own decomposition is the form that runtimes fuse again."""

from irc import ops
from irc.core import element_type as et
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx.emitters.common import computed, is_f32, single_value
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter

_PLAIN: dict[type[Node], str] = {
    ops.HSwish: "HardSwish",
    ops.Mish: "Mish",
    ops.SoftPlus: "Softplus",
    ops.SoftSign: "Softsign",
}
_TUNED = {
    ops.HardSigmoid: ("HardSigmoid", "alpha", "beta"),
    ops.Selu: ("Selu", "alpha", "gamma"),
    ops.Swish: ("Swish", "alpha"),
    ops.PRelu: ("LeakyRelu", "alpha"),
}
"""The op, and the attributes that the node's further inputs become."""


def _is_missing(g: Builder, x: Output) -> bool:
    """onnxruntime lacks most activations in f64, so they are not brought into a model."""
    return x.element_type is et.f64 and g.target.is_foreign


@emitter(*_PLAIN)
def plain(g: Builder, node: Node) -> Emitted:
    return None if _is_missing(g, node.inputs[0]) else g.op(_PLAIN[type(node)], *node.inputs)


@emitter(ops.PRelu)
def prelu(g: Builder, node: ops.PRelu) -> Emitted:
    slope = node.broadcast_slope()
    if (
        slope is None
        or _is_missing(g, node.data)
        or (node.data.element_type.is_integer and g.target.is_foreign)
    ):
        return None
    return computed(g, "PRelu", [node.data, slope], node.output())


@emitter(*_TUNED)
def tuned(g: Builder, node: Node) -> Emitted:
    (op_type, *names), (x, *parameters) = _TUNED[type(node)], node.inputs
    numbers = [single_value(parameter, x) for parameter in parameters]
    if None in numbers or not x.element_type.is_float or _is_missing(g, x):
        return None
    if not all(is_f32(float(number)) for number in numbers):
        return None
    return g.op(op_type, x, **dict(zip(names, map(float, numbers), strict=False)))


@emitter(ops.Elu)
def elu(g: Builder, node: ops.Elu) -> Emitted:
    return None if _is_missing(g, node.data) else g.op("Elu", node.data, alpha=node.alpha)


@emitter(ops.Gelu)
def gelu(g: Builder, node: ops.Gelu) -> Emitted:
    return g.op("Gelu", node.data, approximate="tanh" if node.approximation_mode == "tanh" else None)
