"""Ops that measure, reshape, cut, join and pad."""

import numpy as np

from irc import ops
from irc.core.element_type import i64
from irc.core.errors import ValidationError
from irc.core.output import Output, Value
from irc.core.symint import INT64_MAX
from irc.formats.onnx.converters.registry import Ints, Whole, converter
from irc.ops.idioms import (
    Made,
    along,
    arange,
    axes_from,
    cast,
    chosen,
    fixed,
    ints,
    like,
    product,
    rank_of,
    reshape,
    size,
    sizes,
    sliced,
)

_OPEN_ENDS = (2**31 - 1, INT64_MAX)


@converter("Shape", in_parts=True)
def shape(data: Output, *, start: int = 0, end: int | None = None) -> Made:
    dims = ops.ShapeOf(data)
    return (
        dims
        if (start, end) == (0, None)
        else ops.Slice(dims, [start], [INT64_MAX if end is None else end], [1])
    )


@converter("Size", in_parts=True)
def element_count(data: Output) -> Made:
    return ops.ReduceProd(ops.ShapeOf(data), [0])


@converter("Reshape", since=5)
def reshape_to(data: Output, target: Output, *, allowzero: int = 0) -> Made:
    return ops.Reshape(data, target, special_zero=not allowzero)


@converter("Flatten")
def flatten(data: Output, *, axis: int = 1) -> Made:
    if data.rank is not None and abs(axis) > data.rank:
        raise ValidationError(f"axis {axis} is out of range for rank {data.rank}")
    if axis < 0 and data.rank is not None:
        axis += data.rank
    if axis == data.rank:
        return ops.Reshape(data, [-1, 1])
    if axis in (0, 1):
        return ops.Reshape(data, [1 - axis, -1], special_zero=bool(axis))
    return reshape(data, product(sizes(data, 0, axis)), product(sizes(data, axis)))


@converter("Squeeze")
def squeeze(data: Output, listed: Output | None = None, *, axes: Ints | None = None) -> Made:
    return ops.Squeeze(data, ints(axes) if axes else listed)


@converter("Unsqueeze")
def unsqueeze_by_attribute(data: Output, *, axes: Ints) -> Made:
    return ops.Unsqueeze(data, ints(axes))


@converter("Unsqueeze", since=13)
def unsqueeze(data: Output, axes: Output) -> Made:
    return ops.Unsqueeze(data, axes)


@converter("Transpose")
def transpose(data: Output, *, perm: Ints = ()) -> Made:
    return ops.Transpose(data, ints(perm or range(data.rank or 0)[::-1]))


@converter("Concat", since=4)
def concat(*values: Output, axis: int) -> Made:
    return ops.Concat(values, axis)


@converter("Split", since=2)
def split_up(
    data: Output,
    lengths: Output | None = None,
    *,
    axis: int = 0,
    split: Ints | None = None,
    num_outputs: int | None = None,
    output_count: int,
) -> Made:
    count = output_count
    if split:
        return ops.VariadicSplit(data, axis, ints(split))
    if lengths is not None and lengths.partial_shape.size != 0:
        return ops.VariadicSplit(
            data, axis, lengths if lengths.partial_shape.is_static else reshape(lengths, [count])
        )
    if num_outputs not in (None, count):
        raise ValidationError(f"num_outputs is {num_outputs}, but it has {count} outputs")
    if num_outputs is None or data.partial_shape[axis] % count == 0:
        return ops.Split(data, axis, count)
    total = size(data, axis)
    ends = ops.Minimum(ints(range(count + 1)) * ((total + (count - 1)) // count), total)
    return ops.VariadicSplit(data, axis, sliced(ends, 1) - sliced(ends, 0, -1))


@converter("Slice")
def slice_by_attributes(data: Output, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Made:
    return ops.Slice(
        data, ints(starts), ints(ends), ints([1] * len(starts)), None if axes is None else ints(axes)
    )


@converter("Slice", since=10)
def slice_by_inputs(
    data: Output, starts: Output, ends: Output, axes: Output | None = None, steps: Output | None = None
) -> Made:
    if steps is None:
        counts = [
            v.partial_shape.size for v in (starts, ends, axes) if v is not None and v.partial_shape.is_static
        ]
        steps = (
            like(starts, [1] * int(counts[0]))
            if counts
            else ops.Broadcast(like(starts, 1), sizes(starts)).output()
        )
    return ops.Slice(data, starts, _backward_ends(ends, steps), steps, axes)


def _backward_ends(ends: Output, steps: Output) -> Output:
    """To onnxruntime the greatest integer means "to the end" in either direction."""
    stops, strides = fixed(ends), fixed(steps)
    if strides is not None and min(strides.flat, default=0) >= 0:
        return ends
    if stops is not None and not np.isin(stops, _OPEN_ENDS).any():
        return ends
    if stops is not None and strides is not None and stops.shape == strides.shape:
        return ops.Constant(np.where((strides < 0) & np.isin(stops, _OPEN_ENDS), ~stops, stops)).output()
    long_ends = cast(ends, i64)
    is_greatest = ops.Equal(long_ends, _OPEN_ENDS[0]) | ops.Equal(long_ends, _OPEN_ENDS[1])
    return ops.Select(is_greatest & (steps < 0), -ends, ends).output()


@converter("Expand")
def expand(data: Output, target: Output) -> Made:
    return ops.Broadcast(data, target, mode="bidirectional")


@converter("Tile", since=6)
def tile(data: Output, repeats: Output) -> Made:
    return ops.Tile(data, repeats)


@converter("Pad", since=2)
def pad_by_attributes(
    data: Output, *, pads: Ints, mode: str = "constant", value: float = 0.0
) -> Made | Whole:
    return pad(data, ints(pads), like(data, value), mode=mode)


@converter("Pad", since=11, in_parts=True)
def pad(
    data: Output,
    pads: Output,
    value: Output | None = None,
    axes: Output | None = None,
    *,
    mode: str = "constant",
) -> Made | Whole:
    chosen("mode", mode, dict.fromkeys(("constant", "reflect", "edge", "wrap")))
    if mode != "constant" or (value is not None and value.partial_shape.size == 0):
        value = None
    amounts, listed = fixed(pads), fixed(axes)
    halves: list[Value]
    if amounts is not None and (axes is None or (listed is not None and data.rank is not None)):
        table = amounts.reshape(2, -1)
        if listed is not None:
            table = np.zeros((2, rank_of(data)), np.int64)
            table[:, listed] = amounts.reshape(2, -1)
        halves = list(table)
    else:
        halves = list(ops.Split(pads, 0, 2).outputs)
        if axes is not None:
            zeros = axes_from(data, 0) * 0
            halves = [ops.ScatterElementsUpdate(zeros, axes, half, 0) for half in halves]
    padded = ops.Pad(data, halves[0], halves[1], value, mode)  # type: ignore[arg-type]
    return Whole(padded) if axes is not None and isinstance(halves[0], ops.ScatterElementsUpdate) else padded


@converter("CenterCropPad", since=18)
def center_crop_pad(data: Output, target: Output, *, axes: Ints | None = None) -> Whole:
    """An odd element is cropped from the end, or added there."""
    current, wanted = sizes(data), cast(target, i64)
    if axes is not None:
        wanted = ops.ScatterElementsUpdate(current, ints(axes), wanted, 0).output()
    growth = wanted - current
    before = ops.Divide(growth, 2, pythondiv=False)
    return Whole(ops.Pad(data, before, growth - before))


@converter("DepthToSpace")
def depth_to_space(data: Output, *, blocksize: int, mode: str = "DCR") -> Made:
    return ops.DepthToSpace(
        data, mode="depth_first" if _is_depth_first(mode) else "blocks_first", block_size=blocksize
    )


@converter("SpaceToDepth")
def space_to_depth(data: Output, *, blocksize: int, mode: str = "DCR") -> Made:
    return ops.SpaceToDepth(
        data, mode="depth_first" if _is_depth_first(mode) else "blocks_first", block_size=blocksize
    )


def _is_depth_first(mode: str) -> bool:
    return chosen("mode", mode, {"DCR": False, "CRD": True})


@converter("Trilu")
def triangle(data: Output, k: Output | None = None, *, upper: int = 1) -> Made:
    offsets = diagonal_offsets(data)
    limit = 0 if k is None else cast(k, i64)
    return ops.Select(offsets >= limit if upper else offsets <= limit, data, like(data, 0))


def diagonal_offsets(matrices: Output) -> Output:
    """For each position of the last two axes, its column minus its row."""
    return arange(size(matrices, -1)) - along(arange(size(matrices, -2)), 0, 2)
