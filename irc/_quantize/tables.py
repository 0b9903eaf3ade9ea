"""Layers for the tables that a model looks rows up in, such as embeddings."""

import numpy as np

from irc import ops
from irc._quantize import rounding
from irc._quantize.matmuls import block_weights, dequantized
from irc._quantize.plan import Inputs, Layer
from irc._quantize.products import weights_of
from irc.core.element_type import Array, f32
from irc.core.node import Node
from irc.core.output import Output

_LEAST_SIZE, _LEAST_WIDTH, _SAMPLED_ROWS = 1 << 14, 16, 256
_ALIKE = 0.5


def as_layer(node: Node, block_size: int | None) -> Layer | None:
    table = weights_of(node.inputs[0]) if isinstance(node, ops.Gather | ops.Slice) else None
    if table is None or table.ndim < 2 or table.size < _LEAST_SIZE or table.shape[-1] < _LEAST_WIDTH:
        return None
    if isinstance(node, ops.Gather):
        takes_rows = node.known_axis(node.axis, table.ndim) in range(table.ndim - 1)
    else:
        takes_rows = isinstance(node, ops.Slice) and table.ndim - 1 not in (
            node.windows() or [table.ndim - 1]
        )
    if not takes_rows:
        return None
    is_plain = (
        isinstance(node, ops.Gather) and table.ndim == 2 and node.axis.ints() == [0] and not node.batch_dims
    )
    if block_size and is_plain and not table.shape[1] % block_size and not _is_smooth(table):
        return _in_blocks(node, table, block_size)
    return _in_bytes(node, table)


def _is_smooth(table: Array) -> bool:
    """Are neighbouring rows alike, as those for positions are? Then their small differences matter."""
    rows = table[len(table) // 2 :][:_SAMPLED_ROWS].astype(np.float32)
    return (
        bool(np.square(np.diff(rows, axis=0)).mean() <= 2 * _ALIKE * rows.var(0).mean())
        if len(rows) > 1
        else False
    )


def _in_bytes(node: Node, table: Array) -> Layer:
    """Rows are picked before they are scaled, so no runtime expands the whole table."""
    grid = rounding.byte_grid(table)
    codes = grid.codes(table)

    def edit(inputs: Inputs) -> list[Output]:
        rows, scales = (
            node.clone_with_new_inputs([part, *inputs(node)[1:]]) for part in (codes, grid.scales)
        )
        return [ops.Convert(rows, f32) * scales]

    return Layer(node, "int8 table", {node: edit}, table.nbytes)


def _in_blocks(node: Node, table: Array, block_size: int) -> Layer:
    stored = block_weights(table, block_size)

    def edit(inputs: Inputs) -> list[Output]:
        return node.clone_with_new_inputs([dequantized(stored, block_size), *inputs(node)[1:]]).outputs

    return Layer(node, f"int4 table in blocks of {block_size}", {node: edit}, table.nbytes)
