"""Recognises LayerNormalization and RMSNormalization."""

import numpy as np

from irc import ops
from irc.core.node import Node
from irc.core.output import Output
from irc.core.symint import product
from irc.passes.algebra.operands import other_input, rebuilt, sole_user, stored
from irc.passes.fusion.polynomial import FUSED_TYPES, scalar
from irc.passes.rounding import noise_refusal
from irc.rewrite import Decline, Replacement, const, either, match, rule

Normalization = ops.LayerNormalization | ops.RMSNormalization

_MAX_ONES = 1 << 15
_ROOTS = (ops.Sqrt, ops.Power, ops.Divide)


def _first_axis(axes: list[int] | None, x: Output) -> int | None:
    """The first of `axes`, from the end, if they are the last axes of `x` and have a modest static size."""
    if not axes or not x.rank or x.element_type not in FUSED_TYPES:
        return None
    are_last = sorted(axis % x.rank for axis in axes) == list(range(x.rank - len(axes), x.rank))
    count = product(x.partial_shape[-len(axes) :])
    return -len(axes) if are_last and count.is_static and 0 < count.min <= _MAX_ONES else None


def _plain(kind: type[Normalization], x: Output, axis: int, epsilon: float) -> Normalization:
    ones = np.ones([int(size) for size in x.partial_shape[axis:]], x.element_type.dtype)
    return kind(x, ones, axis=axis, epsilon=epsilon)


def _mean(value: Output) -> tuple[Output, list[int] | None] | None:
    """What `value` is the mean of, and over which axes, which it keeps."""
    node = value.node
    return (node.data, node.reduced_axes) if isinstance(node, ops.ReduceMean) and node.keep_dims else None


def _rooted(value: Output) -> tuple[Output, float]:
    """`value` as a power of an earlier value, through roots and reciprocals that have no other use."""
    exponent = 1.0
    for _ in range(3):
        node = value.node
        if not isinstance(node, _ROOTS) or len(value.uses) > 1:
            break
        if isinstance(node, ops.Sqrt):
            value, exponent = node.data, exponent / 2
        elif isinstance(node, ops.Divide) and scalar(node.a, node.b) == 1:
            value, exponent = node.b, -exponent
        elif isinstance(node, ops.Power) and (power := scalar(node.b, node.a)) in (0.5, -0.5, -1):
            value, exponent = node.a, exponent * (power or 0)
        else:
            break
    return value, exponent


def _mean_square(value: Output, exponent: float) -> tuple[Node, list[int] | None, float] | None:
    """For `value` = (mean(square) + epsilon) ** exponent: the square's node, the axes and epsilon."""
    total, found = _rooted(value)
    if found != exponent or not isinstance(total.node, ops.Add) or len(total.uses) > 1:
        return None
    for average, extra in (total.node.inputs, total.node.inputs[::-1]):
        mean, epsilon = _mean(average), scalar(extra, average)
        if mean and epsilon is not None and epsilon >= 0 and len(average.uses) == len(mean[0].uses) == 1:
            return mean[0].node, mean[1], epsilon
    return None


def _is_square(node: Node, x: Output) -> bool:
    if isinstance(node, ops.SquaredDifference):
        return isinstance(x.node, ops.Subtract) and {*node.inputs} == {*x.node.inputs}
    if isinstance(node, ops.Power):
        return node.a is x and scalar(node.b, x) == 2
    return isinstance(node, ops.Multiply) and node.a is x and node.b is x


def _uncentred(x: Output, axes: list[int] | None) -> Output | None:
    """The value that `x` is less its mean over `axes`."""
    node = x.node
    if isinstance(node, ops.MVN) and not node.normalize_variance:
        same = _first_axis(node.axes.ints(), x) == _first_axis(axes, x)
        return node.data if same else None
    return node.a if isinstance(node, ops.Subtract) and _mean(node.b) == (node.a, axes) else None


@rule(match((ops.Divide, ops.Multiply), "x", match(_ROOTS, name="root")), changes_rounding=True)
def fuse_normalization(node: Node, x: Output, root: Node) -> Replacement:
    """x / sqrt(mean(x ** 2) + epsilon) is an RMSNormalization; if x is centred, a LayerNormalization."""
    found = _mean_square(root.output(), 0.5 if isinstance(node, ops.Divide) else -0.5)
    if found is None or not _is_square(found[0], x):
        return Decline("the divisor is not the root of a mean square plus a constant, or has other uses")
    square, axes, epsilon = found
    if (axis := _first_axis(axes, x)) is None:
        return Decline("the axes are not the last ones, have a dynamic size, or the type is f64")
    if refusal := noise_refusal(node.output()):
        return refusal
    source = _uncentred(x, axes) if all(use.node in (node, square) for use in x.uses) else None
    if source is None:
        return _plain(ops.RMSNormalization, x, axis, epsilon)
    return _plain(ops.LayerNormalization, source, axis, epsilon)


_FACTOR = match((ops.Multiply, *_ROOTS), name="factor")
_MEAN = match(ops.ReduceMean, "x", name="mean")


@rule(
    match(
        ops.Add,
        match(ops.Multiply, "x", _FACTOR, only_use=True),
        match(
            ops.Subtract,
            const(),
            match(ops.Multiply, _MEAN, _FACTOR, only_use=True),
            name="shift",
            only_use=True,
        ),
    ),
    changes_rounding=True,
)
def fuse_factored_normalization(
    node: Node, x: Output, mean: ops.ReduceMean, factor: Node, shift: ops.Subtract
) -> Replacement:
    """TensorFlow's x * f + (beta - mean * f), where f is gamma / sqrt(variance + epsilon)."""
    choices = [factor.inputs, factor.inputs[::-1]] if isinstance(factor, ops.Multiply) else []
    for root, gamma in choices if len(factor.output().uses) == 2 else ():
        found, axis = _mean_square(root, -0.5), _first_axis(mean.reduced_axes, x)
        if found and axis is not None and _mean(mean.output()) == (x, found[1]):
            square = found[0]
            centred = square.inputs[0]
            is_direct = isinstance(square, ops.SquaredDifference) and {*square.inputs} == {x, mean.output()}
            if is_direct or (_is_square(square, centred) and _uncentred(centred, found[1]) is x):
                plain = _plain(ops.LayerNormalization, x, axis, found[2])
                return noise_refusal(node.output()) or plain * gamma + shift.a
    return Decline("the factor is not gamma over the standard deviation along the last axes")


@rule(match(ops.MVN, "x"), changes_rounding=True)
def mvn_as_layer_normalization(node: ops.MVN, x: Output) -> Replacement:
    """An MVN over the last axes is a LayerNormalization."""
    axis = _first_axis(node.axes.ints(), x)
    if axis is None or not node.normalize_variance or node.eps_mode != "inside_sqrt":
        return Decline("it is another normalization, or over other axes")
    plain, user = _plain(ops.LayerNormalization, x, axis, node.eps), sole_user(node.output())
    if isinstance(user, ops.Multiply) and not _is_parameter(other_input(user, node.output()), plain):
        return Decline("its scale varies along other axes, as in an instance normalization")
    return plain


def _is_parameter(value: Output, norm: Normalization) -> bool:
    """Does `value` have the shape of the normalized axes, but for leading axes of size 1?"""
    shape, rank = norm.data.partial_shape, norm.data.rank
    if rank is None or value.rank is None or value.rank > rank:
        return False
    wanted = shape[norm.axis :]
    fits = value.partial_shape.padded(rank) == (*[1] * (rank - len(wanted)), *wanted)
    return fits and (value.rank <= len(wanted) or stored(value) is not None or _is_compressed(value))


def _is_compressed(value: Output) -> bool:
    return isinstance(value.node, ops.Convert) and isinstance(value.node.data.node, ops.Constant)


def _as_parameter(value: Output, norm: Normalization) -> Output:
    """`value` without leading axes of size 1."""
    if _is_compressed(value):
        return rebuilt(value.node, [_as_parameter(value.node.inputs[0], norm)]).output()
    shape = norm.data.partial_shape[norm.axis :]
    if value.constant is None or value.rank == len(shape):
        return value
    return ops.Constant(value.constant.reshape([int(size) for size in shape])).output()


@rule(
    either(
        match(
            ops.Multiply,
            match((ops.LayerNormalization, ops.RMSNormalization), name="norm", only_use=True),
            "term",
        ),
        match(ops.Add, match(ops.LayerNormalization, name="norm", only_use=True), "term"),
    ),
    changes_rounding=True,
)
def normalization_takes_parameter(node: Node, norm: Normalization, term: Output) -> Replacement:
    """A normalization that has no scale or no bias yet takes the one that follows it."""
    if len(norm.inputs) > 2 or not _is_parameter(term, norm):
        return Decline("it has a bias, or the operand does not have the shape of the normalized axes")
    if isinstance(node, ops.Add):
        return ops.LayerNormalization(
            norm.data, norm.scale, bias=_as_parameter(term, norm), **norm.attributes
        )
    if norm.scale.constant is None or not (norm.scale.constant == 1).all():
        return Decline("it has a scale")
    return rebuilt(norm, [norm.data, _as_parameter(term, norm)])


RULES = [
    fuse_normalization,
    fuse_factored_normalization,
    mvn_as_layer_normalization,
    normalization_takes_parameter,
]
