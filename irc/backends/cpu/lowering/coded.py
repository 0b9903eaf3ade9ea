"""Lowers products and lookups whose weights stay quantized, or in 16 bits."""

from typing import NamedTuple

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.lowerer import Lowerer
from irc.backends.cpu.program.buffers import Matrix
from irc.backends.cpu.program.coding import (
    LONGEST_SPAN,
    CodedMatrix,
    CodeLayout,
    Coding,
    LookUpCoded,
    MultiplyCoded,
    RoundRows,
    Storage,
)
from irc.backends.cpu.program.sizes import Shape, Size, product
from irc.backends.cpu.program.steps import Invoke, Producer
from irc.backends.cpu.program.tensor import Tensor
from irc.core.element_type import Array, ElementType, bf16, f16, f32, u8
from irc.core.limits import MAX_INFERRED_INPUT
from irc.core.output import Output
from irc.ops.weights.codes import Codes
from irc.ops.weights.record import QuantizedWeights

_SHORTEST_SPAN = 8
_FEWEST_COLUMNS = 8
"""With fewer, the padding of a strip would take the memory that the codes save."""


class Coded(NamedTuple):
    matrix: CodedMatrix
    weights: tuple[Array | None, ...]
    may_round: bool


def coded(lower: Lowerer, value: Output, *, has_rows_of_depth: bool) -> Coded | None:
    """`value` for the kernels on coded weights, if they take it. Other constants are expanded to f32."""
    record = _record(lower, value)
    record = record and (record if has_rows_of_depth else record.transposed())
    if record is None or record.axis != 1 or record.shape[0] < _FEWEST_COLUMNS:
        return None
    options, (columns, depth), codes = lower.unit.options, record.shape, record.view
    if record.bits == 16 and options.precision == "bf16":
        return None
    coding, zeros = _coding(record)
    if coding.span < _SHORTEST_SPAN or coding.span * coding.bits < 32:
        return None
    if codes.per_item == 1:  # In one shape, so that tied weights are seen to be the same.
        codes = Codes.of_array(codes.items())
    layout = CodeLayout(str(codes.kind), codes.strides, codes.per_item, codes.high_first)
    wanted = record.rounding != "never" if options.round_activations is None else options.round_activations
    matrix = CodedMatrix(coding, depth, columns, layout)
    return Coded(matrix, (codes.stored, record.scales, zeros), wanted and coding.is_integer)


def _record(lower: Lowerer, value: Output) -> QuantizedWeights | None:
    """That of one matrix which is not tiny."""
    if not (value.constant is not None or value in lower.fixed) or not value.partial_shape.is_static:
        return None
    *batch, rows, columns = (1, 1, *value.shape)
    if product(batch) != 1 or rows == 1 or rows * columns <= MAX_INFERRED_INPUT:
        return None
    record = ops.quantized_weights(value)
    return record and record.reshaped((rows, columns))


def _coding(record: QuantizedWeights) -> tuple[Coding, Array | None]:
    """With the zero points, counted from the lowest code, if they differ."""
    kind, depth = record.code_type, record.shape[1]
    block = record.block_size if record.block_size < depth else depth + -depth % LONGEST_SPAN
    half: Storage | None = "f16" if kind is f16 else "bf16" if kind is bf16 else "u16"
    table = b"" if record.table is None else record.table.tobytes()
    scales = None if record.scales is None else _narrowest(record.scales)
    coding = Coding(record.bits, block, half if record.bits == 16 else None, table, scales=scales)
    middle = 1 << record.bits - 1
    zeros = np.float32(middle * (kind.kind == "signed")) + np.zeros((1, 1), np.float32)
    if record.zero_points is not None:
        zeros = zeros + record.zero_points.astype(np.float32)
    if (
        (first := zeros.flat[0]) == zeros.min() == zeros.max()
        and first.is_integer()
        and 0 <= first < 2 * middle
    ):
        return coding._replace(zero=int(first)), None
    return coding._replace(zero=middle, zeros=_narrowest(zeros, "u8")), zeros


def _narrowest(numbers: Array, *others: Storage) -> Storage:
    """The smallest type that holds each exactly."""
    wide = numbers.astype(np.float32)
    candidates: tuple[Storage, ...] = (*others, "bf16", "f16")
    with np.errstate(all="ignore"):
        exact = (s for s in candidates if np.array_equal(wide.astype(ElementType.of(s).dtype), wide))
        return next(exact, "f32")


def multiplied(lower: Lowerer, source: Matrix, rows: Size, right: Coded, shape: Shape) -> Tensor:
    """A bias is left to the epilogue, so that the packed weights are the matrix alone."""
    matrix, result = right.matrix, lower.allocate(f32, shape)
    if right.may_round:
        coding = matrix.coding
        source = _rounded(lower, source, rows, RoundRows(matrix.depth, coding.span, coding.bits, coding.zero))
    operation, target = MultiplyCoded(matrix, right.may_round), Matrix(result.start, matrix.columns)
    flops = rows * (2 * matrix.depth * matrix.columns)
    lower.add(Producer(operation, source, target, rows, matrix.columns, right.weights, (rows,), flops))
    return result


def _rounded(lower: Lowerer, source: Matrix, rows: Size, operation: RoundRows) -> Matrix:
    def make() -> Tensor:
        result = lower.allocate(u8, (rows, operation.row_bytes))
        lower.add(
            Invoke(operation, [source.start, result.start], (rows, source.stride), [result.buffer], rows)
        )
        return result

    return Matrix(lower.once((operation, source, rows), make).start, operation.row_bytes)


def embedding(lower: Lowerer, table: Output) -> Coded | None:
    """A table that loops cannot read as it is stored, or that a product reads too."""
    found = coded(lower, table, has_rows_of_depth=True)
    if found is None or found.matrix.coding.bits < 8 or found.matrix.coding.table:
        return found
    stored = found.weights[0]
    for node in table.node.function.ordered_ops() if table.node.function else ():
        if type(node) is ops.MatMul and node.b.partial_shape.size == table.partial_shape.size:
            other = coded(lower, node.b, has_rows_of_depth=node.transpose_b)
            if other and other.matrix == found.matrix and np.may_share_memory(other.weights[0], stored):
                return found
    return found if table in lower.deferred else None


def looked_up(lower: Lowerer, table: Coded, indices: Tensor) -> Tensor:
    """`indices` are checked, and count from the front."""
    count, dense = (
        product(indices.shape),
        lower.store(lower.allocate(indices.type, indices.shape), indices.term),
    )
    result = lower.allocate(f32, (*indices.shape, table.matrix.depth))
    addresses, operation = [dense.start, result.start], LookUpCoded(table.matrix)
    lower.add(Invoke(operation, addresses, (count,), [result.buffer], count, weights=table.weights))
    return result
