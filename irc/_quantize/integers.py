"""The plans for int8 and int4."""

from collections.abc import Collection

from irc import ops
from irc._quantize import convolutions, matmuls, tables
from irc._quantize.balancing import affine_grid, least_error_range
from irc._quantize.calibration import Feeds, Observer, observe
from irc._quantize.equalization import equalize
from irc._quantize.plan import Layer, Plan, kept_nodes
from irc._quantize.products import Product, as_product
from irc._quantize.statistics import Channels, Gram, Histogram
from irc._system.terminal import progress
from irc.core.errors import IrcError
from irc.core.function import Function, all_nodes
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.nn.convolution import BackwardConvolution, ForwardConvolution

_BYTES_SINCE, _BLOCKS_SINCE = 13, 21
"""ONNX's opsets."""
_MOST_COPIES = 2
"""Weights with more readers than this are rounded alike for all, so that they are stored once."""


def plan(function: Function, feeds: Feeds, keep: Collection[str], *, block_size: int | None) -> Plan:
    """With a `block_size`, for int4. The Function's weights may be scaled, which leaves its results alone."""
    kept = kept_nodes(function, keep)
    products = _products(function, kept)
    made = Plan(function, [], _BLOCKS_SINCE if block_size else _BYTES_SINCE)
    swept = [p for p in products if _is_static(p, function) and feeds and not block_size]
    gridded, followers = convolutions.gridded_values(function, swept)
    ordered = [value for node in function.ordered_ops() for value in node.outputs if value in gridded]
    seen = {value: Channels(value, 1) for value in ordered}
    seen |= {p.data: Channels(p.data, -1) for p in products if p.data.rank == 2 and swept}
    observe(function, feeds, list(seen.items()))
    seen = {value: channels for value, channels in seen.items() if channels.was_seen}
    scalable = [p for p in products if p in swept or (p.data in seen and p.channel_axis == -1)]
    divided = equalize(function, scalable, seen, gridded)
    products = _products(function, kept)

    histograms = {}
    for value in (value for value in ordered if value in seen):
        ends = (end / divided.get(value, 1) for end in (seen[value].low, seen[value].high))
        histograms[value] = Histogram(float(next(ends).min()), float(next(ends).max()))
    tuned = [p for p in products if feeds and _is_tunable(p)]
    grams = {p.node: Gram(p) for p in tuned}
    rows = {p.node: Channels(p.data, -1) for p in tuned if p.channel_axis == -1}
    observers: list[tuple[Output, Observer]] = [*histograms.items()]
    observers += [(node.inputs[0], observer) for group in (grams, rows) for node, observer in group.items()]
    observe(function, feeds, observers)

    grids = {value: affine_grid(*least_error_range(histogram)) for value, histogram in histograms.items()}
    for node in followers:
        if isinstance(node, ops.MaxPool) and node.data in grids:
            grids[node.outputs[0]] = grids[node.data]
    made.followers = {
        convolutions.activated(n): convolutions.follower(n, grids) for n in followers if n not in kept
    }
    static = {product.node for product in swept if product.data in grids}
    layers: dict[Node, Layer | None] = {}
    with progress("rounding", len(products)) as advance:
        for product in products:
            gram = grams.pop(product.node, None)
            gram, channels = (gram, rows.get(product.node)) if gram and gram.count else (None, None)
            if product.node in static and gram:
                layer = convolutions.in_bytes(product, grids, gram, is_balanced=product.data in divided)
            elif product.channel_axis == 1:
                layer = convolutions.with_byte_weights(product, gram)
            elif block_size and not product.matrices.shape[-1] % block_size:
                layer = matmuls.in_blocks(product, block_size, channels, gram)
            else:
                layer = matmuls.in_bytes(product, channels, gram)
            layers[product.node] = layer
            advance(layer.name)
    found = (layers.get(n) or tables.as_layer(n, block_size) for n in all_nodes(function) if n not in kept)
    made.layers = [layer for layer in found if layer is not None]
    if not made.layers:
        raise IrcError("there is nothing to quantize: no product or table that is not kept has f32 weights")
    if not feeds:
        made.notes.append(
            "weights are rounded to the nearest level; calibration feeds would lessen the error"
        )
    return made


def _products(function: Function, kept: Collection[Node]) -> list[Product]:
    found = (as_product(node) for node in all_nodes(function) if node not in kept)
    return [product for product in found if product is not None and product.last not in kept]


def _is_tunable(product: Product) -> bool:
    return (
        not isinstance(product.node, BackwardConvolution) and len(product.node.inputs[1].uses) <= _MOST_COPIES
    )


def _is_static(product: Product, function: Function) -> bool:
    is_plain = isinstance(product.node, ForwardConvolution) and product.node.function is function
    return is_plain and _is_tunable(product)
