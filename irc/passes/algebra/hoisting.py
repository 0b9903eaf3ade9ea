"""Does the work that follows each part of a Split once, on the whole."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.errors import ValidationError
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.symint import product
from irc.ops.tensor.elementwise import Elementwise
from irc.ops.tensor.joining import SplitBase
from irc.ops.tensor.reshaping import Relabelling
from irc.passes.algebra.operands import (
    broadcasts,
    editable,
    fitted,
    is_same,
    other_input,
    rebuilt,
    sole_user,
    stored,
)
from irc.passes.algebra.regions import IMPOSSIBLE
from irc.passes.algebra.reshapes import computed, reshaping
from irc.passes.algebra.transposes import composed, inverse, order_of, transposed
from irc.rewrite import Decline, Replacement, match, rule

_MAX_JOINED_SIZE = 1 << 16
_NEUTRAL: dict[type[Node], float] = {ops.Add: -0.0, ops.Multiply: 1.0}


def split_into(whole: Output, axis: int, lengths: Sequence[int]) -> list[Output]:
    """`whole` in parts of the given lengths."""
    if len(set(lengths)) == 1:
        return ops.Split(whole, axis, num_splits=len(lengths)).outputs
    return ops.VariadicSplit(whole, axis, list(lengths)).outputs


def _parts(node: SplitBase) -> tuple[int, list[int], list[Node | None]] | None:
    """The axis, the static length of each part, and the node that alone reads each."""
    axis = node.known_axis(node.axis, node.data.rank)
    if (
        axis is None
        or len(node.outputs) < 2
        or not all(p.partial_shape[axis].is_static for p in node.outputs)
    ):
        return None
    return axis, [int(p.partial_shape[axis]) for p in node.outputs], [sole_user(p) for p in node.outputs]


def _joined(operands: Sequence[Output], parts: Sequence[Output], axis: int) -> Output | None:
    """One operand for the whole of a Split, given one for each part that does not enlarge the part."""
    first, rank = operands[0], len(parts[0].partial_shape)
    is_uniform = first.rank is not None and first.partial_shape.padded(rank)[axis] == 1
    if is_uniform and all(is_same(operand, first) for operand in operands):
        return first
    arrays = [
        None if (a := editable(o)) is None else fitted(a, p) for o, p in zip(operands, parts, strict=True)
    ]
    if known := [array for array in arrays if array is not None]:
        return _side_by_side(known, parts, axis) if len(known) == len(arrays) else None
    # The scale of a quantized product is that of its input times that of each column.
    products = [o.node for o in operands if isinstance(o.node, ops.Multiply) and len(o.uses) == 1]
    for shared in first.node.inputs if len(products) == len(operands) else ():
        factors = [other_input(node, shared) for node in products if shared in node.inputs]
        if shared.rank == 0 and len(factors) == len(parts) and all(stored(f) is not None for f in factors):
            return None if (joined := _joined(factors, parts, axis)) is None else shared * joined
    return None


def _side_by_side(arrays: Sequence[Array], parts: Sequence[Output], axis: int) -> Output | None:
    shared = np.broadcast_shapes(*((*a.shape[:axis], 1, *a.shape[axis + 1 :]) for a in arrays))
    shapes = [(*shared[:axis], int(part.partial_shape[axis]), *shared[axis + 1 :]) for part in parts]
    if np.prod(shared) * sum(shape[axis] for shape in shapes) > _MAX_JOINED_SIZE:
        return None
    whole = np.concatenate([np.broadcast_to(a, shape) for a, shape in zip(arrays, shapes, strict=True)], axis)
    return ops.Constant(whole.reshape(-1) if whole.size == whole.shape[-1] else whole).output()


def _alike(parts: Sequence[Output]) -> dict[Output, Node]:
    """The most parts that go through the same elementwise op in the same position, with that node."""
    groups: dict[object, dict[Output, Node]] = {}
    for part in parts:
        user = next(iter(part.uses)).node if part.uses else None
        if isinstance(user, Elementwise) and user.output().partial_shape == part.partial_shape:
            places = [source is part for source in user.inputs]
            key = (
                type(user),
                user.attribute_key(),
                user.layout,
                *(sorted if user.is_commutative else list)(places),
            )
            if sum(places) == len(part.uses):
                groups.setdefault(key, {})[part] = user
    return max(groups.values(), key=len, default={})


@rule(match(SplitBase, "x"))
def hoist_elementwise_above_split(node: SplitBase, x: Output) -> Replacement:
    """An elementwise op on every part is one op on the whole. A part without a bias gets a neutral one."""
    if (found := _parts(node)) is None or len(users := _alike(node.outputs)) < 2:
        return None
    (axis, lengths, _), (first, model) = found, next(iter(users.items()))
    rows = {part: [source for source in user.inputs if source is not part] for part, user in users.items()}
    if len(rows) < len(lengths):
        if type(model) not in _NEUTRAL or not all(
            row and stored(row[0]) is not None for row in rows.values()
        ):
            return Decline("only some of the parts go through the op")
        neutral = ops.Constant(np.array(_NEUTRAL[type(model)]), x.element_type).output()
        rows = {part: rows.get(part, [neutral]) for part in node.outputs}
    joined = [_joined(column, node.outputs, axis) for column in zip(*rows.values(), strict=True)]
    inputs = [v for v in joined if v is not None and (broadcasts(model) or v.partial_shape.size == 1)]
    if len(inputs) < len(joined):
        return Decline("the other operands cannot be joined")
    inputs = [x if source is first else inputs.pop(0) for source in model.inputs]
    pairs = zip(node.outputs, split_into(rebuilt(model, inputs).output(), axis, lengths), strict=True)
    return {users[old].output() if old in users else old: new for old, new in pairs}


@rule(match(SplitBase))
def hoist_transposes_above_split(node: SplitBase) -> Replacement:
    """The Transpose that most parts go through is done once on the whole."""
    if (found := _parts(node)) is None:
        return None
    axis, lengths, users = found
    orders = {user: tuple(order) for user in users if user is not None and (order := order_of(user))}
    if len(orders) < len(users):
        return None
    [(common, count)] = Counter(orders.values()).most_common(1)
    if count < 2:
        return Decline("the parts have different orders")
    parts = split_into(transposed(node.data, common), common.index(axis), lengths)
    return {
        user.output(): transposed(part, composed(inverse(common), order))
        for (user, order), part in zip(orders.items(), parts, strict=True)
    }


@rule(match(SplitBase))
def hoist_reshapes_above_split(node: SplitBase) -> Replacement:
    """Reshapes of the parts that keep the split axis at the head of an axis are one reshape of the whole."""
    if (found := _parts(node)) is None:
        return None
    users = [user for user in found[2] if isinstance(user, Relabelling) and user.output().rank]
    shapes = [user.output().partial_shape for user in users]
    if len(users) < len(node.outputs) or len({shape.rank for shape in shapes}) > 1:
        return None
    if (placed := _head_axis(node.data.partial_shape, found[0], shapes)) is None:
        return Decline("the shapes do not lie side by side")
    axis, lengths = placed
    if (whole := _reshaped_like(users, node.data, shapes[0].replaced(axis, sum(lengths)), axis)) is None:
        return Decline("no target gives the shape of the whole")
    return {user.output(): part for user, part in zip(users, split_into(whole, axis, lengths), strict=True)}


def _head_axis(
    source: PartialShape, split: int, shapes: Sequence[PartialShape]
) -> tuple[int, list[int]] | None:
    """The axis of `shapes` along which they join to a reshape of `source`, and their sizes along it."""
    for axis in reversed(range(len(shapes[0]))):
        lengths = [int(shape[axis]) for shape in shapes if shape[axis].is_static]
        wholes = [shape.replaced(axis, sum(lengths)) for shape in shapes]
        agree = len(lengths) == len(shapes) and all(map(wholes[0].same_as, wholes))
        if (
            agree
            and product(wholes[0][:axis]).same_as(product(source[:split]))
            and wholes[0].size.same_as(source.size)
        ):
            return axis, lengths
    return None


def _reshaped_like(users: Sequence[Node], x: Output, shape: PartialShape, axis: int) -> Output | None:
    """`x` in `shape`, which is that of the reshapes `users` but for its size along `axis`."""
    model, function = users[0], users[0].function
    assert function is not None
    if isinstance(model, ops.Reshape) and (target := model.shape.ints()) is not None and target[axis] > 0:
        target[axis] = int(shape[axis])
        with suppress(ValidationError):
            if (twin := rebuilt(model, [x, target]).output()).partial_shape.same_as(shape):
                return twin
    way = reshaping(x.partial_shape, shape, function, computed(model))
    return None if way is IMPOSSIBLE else way.make(x)


RULES = [hoist_elementwise_above_split, hoist_reshapes_above_split, hoist_transposes_above_split]
