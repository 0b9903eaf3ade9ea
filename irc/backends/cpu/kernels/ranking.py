"""Finds the least keys of each row, in order. Sorting is the case in which all are wanted.

An *item* is a key above its position in one integer, so that of equal keys the earlier comes first.
"""

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Pointer, Target, Type, Value, i32, i64, least
from irc.backends.cpu.kernels.tasks import aligned, share, task_count

_SPARE_ITEMS = 32
"""Candidates gather until there are twice as many as are wanted, and these, before the worst are dropped."""


@frozen
class MergeSort:
    """Sorts as many items as its task says. Its pointers are the items, and as much spare room."""

    item: Type

    def emit(self, b: Builder) -> None:
        items, spare, count = b.pointer(self.item), b.pointer(self.item), b.task
        source, target, width = b.variable(items), b.variable(spare), b.variable(b.value(1))
        with b.repeat(lambda: width.value < count):
            for start in b.range(0, count, 2 * width.value):
                middle, end = ((start + runs * width.value).at_most(count) for runs in (1, 2))
                _merge(source.value, target.value, start, middle, end)
            source.value, target.value, width.value = target.value, source.value, 2 * width.value
        for at in b.range(source.value.as_integer().eq(spare.as_integer()).select(count, 0)):
            items[at] = spare[at]


def _merge(source: Pointer, target: Pointer, start: Value, middle: Value, end: Value) -> None:
    """No branch depends on the keys, since it would be mispredicted half of the time."""
    b = source.b
    left, right = b.variable(start), b.variable(middle)
    with b.repeat(lambda: (left.value < middle) & (right.value < end)):
        first, second = source[left.value], source[right.value]
        target[left.value + right.value - middle] = first.at_most(second)
        step = (second < first).cast(i64)
        left.value, right.value = left.value + 1 - step, right.value + step
    done, rest = left.value + right.value - middle, (left.value < middle).select(left.value, right.value)
    for at in b.range(end - done):
        target[done + at] = source[rest + at]


@frozen
class Ranking:
    """Its pointers are the keys [rows, length], and the positions [rows, wanted] as i32."""

    target: Target
    bits: int
    skips_greatest: bool

    def plan(self, threads: Amount, rows: Amount, length: Amount, wanted: Amount) -> Plan:
        room = aligned(self.bits // 4 * (least(2 * wanted + _SPARE_ITEMS, length) + self.target.lanes))
        tasks = task_count(threads, rows, length + 64 * wanted)
        return Plan((tasks, rows, length, wanted, room), tasks, 2 * room)

    def emit(self, b: Builder) -> None:
        key, item, lanes = Type("i", self.bits), Type("i", 2 * self.bits), b.target.lanes
        all_keys, positions = b.pointer(key), b.pointer(i32)
        tasks, rows, length, wanted, room = b.integers(5)
        items, spare = b.scratch.cast(item), (b.scratch + room).cast(item)
        greatest = (1 << self.bits - 1) - 1
        for row in b.range(*share(b.task, tasks, rows)):
            keys, taken = all_keys + row * length, b.value(0) if self.skips_greatest else wanted
            count = b.variable(taken)
            bound = b.variable(b.value(greatest if self.skips_greatest else ~greatest, key))
            for at in b.range(taken):
                items[at] = keys[at].cast(item) << self.bits | at.cast(item)
                bound.value = bound.value.at_least(keys[at])
            for first in b.range(taken, length, lanes):
                some = (keys + first).load(lanes, b.first_lanes(length - first, lanes), greatest)
                with b.when((some < bound.value).any()):
                    for at in b.range(first, (first + lanes).at_most(length)):
                        items[count.value] = keys[at].cast(item) << self.bits | at.cast(item)
                        count.value += (keys[at] < bound.value).cast(i64)
                    with b.when(count.value >= 2 * wanted + _SPARE_ITEMS):
                        b.run(MergeSort(item), count.value, items, spare)
                        count.value, bound.value = wanted, (items[wanted - 1] >> self.bits).cast(key)
            b.run(MergeSort(item), count.value, items, spare)
            for at in b.range((count.value + 1).at_most(wanted)):
                positions[row * wanted + at] = (at < count.value).select(items[at].cast(i32), -1)
