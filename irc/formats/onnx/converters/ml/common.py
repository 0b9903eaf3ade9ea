"""What the families of ai.onnx.ml share: rows of features, labels, and the transforms of scores."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType, f32, i64
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.converters.registry import converter
from irc.formats.onnx.versions import ML_DOMAIN
from irc.ops.idioms import Made, cast, chosen, rank_of

ml = functools.partial(converter, domain=ML_DOMAIN)

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order of their numbers."""
_NEGLIGIBLE, _WINITZKI = 1e-7, 0.147


def floats(numbers: Sequence[float]) -> Array:
    return np.array(numbers, np.float32)


def listed(**choices: Sequence[Any]) -> Array:
    """The one of several attributes that is given, as i64, f32 or strings."""
    given = [values for values in choices.values() if len(values)]
    if len(given) != 1:
        raise UnsupportedError(f"it needs exactly one of {', '.join(choices)}")
    [values] = given
    kinds: dict[type, Any] = {int: np.int64, float: np.float32, str: object}
    return values if isinstance(values, np.ndarray) else np.array(values, kinds[type(values[0])])


def rows_of(data: Output, kind: ElementType = f32) -> Output:
    """A single row may come without the axis of the batch."""
    return cast(ops.Unsqueeze(data, [0]) if rank_of(data) == 1 else data, kind)


def column(scores: Made, index: int) -> Output:
    return ops.Gather(scores, index, 1).output()


def best_class(scores: Made) -> Output:
    """The first column with the greatest score."""
    return column(ops.TopK(scores, 1, 1, index_element_type=i64).output(1), 0)


def label_of(labels: Array, index: Made) -> Output:
    return ops.Gather(labels, cast(index, i64), 0).output()


def transformed(scores: Output, name: str) -> Output:
    transforms = (lambda x: x, lambda x: ops.Softmax(x, 1), ops.Sigmoid, _softmax_of_nonzero, _probit)
    transform: Any = chosen("post_transform", name, dict(zip(TRANSFORMS, transforms, strict=True)))
    result: Output = transform(scores).output()
    return result


def _softmax_of_nonzero(scores: Output) -> Made:
    greatest = ops.ReduceMax(scores, [1], keep_dims=True)
    powers = ops.Select(abs(scores) > _NEGLIGIBLE, ops.Exp(scores - greatest), scores * ops.Exp(-greatest))
    return powers / ops.ReduceSum(powers, [1], keep_dims=True)


def _probit(chances: Output) -> Made:
    """By Winitzki's approximation of the inverse of erf, which onnxruntime uses too."""
    x = chances * 2 - 1
    log = ops.Log((1 - x) * (1 + x))
    middle = 2 / (math.pi * _WINITZKI) + log / 2
    return ops.Sign(x) * ops.Sqrt(ops.Sqrt(middle * middle - log / _WINITZKI) - middle) * math.sqrt(2)
