"""Sequences and optional values. At run time each is a vector of objects, and an optional has at most one."""

from typing import Any

import numpy as np

from irc.core.containers import boxed
from irc.core.element_type import INTEGER, Array, ElementType, boolean, dynamic, i64
from irc.core.fields import In, InList, OptionalIn, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import UNKNOWN_SIZE
from irc.core.values import set_envelope


class Collection(Node):
    """No Constant can hold a sequence, so these are never computed ahead of time."""

    in_opsets, widens_floats, keeps_types = False, False, True

    @property
    def can_precompute(self) -> bool:
        return False

    def expect(self, value: Output, constructor: str) -> None:
        kind = value.element_type
        fits = kind is dynamic or kind.description.startswith(constructor + "(")
        self.check(fits, f"%{value.label} is {kind}, and no {constructor}(...)")

    def check_position(self, position: Output | None) -> None:
        if position is not None:
            self.common_type(position, kinds=INTEGER)
            self.check(position.partial_shape.size.compatible(1), "the position must be one element")


class Reading(Collection, kw_only=True):
    """Gives what a collection holds. Its type does not tell the items' rank, so `item_rank` may."""

    item_type: ElementType
    item_rank: int | None = None

    def checked(self, item: Any) -> Any:
        if self.item_rank not in (None, item.ndim):
            raise ValueError(f"an item has the rank {item.ndim}, not {self.item_rank}")
        return item


def _index(position: Array, count: int, slots: int) -> int:
    if not -count <= (index := int(position.item())) < slots:
        raise IndexError(f"position {index} is out of range for a sequence of {count}")
    return index + count * (index < 0)


@op("SequenceConstruct")
class SequenceConstruct(Collection):
    """A sequence of any number of `items`."""

    items: InList
    sequence_type: ElementType

    def validate_and_infer_types(self) -> None:
        self.common_type(*self.items)
        self.set_output_type(0, self.sequence_type, None)

    def compute(self, items: list[Array]) -> Array:
        return boxed(map(np.array, items))


@op("SplitToSequence")
class SplitToSequence(Collection):
    """The parts of `data` along `axis`. `split` is a list of lengths, or one length for all but the last.

    Without it each part has the length 1, and unless `keep_dims` lacks the axis.
    """

    data: In
    split: OptionalIn = optional()
    sequence_type: ElementType = dynamic
    axis: int = 0
    keep_dims: bool = True

    @property
    def drops_axis(self) -> bool:
        return self.split is None and not self.keep_dims

    def validate_and_infer_types(self) -> None:
        if self.data.rank is not None:
            self.normal_axis(self.axis, self.data.rank)
        if self.split is not None:
            self.common_type(self.split, kinds=INTEGER)
        self.set_output_type(0, self.sequence_type, None)

    def compute(self, data: Array, split: Array | None) -> Array:
        size, given = data.shape[self.axis], np.array(1) if split is None else split
        if not (given > 0 if given.ndim == 0 else given.min(initial=0) >= 0 and given.sum() == size):
            raise ValueError(f"a size of {size} cannot be split by {given.tolist()}")
        ends = np.arange(0, size, int(given)) + given if given.ndim == 0 else given.cumsum()
        parts = np.split(data, ends, self.axis)[:-1]
        return boxed(np.array(part.squeeze(self.axis) if self.drops_axis else part) for part in parts)


@op("SequenceInsert")
class SequenceInsert(Collection):
    """`sequence` with `item` before `position`, by default at the end."""

    sequence: In
    item: In
    position: OptionalIn = optional()

    def validate_and_infer_types(self) -> None:
        self.expect(self.sequence, "seq")
        self.check_position(self.position)
        self.set_output_type(0, self.sequence.element_type, None)

    def compute(self, sequence: Array, item: Array, position: Array | None) -> Array:
        at = len(sequence) if position is None else _index(position, len(sequence), len(sequence) + 1)
        return np.concatenate([sequence[:at], boxed([item.copy()]), sequence[at:]])


@op("SequenceErase")
class SequenceErase(Collection):
    """`sequence` without the item at `position`, by default the last."""

    sequence: In
    position: OptionalIn = optional()

    def validate_and_infer_types(self) -> None:
        self.expect(self.sequence, "seq")
        self.check_position(self.position)
        self.set_output_type(0, self.sequence.element_type, None)

    def compute(self, sequence: Array, position: Array | None) -> Array:
        count = len(sequence)
        return np.delete(sequence, _index(np.array(-1) if position is None else position, count, count))


@op("SequenceAt")
class SequenceAt(Reading):
    """The item at `position`, which may count from the end."""

    sequence: In
    position: In

    def validate_and_infer_types(self) -> None:
        self.expect(self.sequence, "seq")
        self.check_position(self.position)
        self.set_output_type(0, self.item_type, PartialShape.of_rank(self.item_rank))

    def compute(self, sequence: Array, position: Array) -> Array:
        return np.array(self.checked(sequence[_index(position, len(sequence), len(sequence))]))


@op("SequenceLength")
class SequenceLength(Collection):
    """The number of items."""

    sequence: In

    def validate_and_infer_types(self) -> None:
        self.expect(self.sequence, "seq")
        self.set_output_type(0, i64, [])
        set_envelope(self.output(), UNKNOWN_SIZE)

    def compute(self, sequence: Array) -> Array:
        return np.array(len(sequence))


@op("ConcatFromSequence")
class ConcatFromSequence(Reading):
    """The items, joined along `axis`. With `new_axis` they are stacked."""

    sequence: In
    axis: int
    new_axis: bool = False

    def validate_and_infer_types(self) -> None:
        self.expect(self.sequence, "seq")
        rank = None if self.item_rank is None else self.item_rank + self.new_axis
        if rank is not None:
            self.normal_axis(self.axis, rank)
        self.set_output_type(0, self.item_type, PartialShape.of_rank(rank))

    def compute(self, sequence: Array) -> Array:
        items = list(map(self.checked, sequence))
        return np.stack(items, self.axis) if self.new_axis else np.concatenate(items, self.axis)


@op("Optional")
class Optional(Collection):
    """An optional value that holds `value`, or nothing without one."""

    value: OptionalIn = optional()
    optional_type: ElementType = dynamic

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, self.optional_type, None)

    def compute(self, value: Array | None) -> Array:
        return boxed([] if value is None else [value.copy()])


@op("OptionalHasElement")
class OptionalHasElement(Collection):
    """Whether an optional value holds anything."""

    value: In

    def validate_and_infer_types(self) -> None:
        self.expect(self.value, "optional")
        self.set_output_type(0, boolean, [])

    def compute(self, value: Array) -> Array:
        return np.array(len(value) > 0)


@op("OptionalGetElement")
class OptionalGetElement(Reading):
    """What an optional value holds. It is an error if that is nothing."""

    value: In

    def validate_and_infer_types(self) -> None:
        self.expect(self.value, "optional")
        self.set_output_type(0, self.item_type, PartialShape.of_rank(self.item_rank))

    def compute(self, value: Array) -> Array:
        if not len(value):
            raise ValueError("the optional value is empty")
        return np.array(self.checked(value[0]))


@op("ZipMap")
class ZipMap(Collection):
    """A sequence with a dict for each row of `scores`, by the `labels` of its columns."""

    scores: In
    labels: In
    sequence_type: ElementType

    def validate_and_infer_types(self) -> None:
        self.equal_size(self.scores.partial_shape[-1], self.ranked(self.labels, 1)[0], "scores and labels")
        self.set_output_type(0, self.sequence_type, None)

    def compute(self, scores: Array, labels: Array) -> Array:
        keys = labels.tolist()
        return boxed(dict(zip(keys, row, strict=True)) for row in scores.reshape(-1, len(keys)).tolist())
