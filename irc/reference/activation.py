"""Activation functions, without overflow for large inputs."""

import math

import numpy as np

from irc.core.element_type import Array
from irc.reference.arithmetic import erf, sigmoid

GELU_CUBIC = 0.044715
GELU_SLOPE = math.sqrt(2 / math.pi)


def gelu_erf(x: Array) -> Array:
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def gelu_tanh(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(x * (GELU_SLOPE + GELU_SLOPE * GELU_CUBIC * x * x)))


def swish(x: Array, beta: Array | None) -> Array:
    return x * sigmoid(x if beta is None else x * beta)


def hard_sigmoid(x: Array, alpha: Array, beta: Array) -> Array:
    return np.clip(x * alpha + beta, 0, 1)


def hsigmoid(x: Array) -> Array:
    return np.clip(x + 3, 0, 6) / 6


def hswish(x: Array) -> Array:
    return x * hsigmoid(x)


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


def elu(x: Array, alpha: Array | float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


def selu(x: Array, alpha: Array, scale: Array) -> Array:
    return scale * elu(x, alpha)


def prelu(x: Array, slope: Array) -> Array:
    if slope.ndim == 1 and x.shape[1:2] == slope.shape:
        slope = slope.reshape(len(slope), *[1] * (x.ndim - 2))
    return np.where(x < 0, x * np.broadcast_to(slope, x.shape), x)
