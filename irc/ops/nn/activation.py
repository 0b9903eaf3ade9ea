"""Activation functions."""

import math
from typing import Literal

from irc.core.element_type import FLOAT, NUMBER, Array
from irc.core.fields import In, OptionalIn, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.spans import Span
from irc.core.spans.curves import Curve
from irc.ops.nn.layer import Layer, along, need_scalars, size_of
from irc.ops.tensor import Clamp, Equal, Erf, Exp, Log, Relu, Reshape, Select, Sigmoid, Tanh
from irc.ops.tensor.elementwise import Elementwise, UnaryElementwise
from irc.reference import activation


class Activation(UnaryElementwise):
    accepts = FLOAT


class TunedActivation(Elementwise):
    """An activation with scalar parameters as further inputs."""

    data: In
    accepts = FLOAT

    def validate_and_infer_types(self) -> None:
        need_scalars(self, *self.inputs[1:])
        super().validate_and_infer_types()


@op("Gelu", version=0)
class GeluV0(Activation):
    """Version 7 in its exact form."""

    kernel = activation.gelu_erf


@op("Gelu", version=7)
class Gelu(Activation):
    """x times the normal distribution function of x, exactly or approximated through tanh."""

    approximation_mode: Literal["erf", "tanh"] = "erf"
    curve = Curve(turns=(-0.7517915, -0.7524614), nan_at_infinity=True)  # Those of the two modes.

    def compute(self, x: Array) -> Array:
        return activation.gelu_erf(x) if self.approximation_mode == "erf" else activation.gelu_tanh(x)

    def decompose(self) -> Output:
        x = self.data
        if self.approximation_mode == "erf":
            return x * 0.5 * (Erf(x / math.sqrt(2)) + 1)  # Halved first, since 2x may overflow.
        slope = 2 * activation.GELU_SLOPE  # (1 + tanh(y)) / 2 is sigmoid(2y).
        return x * Sigmoid(x * (x * x * (slope * activation.GELU_CUBIC) + slope))


@op("Swish", version=4)
class Swish(TunedActivation):
    """x * sigmoid(beta * x), where beta is 1 by default."""

    beta: OptionalIn = optional()
    kernel = activation.swish
    scalar_inputs = ("beta",)

    def decompose(self) -> Output:
        return self.data * Sigmoid(self.data if self.beta is None else self.data * self.beta)

    def on_spans(self, x: Span, beta: Span | None = None) -> Span | None:
        is_plain = beta is None or beta.number == 1
        return (
            Curve(turns=(-1.2784645,), nan_at_infinity=True).span(
                lambda ends: activation.swish(ends, None), x
            )
            if is_plain
            else None
        )


@op("HardSigmoid", version=0)
class HardSigmoid(TunedActivation):
    """alpha * x + beta, limited to 0..1."""

    alpha: In
    beta: In
    kernel = activation.hard_sigmoid
    scalar_inputs = ("alpha", "beta")

    def decompose(self) -> Node:
        return Clamp(self.data * self.alpha + self.beta, 0, 1)


@op("HSigmoid", version=5)
class HSigmoid(Activation):
    """x / 6 + 1 / 2, limited to 0..1."""

    kernel = activation.hsigmoid

    def decompose(self) -> Node:
        return HardSigmoid(self.data, 1 / 6, 0.5)


@op("HSwish", version=4)
class HSwish(Activation):
    """x * HSigmoid(x)."""

    kernel = activation.hswish
    curve = Curve(turns=(-1.5,), nan_at_infinity=True)

    def decompose(self) -> Output:
        return self.data * HSigmoid(self.data)


@op("SoftPlus", version=4)
class SoftPlus(Activation):
    """log(1 + exp(x)), without overflow for large x."""

    kernel = activation.softplus
    curve = Curve()

    def decompose(self) -> Output:
        return Relu(self.data) + Log(Exp(-abs(self.data)) + 1)


@op("Mish", version=4)
class Mish(Activation):
    """x * tanh(SoftPlus(x))."""

    kernel = activation.mish
    curve = Curve(turns=(-1.1924312,), nan_at_infinity=True)

    def decompose(self) -> Output:
        return self.data * Tanh(SoftPlus(self.data))


@op("SoftSign", version=9)
class SoftSign(Activation):
    """x / (1 + |x|)."""

    kernel = activation.softsign
    curve = Curve(nan_at_infinity=True)

    def decompose(self) -> Output:
        return self.data / (abs(self.data) + 1)


@op("Elu", version=0)
class Elu(Activation):
    """alpha * (exp(x) - 1) where x is negative, and x elsewhere."""

    alpha: float = 1.0
    curve = Curve(turns=(0,))

    def compute(self, x: Array) -> Array:
        return activation.elu(x, self.alpha)

    def decompose(self) -> Node:
        below = Exp(self.data) - 1
        return Select(self.data < 0, below if self.alpha == 1 else below * self.alpha, self.data)


@op("Selu", version=0)
class Selu(TunedActivation):
    """`scale` times the Elu of x."""

    alpha: In
    scale: In
    kernel = activation.selu

    def decompose(self) -> Output:
        return Select(self.data < 0, (Exp(self.data) - 1) * self.alpha, self.data) * self.scale


@op("PRelu", version=0)
class PRelu(Layer):
    """slope * x where x is negative, and x elsewhere.

    A 1-D slope as long as axis 1 applies along that axis, which is why this is no Elementwise op.
    Any other slope broadcasts to `data` as in numpy.
    """

    slope: In

    def validate_and_infer_types(self) -> None:
        shape = self.data.partial_shape
        if not (self._may_be_per_channel() and shape[1].compatible(self.slope.partial_shape[0])):
            self.need_stretch(self.slope, shape)
        self.set_output_type(0, self.common_type(self.data, self.slope, kinds=NUMBER), shape)

    def _may_be_per_channel(self) -> bool:
        is_vector = self.slope.rank in (1, None) and self.slope.partial_shape.size != 1
        return is_vector and self.data.rank not in (0, 1, 2)

    def broadcast_slope(self) -> Output | None:
        """The slope in a shape that broadcasts as in numpy; None if that depends on an unknown rank."""
        data, slope = self.data, self.slope
        if not self._may_be_per_channel():
            return slope
        if data.rank is None or slope.rank is None:
            return None
        shape, length = data.partial_shape, slope.partial_shape[0]
        if not length.compatible(shape[1]):
            return slope
        if length.same_as(shape[1]) or not length.compatible(shape[-1]):
            return along(slope, 1, data)
        ones = [1] * (data.rank - 2)
        is_per_channel = Equal(size_of(slope, 0), size_of(data, 1))
        return Reshape(slope, Select(is_per_channel, [-1, *ones], [*ones, -1])).output()

    def compute(self, data: Array, slope: Array) -> Array:
        return activation.prelu(data, slope)

    def decompose(self) -> Node | None:
        slope = self.broadcast_slope()
        return None if slope is None else Select(self.data < 0, self.data * slope, self.data)
