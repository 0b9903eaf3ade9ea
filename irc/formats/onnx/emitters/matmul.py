"""Matrix products."""

import string

from irc import ops
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx.emitters.common import (
    absorbable,
    computed,
    is_f32,
    rank_of,
    scalar,
    single_value,
)
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter
from irc.formats.onnx.writer.draft import Slot

INT8_ACCURACY = 4


def _swapped(matrices: Output) -> Output:
    rank = rank_of(matrices)
    return ops.Transpose(matrices, [*range(rank - 2), rank - 1, rank - 2]).output() if rank > 1 else matrices


def _factored(value: Output) -> tuple[Output, float | None]:
    """`value` as another times a number that Gemm can take. It would skip a term that is scaled by 0."""
    if (product := absorbable(value, ops.Multiply)) is not None:
        for term, factor in ((product.a, product.b), (product.b, product.a)):
            number = single_value(factor, term)
            if number and is_f32(float(number)):
                return term, float(number)
    return value, None


def allows_rounding(node: Node) -> bool:
    """Is it the weights of a MatMulNBits that may round its activations?"""
    return isinstance(node, ops.DequantizeLinear) and node.accuracy_level == INT8_ACCURACY


def _gemm(g: Builder, product: ops.MatMul, bias: Operand | None, **factors: float | None) -> Slot | None:
    fits = product.a.rank == 2 or (g.opset >= 29 and product.a.rank is not None)
    if not fits or product.b.rank != 2 or not product.output().element_type.is_float:
        return None
    if allows_rounding(product.b.node):  # onnxruntime keeps the blocks packed only for a MatMul.
        return None
    flags = {"transA": product.transpose_a or None, "transB": product.transpose_b or None}
    bias = scalar(0, product.a) if bias is None and g.opset < 11 else bias
    return g.named_after(product, g.op("Gemm", product.a, product.b, bias, **flags, **factors))


@emitter(ops.MatMul)
def matmul(g: Builder, node: ops.MatMul) -> Emitted:
    if not (node.transpose_a or node.transpose_b):
        return computed(g, "MatMul", node.inputs, node.output())
    if gemm := _gemm(g, node, None):
        return gemm
    return (_swapped(node.a) if node.transpose_a else node.a) @ (
        _swapped(node.b) if node.transpose_b else node.b
    )


@emitter(ops.Multiply)
def scaled_product(g: Builder, node: ops.Multiply) -> Emitted:
    for value, factor in ((node.a, node.b), (node.b, node.a)):
        product, alpha = absorbable(value, ops.MatMul), single_value(factor, value)
        if product is not None and alpha and is_f32(float(alpha)):
            return _gemm(g, product, None, alpha=float(alpha))
    return None


@emitter(ops.Add)
def product_with_bias(g: Builder, node: ops.Add) -> Emitted:
    """Gemm's bias may stretch to the product, but not the product to the bias."""
    for value, addend in ((node.a, node.b), (node.b, node.a)):
        term, alpha = _factored(value)
        product = absorbable(term, ops.MatMul)
        if product is not None and node.output().partial_shape.same_as(value.partial_shape):
            bias, beta = _factored(addend)
            if made := _gemm(g, product, bias, alpha=alpha, beta=beta):
                return made
    return None


@emitter(ops.Einsum)
def einsum(g: Builder, node: ops.Einsum) -> Emitted:
    """Runtimes take neither capitals nor ellipses of different lengths well, so new ones are spelled out."""
    equation, spelled = node.equation, node.spelled_out([value.rank for value in node.values])
    if g.target.is_foreign and spelled is not None:
        equation = f"{','.join(spelled[0])}->{spelled[1]}"
        labels = "".join(dict.fromkeys("".join(spelled[0])))
        equation = equation.translate(str.maketrans(labels, string.ascii_letters[: len(labels)]))
    return g.op("Einsum", *node.values, equation=equation)
