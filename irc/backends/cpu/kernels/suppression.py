"""The greedy choice of non-maximum suppression. A box is compared with a vector of chosen ones at a time."""

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Target, Value, f32, i1, i32, i64, least
from irc.backends.cpu.kernels.tasks import aligned, share

_NUMBERS = 5
"""What is kept of a chosen box: its two corners and its area."""
_TASKS_PER_THREAD = 4


@frozen
class Suppression:
    """Its pointers, in order:

    - the boxes [batch, count, 4], each with its low corner first;
    - the greatest overlap that is allowed;
    - the candidates [batch, classes, count], best first, which end early at a -1;
    - the chosen ones [batch, classes, limit], and how many there are [batch, classes].
    """

    target: Target

    def plan(self, threads: Amount, batch: Amount, classes: Amount, count: Amount, limit: Amount) -> Plan:
        pitch = aligned(4 * (limit + self.target.lanes)) // 4
        tasks = least(batch * classes, threads * _TASKS_PER_THREAD, 1 + batch * classes * count // 1024)
        return Plan((tasks, batch * classes, classes, count, limit, pitch), tasks, 4 * _NUMBERS * pitch)

    def emit(self, b: Builder) -> None:
        boxes, allowed = b.pointer(f32), b.pointer(f32).load()
        candidates, chosen, totals = (b.pointer(i32) for _ in range(3))
        (tasks, rows, classes, count, limit, pitch), lanes = b.integers(6), b.target.lanes
        kept = [b.scratch.cast(f32) + pitch * number for number in range(_NUMBERS)]
        for row in b.range(*share(b.task, tasks, rows)):
            queue, images = candidates + row * count, boxes + row // classes * count * 4
            at, total = b.variable(b.value(0)), b.variable(b.value(0))

            def has_next() -> Value:
                return (queue + at.value).load(1, (at.value < count) & (total.value < limit), -1) >= 0  # noqa: B023

            with b.repeat(has_next):
                index = queue[at.value]
                box = [images[index.cast(i64) * 4 + corner] for corner in range(4)]
                box.append((box[2] - box[0]) * (box[3] - box[1]))
                first, is_free = b.variable(b.value(0)), b.variable(b.value(1, i1))
                with b.repeat(lambda: is_free.value & (first.value < total.value)):  # noqa: B023
                    mask = b.first_lanes(total.value - first.value, lanes)
                    others = [(numbers + first.value).load(lanes, mask) for numbers in kept]
                    is_free.value = ~(~(_overlap(box, others) <= allowed) & mask).any()
                    first.value += lanes
                for numbers, number in zip(kept, box, strict=True):
                    numbers[total.value] = number
                chosen[row * limit + total.value] = index
                at.value, total.value = at.value + 1, total.value + is_free.value.cast(i64)
            totals[row] = total.value.cast(i32)


def _overlap(box: list[Value], others: list[Value]) -> Value:
    """The intersection over the union."""
    height, width = (
        (others[axis + 2].at_most(box[axis + 2]) - others[axis].at_least(box[axis])).at_least(0)
        for axis in range(2)
    )
    shared = height * width
    return (shared > 0).select(shared / (others[4] + box[4] - shared), 0)
