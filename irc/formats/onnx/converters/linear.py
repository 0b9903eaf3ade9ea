"""Matrix products and determinants."""

from collections.abc import Sequence

from irc import ops
from irc.core.element_type import f64, i64
from irc.core.output import Output
from irc.formats.onnx.converters.common import Made, arange, cast, in_wide_floats, like, size, sizes, type_of
from irc.formats.onnx.converters.control import scanned
from irc.formats.onnx.converters.registry import Whole, converter


@converter("Gemm", since=7, in_parts=True)
def gemm(
    a: Output,
    b: Output,
    c: Output | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Made | Whole:
    product = ops.MatMul(a, b, bool(transA), bool(transB)).output()
    terms = [(product, alpha)] if c is None or beta == 0 else [(product, alpha), (c, beta)]
    if all(factor == 1 for _, factor in terms):
        return product if len(terms) == 1 else product + terms[1][0]
    if type_of(a).is_integer:
        scaled = [cast(term, f64) * factor for term, factor in terms]
        return Whole(cast(sum(scaled[1:], scaled[0]), a.element_type))
    scaled = [term if factor == 1 else term * like(term, factor) for term, factor in terms]
    return sum(scaled[1:], scaled[0])


@converter("Einsum")
def einsum(*values: Output, equation: str) -> Made:
    return ops.Einsum(values, equation)


@converter("Det")
@in_wide_floats
def determinant(matrices: Output) -> Made:
    """Gaussian elimination, in which each pivot's row is cleared instead of swapped into place."""

    def eliminate(own: list[Output], captured: Sequence[Output]) -> list[Output]:
        rest, used, result, index = own
        column, rows = ops.Gather(rest, index, -1), arange(size(rest, -1))
        position = ops.TopK(abs(column), 1, index_element_type=i64).output(1)
        is_pivot = cast(ops.Equal(rows, position), type_of(rest))
        pivot = ops.ReduceSum(column * is_pivot, [-1], keep_dims=True)
        row = ops.Unsqueeze(is_pivot, [-2]) @ rest
        factors = column / ops.Select(ops.Equal(pivot, 0), 1, pivot)
        swaps = ops.ReduceSum(used * cast(rows > position, type_of(rest)), [-1])
        signed = ops.Squeeze(pivot, [-1]) * (1 - 2 * (swaps % 2))
        return [rest - ops.Unsqueeze(factors, [-1]) * row, used + is_pivot, result * signed]

    none_used = ops.Broadcast(like(matrices, 0), sizes(matrices, 0, -1)).output()
    ones = ops.Broadcast(like(matrices, 1), sizes(matrices, 0, -2)).output()
    return scanned(eliminate, [matrices, none_used, ones], [arange(size(matrices, -1))])[2]
