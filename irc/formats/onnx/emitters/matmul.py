"""Matrix products."""

from irc import ops
from irc.core import element_type as et
from irc.core.output import Output
from irc.formats.onnx.emitters.common import absorbable, computed, rank_of, scalar, transposed
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter
from irc.formats.onnx.writer.draft import Slot
from irc.formats.onnx.writer.versions import takes


def swapped(g: Builder, matrices: Output) -> Slot:
    rank = rank_of(matrices)
    return transposed(g, matrices, [*range(rank - 2), rank - 1, rank - 2] if rank > 1 else [0])


def _gemm(g: Builder, product: ops.MatMul, bias: Operand | None) -> Slot | None:
    if product.a.rank != 2 or product.b.rank != 2 or not product.output().element_type.is_float:
        return None
    flags = {"transA": product.transpose_a or None, "transB": product.transpose_b or None}
    return g.op("Gemm", product.a, product.b, bias, **flags)


@emitter(ops.MatMul)
def matmul(g: Builder, node: ops.MatMul) -> Emitted:
    if not (node.transpose_a or node.transpose_b):
        return computed(g, "MatMul", node.inputs, node.output())
    if gemm := _gemm(g, node, scalar(0, node.a) if g.opset < 11 else None):
        return gemm
    a = swapped(g, node.a) if node.transpose_a else node.a
    b = swapped(g, node.b) if node.transpose_b else node.b
    kind = node.output().element_type
    if takes("MatMul", kind, g.opset):
        return g.op("MatMul", a, b)
    return g.cast(g.op("MatMul", g.cast(a, et.i64), g.cast(b, et.i64)), kind)


@emitter(ops.Add)
def gemm(g: Builder, node: ops.Add) -> Emitted:
    """Gemm's bias may stretch to the product, but not the product to the bias."""
    for value, bias in ((node.a, node.b), (node.b, node.a)):
        product = absorbable(value, ops.MatMul)
        if product is None or not node.output().partial_shape.same_as(value.partial_shape):
            continue
        if made := _gemm(g, product, bias):
            return g.named_after(product, made)
    return None


@emitter(ops.Einsum)
def einsum(g: Builder, node: ops.Einsum) -> Emitted:
    return g.op("Einsum", *node.values, equation=node.equation)
