"""Runs nodes with made-up rounding errors, to show how much of a result rounding decides."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType
from irc.core.evaluator import RUNNER, Runner
from irc.core.node import Node
from irc.core.output import Output
from irc.core.values import widened
from irc.debug.weights import ROUNDED_BLOCK
from irc.ops.control.state import Stateful
from irc.ops.indexing.ordering import TopKBase
from irc.ops.nn.convolution import BackwardConvolution, ForwardConvolution
from irc.ops.nn.normalization import SoftmaxBase
from irc.ops.nn.pooling import AveragePooling, IndexedMaxPool, MaxPoolV1
from irc.ops.tensor.binary import Comparison
from irc.ops.tensor.shape_of import ShapeOfBase

_EXACT = (
    *(Comparison, ops.Select, ops.Abs, ops.Negative, ops.Relu, ops.Clamp, ops.Maximum, ops.Minimum),
    *(ops.Floor, ops.Ceiling, ops.Round, ops.Sign, ops.ReduceMax, ops.ReduceMin, IndexedMaxPool, MaxPoolV1),
    *(TopKBase, ops.NonZero, ops.Identity, Stateful, ShapeOfBase),
)
_COUNTING = (ops.MatMul, ForwardConvolution, BackwardConvolution, ops.ReduceSum)
_SUMS = (*_COUNTING, AveragePooling, ops.ReduceMean)
_POSITIVE = (ops.Exp, ops.Sigmoid, SoftmaxBase)
_SATURATING = (ops.Tanh, ops.Erf, ops.HardSigmoid, ops.HSigmoid, ops.Sqrt, ops.Log, *_POSITIVE)
_ACCURATE = (ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Power, ops.Convert, *_SATURATING)
"""Each element's error is small beside that element. Of an op in none of these lists, less is assumed."""

_SMALL = 64
_IN_STEP = (2, 3)


class Precision(NamedTuple):
    """What rounding does in a float type."""

    noise: float
    """The made-up relative error. It is well above the true one, so that a near-tie is sure to flip."""
    least: float
    """Below this, a magnitude may be flushed to 0."""
    largest: float


@cache
def precision(kind: ElementType) -> Precision:
    if kind.bitwidth >= 32:
        limits = np.finfo(kind.dtype)
        return Precision(2.0**-19 if kind.bitwidth == 32 else 2.0**-30, float(limits.tiny), float(limits.max))
    import ml_dtypes

    narrow = ml_dtypes.finfo(kind.dtype)  # type: ignore[no-untyped-call]
    least = max(2 * float(narrow.smallest_subnormal), float(np.finfo(np.float32).tiny))
    return Precision(float(narrow.eps) * (kind.bitwidth == 16), least, float(narrow.max))


@contextlib.contextmanager
def running_with(runner: Runner) -> Iterator[None]:
    """Let `runner` run every node that the interpreter meets, also in bodies."""
    token = RUNNER.set(runner)
    try:
        yield
    finally:
        RUNNER.reset(token)


def is_float(array: Array) -> bool:
    return ElementType.of(array.dtype).is_float


class Shaker:
    """A runner that errs as another order of the same arithmetic could.

    What is exact stays so: `1 - x` is 0 where x is 1, also where a sigmoid has saturated to 1, and
    a sum of zeros and ones is whole. With `loose`, a sum errs by the size of its terms even then, as it
    does once its constants are merged. Runs `2 * n` and `2 * n + 1` make opposite errors, so one of the
    two breaks a tie either way. In the runs `_IN_STEP`, all elements of a tensor err alike, as they do
    when a constant is rounded anew.
    """

    def __init__(self, number: int, *, loose: bool = False) -> None:
        self._rng, self._sign = np.random.default_rng([number // 2, loose]), (-1) ** number
        self.loose, self._in_step = loose, number in _IN_STEP
        self._from_sizes: set[Output] = set()

    def __call__(self, node: Node, inputs: list[Array]) -> list[Array]:
        if isinstance(node, ops.MatMul) and (block := node.metadata.get(ROUNDED_BLOCK)):
            inputs = [self._as_if_in_bytes(inputs[0], block, node.transpose_a), inputs[1]]
        if isinstance(node, ShapeOfBase) or not any(map(self._is_data, node.inputs)):
            # Arithmetic on sizes has one right answer, and a table made from them may be rounded anew.
            if node.is_pure:
                self._from_sizes.update(node.outputs)
            if not self.loose or all(array.size <= _SMALL for array in inputs):
                return node.run(inputs)
        if node.moves or node.bodies or isinstance(node, _EXACT) or _scales_exactly(node):
            return node.run(inputs)
        if not self.loose and counts_exactly(node, inputs):
            return node.run(inputs)
        with np.errstate(all="ignore"):
            if not isinstance(node, (*_ACCURATE, *_SUMS)):  # It may cancel, or decide, inside.
                pairs = zip(node.inputs, inputs, strict=True)
                inputs = [self._shaken(a) if self._is_data(v) and is_float(a) else a for v, a in pairs]
            return [self._rounded(node, inputs, a) if is_float(a) else a for a in node.run(inputs)]

    def _as_if_in_bytes(self, rows: Array, block: int, is_transposed: bool) -> Array:
        """With errors of up to half a step, where the largest of each block takes 127 steps."""
        if not rows.size:
            return rows
        axis, values = -2 if is_transposed and rows.ndim > 1 else -1, widened(rows)
        depth = rows.shape[axis]
        largest = np.maximum.reduceat(np.abs(values), np.arange(0, depth, block), axis)
        steps = np.take(largest, np.arange(depth) // block, axis) / 127
        with np.errstate(all="ignore"):
            return np.asarray(values + steps * (self._rng.random(rows.shape, np.float32) - 0.5), rows.dtype)

    def _is_data(self, value: Output) -> bool:
        return value.constant is None and value.tracked is None and value not in self._from_sizes

    def _rounded(self, node: Node, inputs: list[Array], result: Array) -> Array:
        limits = precision(ElementType.of(result.dtype))
        values, operands = widened(result), [widened(array) for array in inputs if is_float(array)]
        if np.isinf(values).any() and _can_overflow(node, operands):
            values = np.clip(values, -limits.largest, limits.largest)
        if isinstance(node, _POSITIVE):
            values = np.maximum(values, limits.least)
        elif isinstance(node, ops.Multiply):
            underflows = (values == 0) & (operands[0] != 0) & (operands[1] != 0)
            values = np.where(underflows, np.copysign(values.dtype.type(limits.least), values), values)
        return self._shaken(values.astype(result.dtype), self._error_scale(node, inputs, values))

    def _error_scale(self, node: Node, inputs: list[Array], values: Array) -> Array:
        """For each element, the magnitude of which its error is a share."""
        own: Array = np.abs(values)
        if isinstance(node, _SUMS):
            squares = [np.square(widened(array)) if is_float(array) else array for array in inputs]
            return np.asarray(own + np.sqrt(node.compute(*node.by_field(squares))))
        if not isinstance(node, _ACCURATE):
            terms = [values, *(widened(array) for array in inputs[: self.loose] if is_float(array))]
            return own + max(map(_typical, terms)) * (self.loose or own != 0)
        if isinstance(node, ops.Add | ops.Subtract) and self.loose:
            return np.asarray(np.abs(widened(inputs[0])) + np.abs(widened(inputs[1])))
        if isinstance(node, (ops.Add, ops.Subtract, ops.Convert, *_SATURATING)) and not self.loose:
            return np.where(own == 1, 0, own)
        return own

    def _shaken(self, array: Array, scale: Array | None = None) -> Array:
        limits, values = precision(ElementType.of(array.dtype)), widened(array)
        draws = self._rng.random(() if self._in_step else array.shape, np.float32) - 0.5
        shares = (draws + np.copysign(np.float32(0.5), draws)) * (self._sign * limits.noise)
        moved = values + shares * (values if scale is None else np.minimum(scale, limits.largest))
        kept = np.where(np.isfinite(values), np.clip(moved, -limits.largest, limits.largest), values)
        return kept.astype(array.dtype)


def _typical(values: Array) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(finite.mean(dtype=np.float64)) if finite.size else 0.0


def counts_exactly(node: Node, inputs: Sequence[Array]) -> bool:
    """Does it add up zeros and ones, which gives the same whole number in any order?"""
    floats = filter(is_float, inputs)
    return isinstance(node, _COUNTING) and all(np.all((array == 0) | (array == 1)) for array in floats)


def _scales_exactly(node: Node) -> bool:
    """Does it only change the sign, or widen the type?"""
    if isinstance(node, ops.Convert):
        source = node.inputs[0].element_type
        return source.is_float and source.bitwidth < node.destination_type.bitwidth
    factors = [v.constant for v in node.inputs] if isinstance(node, ops.Multiply) else []
    return any(array is not None and array.size == 1 and array.item() in (1, -1) for array in factors)


def _can_overflow(node: Node, operands: Sequence[Array]) -> bool:
    """Is an infinite result only too large for its type? One at a pole is exact."""
    if isinstance(node, ops.Log | ops.Atanh) or not all(np.isfinite(array).all() for array in operands):
        return False
    if isinstance(node, ops.Divide | ops.Power):
        return bool(operands[isinstance(node, ops.Divide)].all())
    return True
