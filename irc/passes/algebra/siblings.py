"""Merges products of one input, such as Q, K and V, and the work that follows each of them."""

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
from irc.passes.algebra.linear import MAX_READERS, Linear, as_linear, bias_after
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
from irc.passes.algebra.reshapes import keeps_zeros, reshaping
from irc.passes.algebra.transposes import composed, inverse, order_of, transposed
from irc.rewrite import Decline, Replacement, match, rule

_MAX_MERGED_BYTES = 32 << 20
_MAX_JOINED_SIZE = 1 << 16
_NEUTRAL: dict[type[Node], float] = {ops.Add: -0.0, ops.Multiply: 1.0}


def _split(whole: Output, axis: int, lengths: Sequence[int]) -> list[Output]:
    if len(set(lengths)) == 1:
        return ops.Split(whole, axis, num_splits=len(lengths)).outputs
    return ops.VariadicSplit(whole, axis, list(lengths)).outputs


def _kind(linear: Linear) -> object:
    """Equal for products whose weights can lie side by side."""
    node, [axis] = linear.node, linear.output_axes
    shape = np.delete(linear.weights.shape, axis).tolist()
    zero = node.a_zero_point if isinstance(node, ops.MatMulInteger) else None
    zero_key = zero if zero is None or zero.constant is None else (zero.shape, zero.constant.tobytes())
    return type(node), node.attribute_key(), node.layout, linear.weights.dtype, shape, zero_key


def _is_split_into_heads(value: Output) -> bool:
    bias = bias_after(value)
    return isinstance(sole_user(value if bias is None else bias.output()), Relabelling)


def _weight_zeros(linear: Linear) -> Array | None:
    zeros = stored(linear.node.inputs[-1])
    return None if zeros is None or zeros.ndim > 1 else np.broadcast_to(zeros, linear.weights.shape[1])


@rule(match((ops.MatMul, ops.MatMulInteger, ops.Convolution), "x"), changes_rounding=True)
def merge_sibling_products(node: Node, x: Output) -> Replacement:
    """Products of one input with different weights are one product and a Split."""
    if not 1 < len(x.uses) <= MAX_READERS or (own := as_linear(node)) is None:
        return None
    others = [as_linear(user) for user, index in x.uses if index == 0 and type(user) is type(node)]
    group = [other for other in others if other and _kind(other) == _kind(own)]
    is_quantized = isinstance(node, ops.MatMulInteger)
    are_heads = all(_is_split_into_heads(member.node.output()) for member in group)
    if len(group) < 2 or not (is_quantized or are_heads or (len(group) > 2 and own.channel_axis < 0)):
        return Decline("the Split would cost what the merged product saves")
    if sum(member.weights.nbytes for member in group) > _MAX_MERGED_BYTES:
        return Decline("the weights are too large to copy")
    rest: list[Output | Array] = [*node.inputs[2:]]
    if isinstance(node, ops.MatMulInteger) and node.b_zero_point is not None:
        zeros = [array for member in group if (array := _weight_zeros(member)) is not None]
        if len(zeros) < len(group):
            return Decline("a zero point is not a constant for each column")
        rest[-1] = np.concatenate(zeros)
    [axis] = own.output_axes
    whole = rebuilt(node, [x, np.concatenate([member.weights for member in group], axis), *rest]).output()
    parts = _split(whole, own.channel_axis, [member.weights.shape[axis] for member in group])
    return {member.node.output(): part for member, part in zip(group, parts, strict=True)}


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
    pairs = zip(node.outputs, _split(rebuilt(model, inputs).output(), axis, lengths), strict=True)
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
    parts = _split(transposed(node.data, common), common.index(axis), lengths)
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
    return {user.output(): part for user, part in zip(users, _split(whole, axis, lengths), strict=True)}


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
    way = reshaping(x.partial_shape, shape, function, may_keep_zeros=any(map(keeps_zeros, users)))
    return None if way is IMPOSSIBLE else way.make(x)


def _span(node: Node) -> tuple[int, int, int] | None:
    """The axis, the start and the length of the one static run of positions that a node takes."""
    if isinstance(node, ops.Slice) and len(windows := node.windows() or {}) == 1:
        [(axis, taken)] = windows.items()
        if taken and taken.step == 1 and taken.start.is_static and taken.length.is_static:
            return axis, int(taken.start), int(taken.length)
    if isinstance(node, ops.Gather) and node.indices.partial_shape == (1,) and not node.batch_dims:
        picks, along = node.indices.ints(), node.known_axis(node.axis, node.data.rank)
        if picks and along is not None and picks[0] >= 0:
            return along, picks[0], 1
    return None


@rule(match((ops.Slice, ops.Gather), "x"))
def slices_into_split(node: Node, x: Output) -> Replacement:
    """Slices that take each position of an axis once are a Split."""
    if not 1 < len(x.uses) <= MAX_READERS or not x.element_type.is_float or not (own := _span(node)):
        return None
    axis, lengths = own[0], list[int]()
    spans = {user: span for user, index in x.uses if index == 0 and (span := _span(user)) and span[0] == axis}
    users = sorted(spans, key=spans.__getitem__)
    for _, start, length in map(spans.__getitem__, users):
        if start != sum(lengths) or not length:
            return Decline("the slices overlap or leave a gap")
        lengths.append(length)
    if len(users) < 2 or x.partial_shape[axis] != sum(lengths):
        return Decline("the slices do not provably cover the axis")
    return {user.output(): part for user, part in zip(users, _split(x, axis, lengths), strict=True)}


RULES = [
    merge_sibling_products,
    slices_into_split,
    hoist_elementwise_above_split,
    hoist_reshapes_above_split,
    hoist_transposes_above_split,
]
