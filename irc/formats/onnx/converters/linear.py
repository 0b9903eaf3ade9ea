"""Matrix products and determinants."""

from collections.abc import Sequence

from irc import ops
from irc.core.element_type import f32, f64, i64
from irc.core.output import Output
from irc.formats.onnx.converters.control import scanned
from irc.formats.onnx.converters.registry import Whole, converter
from irc.ops.idioms import Made, arange, cast, in_wide_floats, like, size, sizes, type_of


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
    factors = [alpha] if c is None or beta == 0 else [alpha, beta]
    kind, is_scaled = a.element_type, any(factor != 1 for factor in factors)
    # The factors may bring back into range a product that a narrow float cannot hold.
    is_narrow = is_scaled and type_of(a).is_float and kind.bitwidth < 32
    if is_narrow:
        a, b = cast(a, f32), cast(b, f32)
    product = ops.MatMul(a, b, bool(transA), bool(transB)).output()
    values = [product] if c is None or beta == 0 else [product, c]
    working = f32 if is_narrow else f64 if is_scaled and kind.is_integer else None
    if working is not None:
        values = [cast(value, working) for value in values]
    scaled = [v if factor == 1 else v * like(v, factor) for v, factor in zip(values, factors, strict=True)]
    total = sum(scaled[1:], scaled[0])
    return total if working is None else Whole(cast(total, kind))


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
