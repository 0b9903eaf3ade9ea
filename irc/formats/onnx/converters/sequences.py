"""Sequences whose length is known while reading, which become their items; and optional tensors."""

from irc import ops
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.common import Made, fixed, fixed_ints, ints, length_of, type_of
from irc.formats.onnx.converters.registry import Items, converter
from irc.formats.onnx.types import element_type

_MOST_ITEMS = 1024
"""A longer sequence stays a sequence, so that a chain of insertions costs linear time."""


def _items(values: list[Output], like: Items | Output) -> Items:
    _check_length(len(values))
    return Items(values, like.element_type)


def _check_length(count: int) -> None:
    if count > _MOST_ITEMS:
        raise UnsupportedError(f"the sequence has more than {_MOST_ITEMS} items")


def _index(position: Output, count: int, slots: int) -> int:
    [index] = fixed_ints(position, "the position")
    if not -count <= index < slots:
        raise ValidationError(f"position {index} is out of range for a sequence of {count}")
    return index + count * (index < 0)


@converter("SequenceEmpty")
def empty(*, dtype: int = 1) -> Items:
    return Items([], element_type(dtype))


@converter("SequenceConstruct")
def construct(first: Output, *rest: Output) -> Items:
    type_of(first)
    return _items([first, *rest], first)


@converter("SplitToSequence")
def split_to_sequence(
    data: Output, split: Output | None = None, *, axis: int = 0, keepdims: int = 1
) -> Items:
    type_of(data)
    if split is not None and split.rank != 0:
        _check_length(length_of(split))
        return _items(ops.VariadicSplit(data, axis, split).outputs, data)
    [step] = [1] if split is None else fixed_ints(split, "the length of a part")
    if step <= 0:
        raise ValidationError("the length of a part must be positive")
    count, rest = divmod(length_of(data, axis), step)
    _check_length(count)
    lengths = [step] * count + [rest] * (rest > 0)
    parts = ops.VariadicSplit(data, axis, ints(lengths)).outputs if lengths else []
    if split is None and not keepdims:
        parts = [ops.Squeeze(part, [axis]).output() for part in parts]
    return _items(parts, data)


@converter("SequenceInsert")
def insert(items: Items, value: Output, position: Output | None = None) -> Items:
    index = len(items) if position is None else _index(position, len(items), len(items) + 1)
    return _items([*items[:index], value, *items[index:]], items)


@converter("SequenceErase")
def erase(items: Items, position: Output | None = None) -> Items:
    index = _index(ints([-1]) if position is None else position, len(items), len(items))
    return _items([*items[:index], *items[index + 1 :]], items)


@converter("SequenceAt", in_parts=True)
def at(items: Items, position: Output) -> Made:
    is_stack = items and all(item.partial_shape.same_as(items[0].partial_shape) for item in items)
    if is_stack and fixed(position) is None and position.rank == 0:
        return ops.Gather(concat_from_sequence(items, axis=0, new_axis=1), position, 0)
    return items[_index(position, len(items), len(items))]


@converter("SequenceLength", in_parts=True)
def length(items: Items) -> Made:
    return ops.Constant(len(items))


@converter("ConcatFromSequence", in_parts=True)
def concat_from_sequence(items: Items, *, axis: int, new_axis: int = 0) -> Made:
    return ops.Concat([ops.Unsqueeze(item, [axis]) for item in items] if new_axis else items, axis)


@converter("OptionalHasElement")
def has_element(value: Output | None = None) -> Made:
    return ops.Constant(value is not None and _present(value) is value)


@converter("OptionalGetElement")
def get_element(value: Output) -> Made:
    return ops.Identity(_present(value))


def _present(value: Output) -> Output:
    if type_of(value).description.startswith("optional"):
        raise UnsupportedError("irc cannot compute with an optional value")
    return value
