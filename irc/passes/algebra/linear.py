"""One view of the ops that multiply their input by constant weights."""

from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import Array, f32, f64
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.nn.convolution import ForwardConvolution
from irc.passes.algebra.operands import editable, other_input, sole_user, stored
from irc.passes.exactness import peak

_FILTER_AXES: dict[type[Node], tuple[tuple[int, ...], tuple[int, ...]]] = {
    ops.Convolution: ((1,), (0,)),
    ops.GroupConvolution: ((0, 2), (0, 1)),
    ops.ConvolutionBackpropData: ((0,), (1,)),
    ops.GroupConvolutionBackpropData: ((0, 1), (0, 2)),
}
MAX_READERS = 64
"""The most products of one value that a rule treats together, so that its cost stays linear."""


class Linear(NamedTuple):
    """A convolution or a matrix product whose second input is weights that a rule may change."""

    node: Node
    weights: Array
    input_axes: tuple[int, ...]
    """The axes of the weights that together count the input's channels."""
    output_axes: tuple[int, ...]
    channel_axis: int
    """Of the input and of the output."""

    def spread(self, vector: Array, axes: tuple[int, ...]) -> Array:
        """One number for each channel, shaped to broadcast along `axes` of the weights."""
        return vector.reshape([size if axis in axes else 1 for axis, size in enumerate(self.weights.shape)])

    def response(self, vector: Array) -> Array:
        """The output for an input that is `vector` at every position, shaped like a bias."""
        kind = f64.dtype if self.weights.dtype == f64.dtype else f32.dtype
        channels = vector.astype(kind).reshape([self.weights.shape[axis] for axis in self.input_axes])
        weights, every = self.weights.astype(kind, copy=False), list(range(self.weights.ndim))
        with np.errstate(all="ignore"):
            sums: Array = np.einsum(weights, every, channels, list(self.input_axes), list(self.output_axes))
        if self.channel_axis < 0:
            return sums
        return sums.reshape(1, -1, *[1] * (len(self.node.output().partial_shape) - 2))

    def cancelled(self, vector: Array) -> float:
        """How large the sums of `vector` grow: its `response`, or the typical one for random signs."""
        with np.errstate(all="ignore"):
            squared = self._replace(weights=np.square(self.weights.astype(f32.dtype, copy=False)))
            variances = squared.response(np.square(vector, dtype=np.float64))
        return peak(np.array([peak(variances) ** 0.5, peak(self.response(vector))]))

    @property
    def reads_only_data(self) -> bool:
        """Does each output sum one input element for every weight, and no padding?"""
        if not isinstance(self.node, ForwardConvolution):
            return self.channel_axis < 0
        pads = self.node.explicit_pads()
        return pads is not None and not np.any(pads)


def as_linear(node: Node) -> Linear | None:
    is_product = isinstance(node, ops.MatMul | ops.MatMulInteger)
    if not (is_product or type(node) in _FILTER_AXES) or node.inputs[0].rank is None:
        return None
    weights = editable(node.inputs[1])
    if weights is None or not weights.size:
        return None
    if not is_product:
        return Linear(node, weights, *_FILTER_AXES[type(node)], 1)
    if weights.ndim != 2 or (isinstance(node, ops.MatMul) and node.transpose_a):
        return None
    is_flipped = isinstance(node, ops.MatMul) and node.transpose_b
    return Linear(node, weights, (int(is_flipped),), (int(not is_flipped),), -1)


def bias_after(value: Output) -> Node | None:
    """The Add of a constant that alone reads `value`."""
    user = sole_user(value)
    return user if isinstance(user, ops.Add) and stored(other_input(user, value)) is not None else None
