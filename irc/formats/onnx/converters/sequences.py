"""Sequences and optional values. Where a sequence's items are known while reading, users take those."""

from irc import ops
from irc.core.containers import is_optional
from irc.core.element_type import ElementType
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.formats.onnx import types
from irc.formats.onnx.converters.registry import Items, converter
from irc.formats.onnx.protos import TypeProto
from irc.ops.idioms import Made, fixed, fixed_ints, ints, type_of

_MOST_ITEMS = 1024
"""A longer sequence's items are not tracked, so that a chain of insertions costs linear time."""


def _sequence_type(item: ElementType) -> ElementType:
    return types.value_type(types.sequence_of(item))


def _common_rank(values: list[Output]) -> int | None:
    ranks = {value.rank for value in values}
    return ranks.pop() if len(ranks) == 1 else None


def _listing(sequence: Made, known: list[Output]) -> Items:
    return Items(sequence.output(), known if len(known) <= _MOST_ITEMS else None, _common_rank(known))


def _index(items: Items, position: Output, spare: int = 0) -> int | None:
    """The position counted from the front, if it and the items are known."""
    if items.known is None or fixed(position) is None:
        return None
    [index], count = fixed_ints(position, "the position"), len(items.known)
    if not -count <= index < count + spare:
        raise ValidationError(f"position {index} is out of range for a sequence of {count}")
    return index + count * (index < 0)


@converter("SequenceEmpty")
def empty(*, dtype: int = 1) -> Items:
    return _listing(ops.SequenceConstruct([], _sequence_type(types.element_type(dtype))), [])


@converter("SequenceConstruct")
def construct(first: Output, *rest: Output) -> Items:
    return _listing(ops.SequenceConstruct([first, *rest], _sequence_type(type_of(first))), [first, *rest])


@converter("SplitToSequence")
def split_to_sequence(
    data: Output, split: Output | None = None, *, axis: int = 0, keepdims: int = 1
) -> Items:
    whole = ops.SplitToSequence(data, split, _sequence_type(type_of(data)), axis, bool(keepdims))
    if (lengths := _static_lengths(data, split, axis)) is None:
        return Items(whole.output(), None, None if data.rank is None else data.rank - whole.drops_axis)
    parts = ops.VariadicSplit(data, axis, lengths).outputs if lengths.shape[0] else []
    return _listing(
        whole, [ops.Squeeze(part, [axis]).output() for part in parts] if whole.drops_axis else parts
    )


def _static_lengths(data: Output, split: Output | None, axis: int) -> Output | None:
    """The list of the parts' lengths, if it is known to have a few."""
    if split is not None and split.rank != 0:
        return split if split.partial_shape.is_static and split.shape[0] <= _MOST_ITEMS else None
    if not data.partial_shape[axis].is_static or (split is not None and fixed(split) is None):
        return None
    [step] = [1] if split is None else fixed_ints(split, "the length of a part")
    if step <= 0:
        raise ValidationError("the length of a part must be positive")
    count, rest = divmod(int(data.partial_shape[axis]), step)
    return ints([step] * count + [rest] * (rest > 0)) if count <= _MOST_ITEMS else None


@converter("SequenceInsert")
def insert(items: Items, value: Output, position: Output | None = None) -> Items:
    whole, known = ops.SequenceInsert(items.value, value, position), items.known
    index = len(known or ()) if position is None else _index(items, position, spare=1)
    if known is None or index is None:
        return Items(whole.output(), None, value.rank if items.rank in (None, value.rank) else None)
    return _listing(whole, [*known[:index], value, *known[index:]])


@converter("SequenceErase")
def erase(items: Items, position: Output | None = None) -> Items:
    whole, index = (
        ops.SequenceErase(items.value, position),
        _index(items, ints([-1]) if position is None else position),
    )
    if items.known is None or index is None:
        return Items(whole.output(), None, items.rank)
    return _listing(whole, [*items.known[:index], *items.known[index + 1 :]])


@converter("SequenceAt", in_parts=True)
def at(items: Items, position: Output) -> Made:
    if known := items.known:
        if (index := _index(items, position)) is not None:
            return known[index]
        if position.rank == 0 and all(item.partial_shape.same_as(known[0].partial_shape) for item in known):
            return ops.Gather(concat_from_sequence(items, axis=0, new_axis=1), position, 0)
    return ops.SequenceAt(items.value, position, item_type=_held(items.value), item_rank=items.rank)


@converter("SequenceLength", in_parts=True)
def length(items: Items) -> Made:
    return ops.SequenceLength(items.value) if items.known is None else ops.Constant(len(items.known))


@converter("ConcatFromSequence", in_parts=True)
def concat_from_sequence(items: Items, *, axis: int, new_axis: int = 0) -> Made:
    if known := items.known:
        return ops.Concat([ops.Unsqueeze(item, [axis]) for item in known] if new_axis else known, axis)
    kind = _held(items.value)
    return ops.ConcatFromSequence(
        items.value, axis=axis, new_axis=bool(new_axis), item_type=kind, item_rank=items.rank
    )


def _held(collection: Output) -> ElementType:
    held = types.held_type(types.type_proto(type_of(collection)))
    if held is None or held.HasField("map_type"):
        raise UnsupportedError(f"irc cannot take an item out of {collection.element_type}")
    return types.value_type(held)


@converter("Optional")
def optional(items: Items | None = None, *, type: TypeProto | None = None) -> Items:
    if items is None:
        if type is None:
            raise ValidationError("it needs an input or a type")
        value, rank = None, types.item_rank(type)
    else:
        value, type = items.value, types.type_proto(type_of(items.value))
        rank = items.rank if value.element_type.kind == "opaque" else value.rank
    return Items(
        ops.Optional(value, types.value_type(TypeProto(optional_type={"elem_type": type}))).output(),
        None,
        rank,
    )


@converter("OptionalHasElement")
def has_element(value: Output | None = None) -> Made:
    if value is not None and is_optional(type_of(value)):
        return ops.OptionalHasElement(value)
    return ops.Constant(value is not None)


@converter("OptionalGetElement")
def get_element(items: Items) -> Made | Items:
    if not is_optional(type_of(items.value)):
        return items._replace(value=ops.Identity(items.value).output())
    if (kind := _held(items.value)).kind == "opaque":
        return Items(ops.OptionalGetElement(items.value, item_type=kind).output(), None, items.rank)
    return ops.OptionalGetElement(items.value, item_type=kind, item_rank=items.rank)
