"""Rules for ops on each element by itself. At a kink they take the side that PyTorch takes."""

import math
from collections.abc import Callable
from typing import Any

from irc import ops
from irc._gradients.registry import Gradients, rule, spelling
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.idioms import (
    Made,
    cast,
)

_SLOPES: dict[type[Node], Callable[[Output, Output], Any]] = {
    ops.Abs: lambda x, y: ops.Sign(x),
    ops.Acos: lambda x, y: -1 / ops.Sqrt(1 - x * x),
    ops.Acosh: lambda x, y: 1 / ops.Sqrt(x * x - 1),
    ops.Asin: lambda x, y: 1 / ops.Sqrt(1 - x * x),
    ops.Asinh: lambda x, y: 1 / ops.Sqrt(x * x + 1),
    ops.Atan: lambda x, y: 1 / (x * x + 1),
    ops.Atanh: lambda x, y: 1 / (1 - x * x),
    ops.Cos: lambda x, y: -ops.Sin(x),
    ops.Cosh: lambda x, y: ops.Sinh(x),
    ops.Erf: lambda x, y: ops.Exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    ops.Exp: lambda x, y: y,
    ops.Log: lambda x, y: 1 / x,
    ops.Negative: lambda x, y: -1,
    ops.Sigmoid: lambda x, y: y * (1 - y),
    ops.Sin: lambda x, y: ops.Cos(x),
    ops.Sinh: lambda x, y: ops.Cosh(x),
    ops.SoftPlus: lambda x, y: ops.Sigmoid(x),
    ops.Sqrt: lambda x, y: 0.5 / y,
    ops.Tan: lambda x, y: y * y + 1,
    ops.Tanh: lambda x, y: 1 - y * y,
}
"""From the argument and the result."""


@rule(*_SLOPES)
def curve(node: Node, g: Output) -> Gradients:
    return [g * _SLOPES[type(node)](node.inputs[0], node.output())]


@rule(ops.Floor, ops.Ceiling, ops.Round, ops.Sign)
def steps(node: Node, g: Output) -> Gradients:
    return []


@rule(ops.Identity, ops.Convert)
def same(node: Node, g: Output) -> Gradients:
    return [cast(g, node.inputs[0].element_type)]


@rule(ops.Relu)
def relu(node: ops.Relu, g: Output) -> Gradients:
    return [ops.Select(node > 0, g, 0)]


@rule(ops.Clamp)
def clamp(node: ops.Clamp, g: Output) -> Gradients:
    return [ops.Select((node.data > node.min) & (node.data < node.max), g, 0)]


@rule(ops.Elu)
def elu(node: ops.Elu, g: Output) -> Gradients:
    """The decomposition would multiply an Exp that overflows by 0."""
    return [ops.Select(node.data > 0, g, g * (node + node.alpha))]


@spelling(ops.Selu)
def selu(node: ops.Selu) -> Made:
    return ops.Select(node.data > 0, node.data, ops.Elu(node.data) * node.alpha) * node.scale


@rule(ops.Add)
def add(node: ops.Add, g: Output) -> Gradients:
    return [g, g]


@rule(ops.Subtract)
def subtract(node: ops.Subtract, g: Output) -> Gradients:
    return [g, lambda: -g]


@rule(ops.Multiply)
def multiply(node: ops.Multiply, g: Output) -> Gradients:
    return [lambda: g * node.b, lambda: g * node.a]


@rule(ops.Divide)
def divide(node: ops.Divide, g: Output) -> Gradients:
    quotient = g / node.b
    return [quotient, lambda: -quotient * node]


@rule(ops.Mod, ops.FloorMod)
def remainder(node: ops.Mod | ops.FloorMod, g: Output) -> Gradients:
    return [g, lambda: g * ops.Round((node - node.a) / node.b)]


@rule(ops.Power)
def power(node: ops.Power, g: Output) -> Gradients:
    a, b = node.a, node.b
    return [
        lambda: ops.Select(ops.Equal(b, 0), 0, g * (b * a ** (b - 1))),
        lambda: ops.Select(ops.Equal(a, 0) & (b >= 0), 0, g * node * ops.Log(a)),
    ]


@rule(ops.Maximum, ops.Minimum)
def extreme(node: ops.Maximum | ops.Minimum, g: Output) -> Gradients:
    """Equal operands share it."""
    shared = ops.Select(ops.Equal(node.a, node.b), g / 2, g)
    return [ops.Select(ops.Equal(operand, node), shared, 0) for operand in node.inputs]


@rule(ops.Select)
def select(node: ops.Select, g: Output) -> Gradients:
    return [None, ops.Select(node.condition, g, 0), ops.Select(node.condition, 0, g)]
