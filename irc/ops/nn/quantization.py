"""Ops that move values between floats and a few levels. ONNX defines those that nGraph lacks."""

from typing import Any, Literal

import numpy as np

from irc.core import symint
from irc.core.composite import Composite
from irc.core.element_type import FLOAT, INTEGER, NUMBER, Array, ElementType, dynamic, f32, f64, i32, i64, u8
from irc.core.fields import Aux, In, OptionalAux, OptionalIn, internal, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import SymInt
from irc.ops.nn.layer import Layer, along, axes_from, converted, revalidated, size_of, widened
from irc.ops.nn.packing import relabelled
from irc.ops.tensor import (
    Clamp,
    Convert,
    Equal,
    Gather,
    Maximum,
    Minimum,
    Range,
    ReduceMax,
    ReduceMin,
    Reshape,
    Round,
    Select,
)  # fmt: skip
from irc.ops.tensor.matmul import product_shape
from irc.reference import convolution


def _saturated(value: Node | Output, kind: ElementType) -> Node:
    """`value` limited to the finite values of `kind`."""
    if kind.is_integer:
        return Clamp(value, *kind.range)
    import ml_dtypes

    largest = float(ml_dtypes.finfo(kind.dtype).max)  # type: ignore[no-untyped-call]
    return Clamp(value, -largest, largest)


class CheckedComposite(Composite):
    """A composite that validates the arrays it is given, since its parts would broadcast them freely."""

    def compute(self, *inputs: Any, **_: Any) -> Any:
        revalidated(self, inputs)
        return super().compute(*inputs)


class Affine(CheckedComposite, Layer):
    """`scale` and `zero_point` hold one value for the whole tensor, one for each position along `axis`,
    or, with a `block_size`, one for each block of that many elements along it."""

    scale: Aux
    zero_point: OptionalAux = optional()
    axis: int = 1
    block_size: int = 0
    output_type: ElementType | None = None
    in_opsets = False
    keeps_types = quantizes = True

    def validate_and_infer_types(self) -> None:
        self.common_type(self.data, kinds=NUMBER)
        self.common_type(self.scale, kinds=NUMBER)
        self.check(self.block_size >= 0, "block_size is negative")
        for source in self.inputs[1:]:
            self._check_spread(source)
        self.set_output_type(0, self.result_type(), self.data.partial_shape)

    def result_type(self) -> ElementType:
        raise NotImplementedError

    def _check_spread(self, source: Output) -> None:
        shape, given = self.data.partial_shape, source.partial_shape
        if shape.rank is None or given.size.compatible(1):
            return
        axis = self.normal_axis(self.axis, shape.rank)
        if self.block_size:
            needed = shape.replaced(axis, symint.ceil_div(shape[axis], self.block_size))
        else:
            needed = PartialShape([shape[axis]])
        self.check(given.compatible(needed), f"%{source.label} must be a scalar or have the shape {needed}")

    def spread(self, source: Output, kind: ElementType) -> Output:
        """A scale or a zero point in the type `kind`, and in a shape that broadcasts to `data`."""
        value = converted(source, kind)
        if value.rank == 0:
            return value
        rank = self.data.rank
        if value.partial_shape.size == 1 or (rank is not None and not -rank <= self.axis < rank):
            return value if value.rank == 1 and rank else Reshape(value, []).output()
        if not self.block_size:
            return along(value if value.rank == 1 else Reshape(value, [-1]).output(), self.axis, self.data)
        blocks = Range(0, size_of(self.data, self.axis), 1, i64) // self.block_size
        return Gather(value, blocks, self.axis).output()

    def shift(self, kind: ElementType) -> Output | None:
        """The spread zero point, unless it is all zeros."""
        zero = self.zero_point
        if zero is None or (zero.constant is not None and not zero.constant.astype(np.float32).any()):
            return None
        return self.spread(zero, kind)


@op("QuantizeLinear")
class QuantizeLinear(Affine):
    """round(x / scale) + zero_point, saturated, in the type of `zero_point`, else `output_type`, else u8.

    Ties round to even. A float type is not rounded first, and saturates only with `saturate`.
    """

    saturate: bool = True

    def result_type(self) -> ElementType:
        kind = self.output_type or u8 if self.zero_point is None else self.zero_point.element_type
        self.check(kind.merge(self.output_type or kind), "output_type is not the type of zero_point")
        self.check(kind is dynamic or kind.kind in NUMBER, f"cannot quantize to {kind}")
        return kind

    def decompose(self) -> Node | None:
        kind = self.output().element_type
        if kind is dynamic:
            return None
        exact = f64 if self.data.element_type is f64 else f32
        level: Any = converted(self.data, exact) / self.spread(self.scale, exact)
        if kind.is_integer:
            exact = f64 if kind.bitwidth > 16 else exact
            level = converted(Round(level), exact)
        if (shift := self.shift(exact)) is not None:
            level = level + shift
        saturates = self.saturate or kind.is_integer or kind.bitwidth != 8
        return Convert(_saturated(level, kind) if saturates else level, kind)


@op("DequantizeLinear")
class DequantizeLinear(Affine):
    """(x - zero_point) * scale, in `output_type`, else in the type of `scale`. It is never folded.

    `accuracy_level` is that of the op of onnxruntime's whose weights these are. It changes no result.
    """

    accuracy_level: int | None = internal(None)

    @property
    def has_byte_for_zero(self) -> bool:
        """Is the zero point of narrower unsigned codes a u8 scalar, which they could hold?"""
        kind, zero = self.data.element_type, self.zero_point
        if zero is None or zero.element_type is not u8 or zero.rank != 0 or zero.constant is None:
            return False
        return kind.kind == "unsigned" and kind.bitwidth < 8 and zero.constant.item() <= kind.range[1]

    def result_type(self) -> ElementType:
        if not self.has_byte_for_zero:
            self.common_type(self.data, self.zero_point)
        kind = self.output_type or self.scale.element_type
        self.check(kind is dynamic or kind.is_float, f"cannot dequantize to {kind}")
        return kind

    def is_foldable_now(self) -> bool:
        return False

    def decompose(self) -> Output:
        kind = self.output().element_type
        exact = f64 if f64 in (kind, self.scale.element_type) else f32
        if (apart := self._block_by_block(exact)) is not None:
            return converted(apart, kind)
        level, shift = converted(self.data, exact), self.shift(exact)
        return converted((level if shift is None else level - shift) * self.spread(self.scale, exact), kind)

    def _block_by_block(self, kind: ElementType) -> Output | None:
        """Whole blocks get an axis of their own, along which scales broadcast. Runtimes keep that packed."""
        shape = self.data.partial_shape
        if not (self.block_size and shape.rank and all(v.partial_shape.is_static for v in self.inputs)):
            return None
        sizes, axis = self.data.shape, self.axis % shape.rank
        count, rest = divmod(sizes[axis], self.block_size)
        if rest or 0 in sizes:
            return None

        def apart(source: Output, length: int) -> Output:
            is_single = source is not self.data and source.partial_shape.size == 1
            blocks = () if is_single else (*sizes[:axis], count, length, *sizes[axis + 1 :])
            return converted(relabelled(source, blocks), kind)

        level = apart(self.data, self.block_size)
        if self.zero_point is not None:
            level = level - apart(self.zero_point, 1)
        return Reshape(level * apart(self.scale, 1), list(sizes)).output()


@op("DynamicQuantizeLinear")
class DynamicQuantizeLinear(Composite, Layer):
    """`data` quantized to u8 over its own range, widened to hold 0; the scale; and the zero point."""

    in_opsets = False
    keeps_types = quantizes = True

    def validate_and_infer_types(self) -> None:
        kind = self.common_type(self.data, kinds=FLOAT)
        self.set_output_type(0, u8, self.data.partial_shape)
        self.set_output_type(1, kind, [])
        self.set_output_type(2, u8, [])

    def decompose(self) -> list[Any]:
        axes = axes_from(self.data, 0)
        low, high = Minimum(ReduceMin(self.data, axes), 0), Maximum(ReduceMax(self.data, axes), 0)
        scale = Select(Equal(low, high), 1, (high - low) / 255)
        zero_point = QuantizeLinear(-low, scale)
        return [QuantizeLinear(self.data, scale, zero_point), scale, zero_point]


@op("MatMulInteger")
class MatMulInteger(Node):
    """(a - a_zero_point) @ (b - b_zero_point) in i32. A 1-D zero point is by row of a, or column of b."""

    a: In
    b: Aux
    a_zero_point: OptionalIn = optional()
    b_zero_point: OptionalAux = optional()
    in_opsets = False

    def validate_and_infer_types(self) -> None:
        self.common_type(self.a, self.a_zero_point, kinds=INTEGER)
        self.common_type(self.b, self.b_zero_point, kinds=INTEGER)
        for matrix, zero, axis in (self.a, self.a_zero_point, -2), (self.b, self.b_zero_point, -1):
            if zero is not None and zero.rank == 1 and not zero.partial_shape[0].compatible(1):
                fits = matrix.rank not in (0, 1) and zero.partial_shape[0].compatible(
                    matrix.partial_shape[axis]
                )
                self.check(fits, f"%{zero.label} does not fit axis {axis} of %{matrix.label}")
        self.set_output_type(0, i32, product_shape(self, self.a.partial_shape, self.b.partial_shape))

    def compute(self, a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
        a, b = a.astype(np.int32), b.astype(np.int32)
        if a_zero is not None:
            a -= a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero
        if b_zero is not None:
            b -= b_zero
        return convolution.matmul(a, b)

    def decompose(self) -> Output:
        a, b = converted(self.a, i32), converted(self.b, i32)
        if self.a_zero_point is not None:
            zero = converted(self.a_zero_point, i32)
            a = a - (along(zero, -2, a) if zero.rank == 1 and zero.partial_shape.size != 1 else zero)
        return a @ (b if self.b_zero_point is None else b - converted(self.b_zero_point, i32))

    def count_flops(self) -> SymInt:
        return 2 * self.output().partial_shape.size * self.a.partial_shape[-1]


class FakeRounding(CheckedComposite, Layer):
    """Rounds as a quantization would, but keeps the type and the shape of `data`."""

    decompresses = True

    def validate_and_infer_types(self) -> None:
        for source in self.inputs[1:]:
            self.need_stretch(source, self.data.partial_shape)
        self.set_output_type(0, self.common_type(*self.inputs, kinds=FLOAT), self.data.partial_shape)


@op("FakeQuantize", version=0)
class FakeQuantize(FakeRounding):
    """x rounded to one of `levels` steps of the input range, and mapped to the output range."""

    input_low: In
    input_high: In
    output_low: In
    output_high: In
    levels: int
    auto_broadcast: Literal["numpy", "none"] = "numpy"
    keeps_types = quantizes = True

    def validate_and_infer_types(self) -> None:
        self.check(self.levels >= 2, "there must be 2 levels or more")
        if self.auto_broadcast == "none":
            for source in self.inputs[1:]:
                self.equal_shape(self.data.partial_shape, source.partial_shape)
        super().validate_and_infer_types()

    def decompose(self) -> Output:
        x, low, high, out_low, out_high = map(widened, self.inputs)
        steps = self.levels - 1
        inside = Round((x - low) / (high - low) * steps) * ((out_high - out_low) / steps) + out_low
        result = Select(x <= Minimum(low, high), out_low, Select(x > Maximum(low, high), out_high, inside))
        return converted(result, self.data.element_type)


@op("FakeConvert", version=13)
class FakeConvert(FakeRounding):
    """x * scale - shift, rounded to an 8-bit float with saturation, and mapped back."""

    scale: In
    shift: OptionalIn = optional()
    destination_type: Literal["f8e4m3", "f8e5m2"] = "f8e4m3"

    def decompose(self) -> Output:
        x, scale, *shift = map(widened, self.inputs)
        kind = ElementType.of(self.destination_type)
        narrow = Convert(_saturated(x * scale - shift[0] if shift else x * scale, kind), kind)
        back = converted(narrow, x.element_type)
        return converted((back + shift[0] if shift else back) / scale, self.data.element_type)
