"""Rules that turn the usual sequences into tensors.

A list that a Loop fills becomes the split of one tensor, and the users of a split then read that tensor.
"""

from collections.abc import Callable, Sequence

import numpy as np

from irc import ops
from irc.core.element_type import i64
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.surgery import copied
from irc.rewrite import Decline, Replacement, match, rule


def _size(value: Value, axis: int) -> Output:
    return ops.Gather(ops.ShapeOf(value), axis, 0).output()


def _moved(value: Node | Output, source: int, target: int) -> Output:
    order = list(range(len(value.output().partial_shape)))
    order.insert(target % len(order), order.pop(source))
    return ops.Transpose(value, order).output()


def _spans(split: ops.SplitToSequence) -> tuple[Output, Output]:
    """Where each part starts and ends. The last end may lie past the data."""
    lengths = ops.Constant(np.int64(1)) if split.split is None else ops.Convert(split.split, i64)
    if lengths.output().rank == 0:
        starts = ops.Range(np.int64(0), _size(split.data, split.axis), lengths, i64).output()
    else:
        starts = ops.CumSum(lengths, exclusive=True).output()
    return starts, starts + lengths


def _ranked_split(sequence: Output) -> ops.SplitToSequence | None:
    split = sequence.node
    return (
        split
        if isinstance(split, ops.SplitToSequence) and None not in (v.rank for v in split.inputs)
        else None
    )


@rule(match(ops.SequenceAt))
def item_of_split(node: ops.SequenceAt) -> Replacement:
    """An item of a split is a slice."""
    if (split := _ranked_split(node.sequence)) is None:
        return None
    position = ops.Reshape(node.position, np.zeros(0, np.int64))
    if split.drops_axis:
        return ops.Gather(split.data, position, split.axis)
    start, end = (ops.Unsqueeze(ops.Gather(span, position, 0), [0]) for span in _spans(split))
    return ops.Slice(split.data, start, end, [1], [split.axis])


@rule(match(ops.SequenceLength))
def length_of_split(node: ops.SequenceLength) -> Replacement:
    """The number of a split's parts follows from sizes."""
    split = _ranked_split(node.sequence)
    return None if split is None else _size(_spans(split)[0], 0)


@rule(match(ops.ConcatFromSequence))
def join_known_items(node: ops.ConcatFromSequence) -> Replacement:
    """Joining a split, or a list of known items, needs no sequence."""
    source = node.sequence.node
    if isinstance(source, ops.SequenceConstruct) and source.items:
        items = [ops.Unsqueeze(item, [node.axis]) if node.new_axis else item for item in source.items]
        return ops.Concat(items, node.axis)
    if (split := _ranked_split(node.sequence)) is None:
        return None
    rank = len(split.data.partial_shape)
    if not split.drops_axis:
        return split.data if not node.new_axis and (node.axis - split.axis) % rank == 0 else None
    if node.new_axis:
        return _moved(split.data, split.axis, node.axis)
    if rank < 2:
        return None
    axis = node.axis % (rank - 1)
    stack = _moved(split.data, split.axis, axis)
    sizes = [_size(stack, at) for at in range(rank)]
    sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
    return ops.Reshape(stack, ops.Concat([ops.Unsqueeze(size, [0]) for size in sizes], 0))


class _Rebuilt:
    """A Loop's parts over new Parameters, to which more can be added.

    `inside` may give a body's Parameter another value, made from ports that it adds.
    """

    def __init__(self, loop: ops.Loop, inside: Callable[["_Rebuilt", int], Output | None]) -> None:
        self.loop, self.carried, self.passed = loop, dict[Node, Value](), dict[Node, Value]()
        """The new Parameters, each with the value that it is given."""
        self._counters = [
            ops.Parameter(p.element_type, p.shape, name=p.name) for p in loop.body.parameters[:2]
        ]
        given = [port.output() for port in self._counters]
        for index, (port, value) in enumerate(zip(loop.body.parameters[2:], loop.values, strict=True)):
            twin = inside(self, index)
            if twin is None:
                twin = ops.Parameter(port.element_type, port.shape, name=port.name).output()
                (self.carried if index < loop.carried else self.passed)[twin.node] = value
            given.append(twin)
        ports = (port.output() for port in loop.body.parameters)
        self.twins = copied(
            [result.value.node for result in loop.body.results], dict(zip(ports, given, strict=True))
        )
        self.results: list[Value] = [self.twins[result.value] for result in loop.body.results]

    @staticmethod
    def port(ports: dict[Node, Value], value: Node | Output) -> Output:
        """A further carried or passed value, as the body sees it."""
        port = ops.Parameter(value.output().element_type, [None] * len(value.output().partial_shape))
        ports[port] = value
        return port.output()

    def outputs(self) -> list[Output]:
        ports = [
            port for port in (*self._counters, *self.carried, *self.passed) if isinstance(port, ops.Parameter)
        ]
        body, values = Function(self.results, ports, self.loop.body.name), self.carried | self.passed
        trips, condition = self.loop.trip_count, self.loop.condition
        return ops.Loop(trips, condition, list(values.values()), body, len(self.carried)).outputs


@rule(match(ops.Loop))
def split_inside_loop(node: ops.Loop) -> Replacement:
    """A body that reads a split gets the tensor instead, so that it can slice it."""
    splits = {
        at: split
        for at, v in enumerate(node.values)
        if at >= node.carried and (split := _ranked_split(v)) is not None
    }
    readers = (user for at in splits for user in node.body.parameters[2 + at].users)
    if (
        not splits
        or node.failure
        or node.body.sinks
        or not all(isinstance(user, _READERS) for user in readers)
    ):
        return None

    def inside(parts: _Rebuilt, index: int) -> Output | None:
        if index not in splits:
            return None
        split = splits[index]
        return split.clone_with_new_inputs([parts.port(parts.passed, v) for v in split.inputs]).output()

    return _Rebuilt(node, inside).outputs()


_READERS = (ops.SequenceAt, ops.SequenceLength)


def _appended(loop: ops.Loop, index: int) -> Output | None:
    """The item, if a carried list starts empty and each iteration does nothing with it but append."""
    first, last = loop.values[index].node, loop.body.results[1 + index].value
    port = loop.body.parameters[2 + index].output()
    if (
        not isinstance(first, ops.SequenceConstruct)
        or first.items
        or not isinstance(last.node, ops.SequenceInsert)
    ):
        return None
    is_alone = last.node.sequence is port and len(port.uses) == len(last.uses) == 1
    return (
        last.node.item
        if is_alone and last.node.position is None and last.node.item.rank is not None
        else None
    )


@rule(match(ops.Loop))
def collect_appended_items(node: ops.Loop) -> Replacement:
    """A list that the body appends to becomes a scan output or, if its items differ, a growing vector."""
    found = ((index, item) for index in range(node.carried) if (item := _appended(node, index)) is not None)
    if node.failure or node.body.sinks:
        return None
    reason = None
    for index, item in found:
        users = [use.node for use in node.outputs[index].uses]
        joins = {(u.axis, u.new_axis) if isinstance(u, ops.ConcatFromSequence) else None for u in users}
        if item.partial_shape.is_static or any(join and join[1] for join in joins):
            return _collected(node, index, item, None)
        if len(joins) == 1 and (join := joins.pop()) and item.rank:
            return _collected(node, index, item, join[0])
        reason = Decline("the items may differ in shape, and are not only joined")
    return reason


def _collected(loop: ops.Loop, index: int, item: Output, axis: int | None) -> Sequence[Output]:
    """The items are stacked, or else joined along `axis`."""
    kind, first = loop.values[index].element_type, loop.values[index]
    parts = _Rebuilt(
        loop, lambda _, at: first.node.clone_with_new_inputs([]).output() if at == index else None
    )
    item = parts.twins[item]
    del parts.results[1 + index]
    if axis is None:
        parts.results.append(item)
        *others, stack = parts.outputs()
        sequence: Node = ops.SplitToSequence(stack, None, kind, 0, False)
    else:
        rows, rank, end = _moved(item, axis, 0), len(item.partial_shape), len(parts.carried)
        flat = parts.port(parts.carried, ops.Constant(np.zeros(0, item.element_type.dtype)))
        shape = parts.port(parts.carried, ops.Constant(np.zeros(rank, np.int64)))
        longer = ops.ShapeOf(rows) + shape * np.eye(rank, dtype=np.int64)[0]
        parts.results[1 + end : 1 + end] = [ops.Concat([flat, ops.Reshape(rows, [-1])], 0), longer]
        outputs = parts.outputs()
        others, (elements, sizes) = outputs[:end] + outputs[end + 2 :], outputs[end : end + 2]
        sequence = ops.SequenceConstruct([_moved(ops.Reshape(elements, sizes), 0, axis)], kind)
    return [*others[:index], sequence.output(), *others[index:]]


RULES = [item_of_split, length_of_split, join_known_items, split_inside_loop, collect_appended_items]
