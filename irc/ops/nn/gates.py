"""The activations that recurrent layers name, on arrays and on nodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from irc.core.element_type import Array
from irc.core.output import Output
from irc.ops.nn.activation import Elu, HardSigmoid, PRelu, SoftPlus, SoftSign
from irc.ops.tensor import Clamp, Relu, Select, Sigmoid, Tanh
from irc.reference import activation, arithmetic


class Meaning(NamedTuple):
    """Both functions take x, alpha and beta. The numbers are the defaults of the last two."""

    kernel: Callable[..., Any]
    build: Callable[..., Any]
    alpha: float = 1.0
    beta: float = 0.0


def _plain(kernel: Callable[..., Any], build: Callable[..., Any]) -> Meaning:
    return Meaning(lambda x, *_: kernel(x), lambda x, *_: build(x))


# OpenVINO knows the first three; the others are ONNX's.
NAMES = {
    "sigmoid": _plain(arithmetic.sigmoid, Sigmoid),
    "tanh": _plain(np.tanh, Tanh),
    "relu": _plain(arithmetic.relu, Relu),
    "softsign": _plain(activation.softsign, SoftSign),
    "softplus": _plain(activation.softplus, SoftPlus),
    "hardsigmoid": Meaning(activation.hard_sigmoid, HardSigmoid, 0.2, 0.5),
    "elu": Meaning(lambda x, a, _: activation.elu(x, a), lambda x, a, _: Elu(x, a)),
    "affine": Meaning(lambda x, a, b: x * a + b, lambda x, a, b: x * a + b),
    "leakyrelu": Meaning(lambda x, a, _: np.where(x < 0, x * a, x), lambda x, a, _: PRelu(x, a), 0.01),
    "scaledtanh": Meaning(lambda x, a, b: np.tanh(x * b) * a, lambda x, a, b: Tanh(x * b) * a, 1.0, 1.0),
    "thresholdedrelu": Meaning(lambda x, a, _: np.where(x > a, x, 0), lambda x, a, _: Select(x > a, x, 0)),
}


class Gate(NamedTuple):
    """An activation, after a limit of ±`clip` unless that is 0. Calling it builds its nodes."""

    name: str
    alpha: float | None = None
    beta: float | None = None
    clip: float = 0.0

    @property
    def parameters(self) -> tuple[float, float]:
        meaning = NAMES[self.name]
        return (
            meaning.alpha if self.alpha is None else self.alpha,
            meaning.beta if self.beta is None else self.beta,
        )

    def kernel(self, x: Array) -> Array:
        return NAMES[self.name].kernel(
            np.clip(x, -self.clip, self.clip) if self.clip else x, *self.parameters
        )

    def __call__(self, x: Output) -> Output:
        limited = Clamp(x, -self.clip, self.clip) if self.clip else x
        return NAMES[self.name].build(limited, *self.parameters).output()
