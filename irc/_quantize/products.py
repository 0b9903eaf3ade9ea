"""One view of the nodes that multiply by weights: as matrices, with a row for each output channel."""

from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import Array, f32
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.nn.convolution import Filtering, ForwardConvolution
from irc.passes.algebra.operands import along, other_input, sole_user
from irc.passes.exactness import is_learned, peak
from irc.reference import windows
from irc.reference.keys import key

_LEAST_MATRIX = 1024


def weights_of(value: Output) -> Array | None:
    """The finite, learned weights of an f32 value, which may be stored in 16 bits."""
    source = value.node.data if isinstance(value.node, ops.Convert) else value
    if value.element_type is not f32 or not isinstance(source.node, ops.Constant):
        return None
    stored = source.node.value
    is_float = source.element_type.is_float and source.element_type.bitwidth >= 16
    return stored if is_float and stored.size and np.isfinite(peak(stored)) and is_learned(stored) else None


class Product(NamedTuple):
    node: Node
    weights: Array
    bias: Node | None
    """The Add of one constant for each output channel, if that alone reads the product."""

    @property
    def data(self) -> Output:
        return self.node.inputs[0]

    @property
    def channel_axis(self) -> int:
        return -1 if isinstance(self.node, ops.MatMul) else 1

    @property
    def matrices(self) -> Array:
        """[groups, outputs, depth]. In a convolution each input channel has its taps side by side."""
        node, weights = self.node, self.weights
        if isinstance(node, ops.MatMul):
            return (weights if node.transpose_b else weights.T)[None]
        assert isinstance(node, Filtering)
        grouped = weights if node.is_grouped else weights[None]
        forward = grouped if isinstance(node, ForwardConvolution) else grouped.swapaxes(1, 2)
        return forward.reshape(*forward.shape[:2], -1)

    @property
    def biases(self) -> Array:
        count, result = len(self.matrices) * self.matrices.shape[1], self.node.output()
        stored = None if self.bias is None else other_input(self.bias, result).constant
        found = None if stored is None else along(stored, result, self.channel_axis)
        return np.zeros(count, np.float32) if found is None else found

    @property
    def last(self) -> Node:
        return self.node if self.bias is None else self.bias

    def by_column(self, channels: Array) -> Array:
        """One number for each input channel as [groups, 1, depth]."""
        groups, _, depth = self.matrices.shape
        return channels.reshape(groups, 1, -1).repeat(groups * depth // channels.size, -1)

    def rows(self, data: Array, limit: int, random: np.random.Generator) -> Array:
        """[groups, rows, depth]: at most `limit` of the rows that the matrices meet."""
        if not isinstance(self.node, ForwardConvolution):
            rows = data.reshape(1, -1, data.shape[-1])
            return (
                rows
                if rows.shape[1] <= limit
                else rows[:, random.choice(rows.shape[1], limit, replace=False)]
            )
        sweeps = self.node.static_sweeps(data, self.weights.astype(data.dtype, copy=False))
        extents, spatial = [int(sweep.extent) for sweep in sweeps], tuple(range(2, data.ndim))
        views = np.lib.stride_tricks.sliding_window_view(windows.padded(data, sweeps), extents, spatial)
        steps = [sweep.stride for sweep in sweeps] + [sweep.dilation for sweep in sweeps]
        patches = np.moveaxis(views[key(..., *(slice(None, None, step) for step in steps))], 1, data.ndim - 1)
        places = patches.shape[: data.ndim - 1]
        chosen = random.choice(int(np.prod(places)), min(limit, int(np.prod(places))), replace=False)
        return (
            patches[np.unravel_index(chosen, places)]
            .reshape(len(chosen), len(self.matrices), -1)
            .swapaxes(0, 1)
        )


def as_product(node: Node) -> Product | None:
    is_matmul = isinstance(node, ops.MatMul) and node.b.rank == 2 and not node.transpose_a
    is_convolution = isinstance(node, Filtering) and not isinstance(node, ops.DeformableConvolution)
    if not (is_matmul or is_convolution) or not node.inputs[0].rank:
        return None
    weights = weights_of(node.inputs[1])
    if weights is None or (is_matmul and weights.size < _LEAST_MATRIX):
        return None
    result, user = node.output(), sole_user(node.output())
    added = other_input(user, result).constant if isinstance(user, ops.Add) else None
    is_bias = added is not None and along(added, result, -1 if is_matmul else 1) is not None
    return Product(
        node, weights, user if is_bias and added is not None and np.isfinite(added).all() else None
    )
