"""Scales the channels between convolutions, in their weights, so that one grid serves them all.

A Relu, a pool or a sum gives scaled results for scaled inputs. The tensors that such ops join form a stream,
and all take the same scales: its writers divide by them, and its readers multiply.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx
import numpy as np

from irc import ops
from irc._quantize.balancing import best_divisors
from irc._quantize.products import Product
from irc._quantize.statistics import Channels
from irc.core.element_type import Array
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.nn.layer import along
from irc.ops.tensor.reshaping import Relabelling


class Stream(NamedTuple):
    values: set[Output]
    writers: list[Product]
    readers: list[Product]


def _scaled_inputs(node: Node) -> list[Output]:
    """The inputs whose scales the first output takes on, if it is that kind of node."""
    first = node.outputs[0] if node.outputs else None
    if first is None or (first.rank or 0) < 2 or not node.inputs:
        return []
    if isinstance(node, ops.Add):
        return node.inputs if all(value.rank == first.rank for value in node.inputs) else []
    is_spatial = isinstance(node, ops.ReduceMean | ops.ReduceMax) and min(node.reduced_axes or [0]) > 1
    is_flat = isinstance(node, Relabelling) and (node.data.rank or 0) > 1
    keeps_channels = is_flat and all(
        map(lambda a, b: a.same_as(b), node.inputs[0].partial_shape[:2], first.partial_shape)
    )
    is_homogeneous = isinstance(node, ops.Relu | ops.PRelu | ops.MaxPool | ops.AvgPool | ops.Interpolate)
    is_zero_pad = isinstance(node, ops.Pad) and node.pad_value is None
    has_same_channels = (
        node.inputs[0].partial_shape[1] == first.partial_shape[1] if (node.inputs[0].rank or 0) > 1 else False
    )
    return (
        node.inputs[:1]
        if has_same_channels and (is_spatial or keeps_channels or is_homogeneous or is_zero_pad)
        else []
    )


def streams(function: Function, products: Sequence[Product]) -> list[Stream]:
    """Those that only `products` write and read."""
    writers = {p.last.output(): p for p in products if p.channel_axis == 1}
    readers = {p.node: p for p in products if p.channel_axis == 1 or p.data.rank == 2}
    graph: networkx.Graph[Output] = networkx.Graph()
    graph.add_nodes_from(writers)
    for node in function.ordered_ops():
        if not node.outputs or node.outputs[0] not in writers:
            graph.add_edges_from((source, node.outputs[0]) for source in _scaled_inputs(node))

    def is_closed(value: Output) -> bool:
        is_written = value in writers or bool(_scaled_inputs(value.node))
        return is_written and all(
            isinstance(user, ops.ShapeOf) or (user in readers and not index) or value in _scaled_inputs(user)
            for user, index in value.uses
        )

    found = []
    for values in networkx.connected_components(graph):
        if all(map(is_closed, values)) and len({value.partial_shape[1] for value in values}) == 1:
            own_writers = [product for value, product in writers.items() if value in values]
            found.append(Stream(values, own_writers, [p for p in readers.values() if p.data in values]))
    return [stream for stream in found if stream.readers]


def equalize(
    function: Function, products: Sequence[Product], seen: Mapping[Output, Channels], gridded: set[Output]
) -> dict[Output, Array]:
    """Change the weights in place. Return what the channels of each tensor are now divided by."""
    divided: dict[Output, Array] = {}
    for stream in streams(function, products):
        tensors = [seen[value] for value in seen if value in stream.values and value in gridded]
        if tensors and all(p.data in seen for p in stream.readers):
            divisors, _ = best_divisors(tensors, [(p, seen[p.data]) for p in stream.readers])
            divided |= dict.fromkeys(stream.values, divisors)
    for product in products:
        before, after = divided.get(product.data), divided.get(product.last.output())
        if before is not None or after is not None:
            _rescale(function, product, before, after)
    function.settle()
    return divided


def _rescale(function: Function, product: Product, before: Array | None, after: Array | None) -> None:
    matrices, node = product.matrices.astype(np.float32), product.node
    if before is not None:
        matrices *= product.by_column(before)
    if after is not None:
        matrices /= after.reshape(len(matrices), -1, 1)
        if product.bias is not None:
            biases = along(ops.Constant(product.biases / after).output(), 1, node.output())
            _feed(function, product.bias, int(product.bias.inputs[0] is node.output()), biases)
    is_flipped = isinstance(node, ops.MatMul) and not node.transpose_b
    weights = matrices[0].T if is_flipped else matrices.reshape(product.weights.shape)
    _feed(function, node, 1, ops.Constant(weights).output())


def _feed(function: Function, node: Node, index: int, value: Output) -> None:
    old = node.inputs[index]
    function.adopt([value.node])
    function.connect(node.input(index), value)
    function.release(old.node)
