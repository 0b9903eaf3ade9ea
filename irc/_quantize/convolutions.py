"""Layers for convolutions, in the pairs of QuantizeLinear and DequantizeLinear that runtimes fuse."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from irc import ops
from irc._quantize import rounding
from irc._quantize.plan import Edit, Inputs, Layer, Range
from irc._quantize.products import Product
from irc._quantize.statistics import Gram
from irc.core.element_type import Array
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.nn.convolution import BackwardConvolution
from irc.ops.nn.layer import along
from irc.passes.algebra.operands import rebuilt, sole_user

Grids: TypeAlias = Mapping[Output, tuple[np.float32, np.uint8]]

_FOLLOWING = (ops.Add, ops.Multiply, ops.Concat, ops.Sigmoid, ops.AvgPool, ops.MaxPool)
"""Runtimes compute these in bytes too, when all their inputs are."""
_GREATEST_BIAS = 2.0**30


def activated(node: Node) -> Node:
    """The Relu or Clamp that alone reads a node, which a grid can take in; or else the node."""
    user = sole_user(node.outputs[0])
    return user if isinstance(user, ops.Relu | ops.Clamp) else node


def gridded_values(function: Function, products: Sequence[Product]) -> tuple[set[Output], list[Node]]:
    """The tensors that are held in bytes, and the nodes without weights that give some of them.

    What no convolution reads any more stays in floats, as rounding it would gain nothing.
    """
    upstream = set(post_order(product.data.node for product in products))
    written = {activated(p.last).output() for p in products if activated(p.last) in upstream}
    followers = []
    for node in function.ordered_ops():
        is_able = isinstance(node, _FOLLOWING) and not any(value.uses for value in node.outputs[1:])
        if is_able and node in upstream and written.issuperset(node.inputs):
            followers.append(node)
            written.add(activated(node).outputs[0])
    return written | {product.data for product in products}, followers


def _on_grid(value: Output, grid: tuple[np.float32, np.uint8] | None) -> Output:
    return value if grid is None else ops.DequantizeLinear(ops.QuantizeLinear(value, *grid), *grid).output()


def _finished(result: Output, last: Node, grids: Grids) -> list[Output]:
    end = activated(last)
    result = result if end is last else rebuilt(end, [result]).output()
    return [_on_grid(result, grids.get(end.outputs[0]))]


def follower(node: Node, grids: Grids) -> Edit:
    def edit(inputs: Inputs) -> list[Output] | None:
        if not all(isinstance(value.node, ops.DequantizeLinear) for value in inputs(node)):
            return None
        first, *rest = rebuilt(node, inputs(node)).outputs
        return _finished(first, node, grids) + (rest if activated(node) is node else [])

    return edit


def _filters(product: Product, codes: Array, scales: Array) -> Output:
    """With one axis for the channels of all groups, as files have them."""
    node, shape = product.node, product.weights.shape
    is_grouped, is_backward = (
        len(shape) > len(product.data.partial_shape),
        isinstance(node, BackwardConvolution),
    )
    taps = shape[2 + is_grouped :]
    stored = codes.reshape(*codes.shape[:2], -1, *taps)
    stored = np.ascontiguousarray(stored.swapaxes(1, 2) if is_backward else stored)
    flat, scales = stored.reshape(-1, *stored.shape[2:]), scales.ravel()
    filters = ops.DequantizeLinear(flat, scales, np.zeros(len(scales), np.int8), axis=int(is_backward))
    return (ops.Reshape(filters, list(shape)) if is_grouped else filters).output()


def with_byte_weights(product: Product, gram: Gram | None) -> Layer:
    """The activations stay floats."""
    matrices = product.matrices.astype(np.float32)
    grid = rounding.byte_grid(matrices)
    if isinstance(product.node, BackwardConvolution):  # Its groups share an axis of outputs.
        grid = grid._replace(scales=grid.scales.max(0, keepdims=True))
    codes = rounding.rounded(matrices, grid, gram, divisors=None, centred=False)

    def edit(inputs: Inputs) -> list[Output]:
        data, _, *rest = inputs(product.node)
        return rebuilt(product.node, [data, _filters(product, codes, grid.scales), *rest]).outputs

    return Layer(product.node, "int8 weights", {product.node: edit}, product.weights.nbytes)


def in_bytes(product: Product, grids: Grids, gram: Gram, *, is_balanced: bool) -> Layer:
    matrices, (step, zero) = product.matrices.astype(np.float32), grids[product.data]
    biases = product.biases.reshape(len(matrices), -1, 1).astype(np.float64)
    grid = rounding.byte_grid(matrices, np.abs(biases) / (_GREATEST_BIAS * float(step)))
    codes = rounding.rounded(matrices, grid, gram, divisors=None, centred=True)
    corrected = biases + (matrices - grid.values(codes)) @ gram.mean[..., None]
    bias_steps = (step * grid.scales).ravel()
    bias_codes = np.rint(corrected.ravel() / bias_steps).clip(-2 * _GREATEST_BIAS, 2 * _GREATEST_BIAS - 1)

    def edit(inputs: Inputs) -> list[Output]:
        data = _on_grid(inputs(product.node)[0], (step, zero))
        result = rebuilt(product.node, [data, _filters(product, codes, grid.scales)]).output()
        bias = ops.DequantizeLinear(bias_codes.astype(np.int32), bias_steps, axis=0).output()
        return _finished(result + along(bias, 1, result), product.last, grids)

    seen = Range(0 - float(step * zero), float(step * (255 - zero)), is_proven=False)
    choice = f"int8, static{', balanced' * is_balanced}"
    return Layer(product.node, choice, {activated(product.last): edit}, product.weights.nbytes, seen)
