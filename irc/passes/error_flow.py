"""Follows a rounding error from a value to the users that may amplify it."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.tensor.binary import Comparison
from irc.ops.tensor.elementwise import Elementwise
from irc.passes.exactness import PRODUCTS, has_learned_weights, peak, sample, scanned

QUANTIZERS = (ops.QuantizeLinear, ops.DynamicQuantizeLinear, ops.FakeQuantize, ops.FakeConvert)

_MAX_USES = 256
_LEAST_DAMPING_EPSILON = 5e-7

_STEPS = (ops.Floor, ops.Ceiling, ops.Round, ops.Sign, ops.Mod, ops.FloorMod, ops.Range, Comparison)
_POLES = (ops.Log, ops.Sqrt, ops.NormalizeL2, ops.GRN, ops.Opaque)
_STEEP = (ops.Asin, ops.Acos, ops.Acosh, ops.Atanh, ops.Sin, ops.Cos, ops.Tan, ops.Inverse)
_BLIND = (ops.IsNaN, ops.IsInf, ops.IsFinite, ops.MaxPool, ops.AdaptiveMaxPool, ops.Opaque)
"""Ops with an output that is not a float, and yet no step."""
_CANCELLING = (
    *(*PRODUCTS, ops.Add, ops.Subtract, ops.SquaredDifference, ops.BatchNormInference),
    *(ops.ReduceSum, ops.ReduceMean, ops.CumSum, ops.AvgPool, ops.Einsum),
    *(ops.Log, ops.LogSoftmax, ops.HardSigmoid, ops.HSigmoid, ops.HSwish),
)
"""Ops that can give 0 for inputs that are not, so that a relative error becomes an absolute one."""
_UNROUNDED = (
    *(ops.Abs, ops.Negative, ops.Relu, ops.Clamp, ops.Maximum, ops.Minimum),
    *(ops.Select, ops.Convert, ops.Result),
)


class Error(NamedTuple):
    """An error in `value`, as it reaches `user`."""

    user: Node
    value: Output
    size: float | None
    """The magnitude of which it is a rounding, after the user's scale. None while it is relative."""

    @property
    def is_stepped(self) -> bool:
        """Is the value rounded to a whole number, or compared?"""
        is_truncated = isinstance(self.user, ops.Convert) and not self.user.destination_type.is_float
        return is_truncated or isinstance(self.user, _STEPS)

    @property
    def is_discontinuous(self) -> bool:
        """A step, a quantizer, or a choice such as TopK's, in which exact ties are common."""
        user = self.user
        if isinstance(user, ops.Interpolate | ops.GridSample):
            is_data = self.value is user.inputs[0]
            return not is_data and (isinstance(user, ops.Interpolate) or user.mode == "nearest")
        if user.has_bodies or isinstance(user, _BLIND):
            return False
        chooses = any(output.element_type.is_integral for output in user.outputs[:2])
        return chooses or isinstance(user, (*_STEPS, *QUANTIZERS, ops.BitCast))

    @property
    def is_steep(self) -> bool:
        """Does the user have a zero or a pole away from 0, where a relative error is enough?"""
        return isinstance(self.user, _STEEP)

    @property
    def is_divisor(self) -> bool:
        user = self.user
        if isinstance(user, ops.Power):
            return user.a is self.value and (user.b.constant is None or bool(np.any(user.b.constant < 0)))
        return isinstance(user, ops.Divide) and user.b is self.value

    @property
    def is_at_pole(self) -> bool:
        """Is it absolute, where the user is infinitely steep or undefined at 0 or just below?"""
        user = self.user
        if self.size is None:
            return False
        if isinstance(user, ops.LayerNormalization | ops.RMSNormalization):
            return user.epsilon < _LEAST_DAMPING_EPSILON
        is_root = isinstance(user, ops.Power) and user.b.constant is not None and np.any(user.b.constant % 1)
        return bool(is_root) or self.is_divisor or isinstance(user, _POLES)


def reaches(
    origin: Output,
    size: float | None,
    is_harmful: Callable[[Error], bool],
    *,
    roundings: float = math.inf,
    elementwise: bool = False,
) -> bool:
    """Can an error in `origin` become one that `is_harmful`? With too many users to look at, it can.

    It is followed into and out of bodies, through at most `roundings` ops that round, and with
    `elementwise` only while it is moved or goes through elementwise ops.
    """
    pending, greatest, budget = deque([(origin, size, roundings)]), dict[Output, float](), _MAX_USES
    while pending:
        value, size, left = pending.popleft()
        if (budget := budget - len(value.uses)) < 0:
            return True
        for user, index in value.uses:
            if user.type_info.name == "ShapeOf" or (elementwise and not _is_local(user)):
                continue
            grown = None if size is None else size * _gain(user, value)
            if is_harmful(Error(user, value, grown)):
                return True
            is_free = bool(user.moves) or user.has_bodies or isinstance(user, _UNROUNDED)
            if not (left or is_free) or _buries(user, is_relative=size is None):
                continue
            if grown is None and isinstance(user, _CANCELLING):
                grown = _cancellable(user, value)
            for output in _successors(user, index):
                # A second path is worth following only if it brings a much larger error.
                weight = 1.0 if grown is None else 4 + grown
                if output.element_type.is_float and weight > 2 * greatest.get(output, 0):
                    greatest[output] = weight
                    pending.append((output, grown, left if is_free else left - 1))
    return False


def _is_local(user: Node) -> bool:
    """Does each element of its result come from one element of each input?"""
    is_elementwise = isinstance(
        user, Elementwise | ops.BatchNormInference | ops.Range | ops.Call | ops.Result
    )
    return is_elementwise or bool(user.moves) or user.has_bodies


def _successors(user: Node, index: int) -> list[Output]:
    if isinstance(user, ops.Result):
        body = user.function
        if body is None or body.owner is None:
            return []
        repeats = not isinstance(body.owner, ops.If | ops.Call)
        return [*body.owner.outputs, *(parameter.output() for parameter in body.parameters if repeats)]
    if isinstance(user, ops.Call):
        return [user.body.parameters[index].output(), *(() if user.has_bodies else user.outputs)]
    if not user.has_bodies:
        return user.outputs
    from_end = len(user.inputs) - index  # A node's last inputs are its bodies' last Parameters.
    return [body.parameters[-from_end].output() for body in user.bodies if from_end <= len(body.parameters)]


def _constant_peak(user: Node) -> float | None:
    array = next((source.constant for source in user.inputs[:2] if source.constant is not None), None)
    return None if array is None else peak(scanned(array))


def _cancellable(total: Node, value: Output) -> float:
    """How large the terms are that may cancel: as a constant among them, or else near 1."""
    shift = _constant_peak(total) if isinstance(total, ops.Add | ops.Subtract) else None
    if isinstance(total, ops.BatchNormInference) and total.mean.constant is not None:
        shift = max(peak(total.mean.constant), 1.0)
    return (1.0 if shift is None else shift) * _gain(total, value)


def _gain(user: Node, value: Output) -> float:
    """The greatest factor that `user` puts on `value`. A variable factor counts as 1, a divisor as tiny."""
    with np.errstate(all="ignore"):
        if isinstance(user, ops.Divide) and user.a is value:
            divisor = user.b.constant
            return math.inf if divisor is None else peak(1 / scanned(divisor).astype(np.float64))
        if isinstance(user, ops.BatchNormInference):
            gamma, variance = user.gamma.constant, user.variance.constant
            if gamma is not None and variance is not None:
                return peak(gamma.astype(np.float64) / np.sqrt(variance.astype(np.float64) + user.epsilon))
    return (_constant_peak(user) or 1.0) if isinstance(user, (ops.Multiply, *PRODUCTS)) else 1.0


def _buries(node: Node, *, is_relative: bool) -> bool:
    """Is its own rounding as large? An exact zero, which only an absolute error spoils, needs a bias too."""
    if isinstance(node, PRODUCTS):
        uses = node.outputs[0].uses
        add = next(iter(uses)).node if len(uses) == 1 else None
        biases = [source.constant for source in add.inputs] if isinstance(add, ops.Add) else []
        is_biased = any(bias is not None and len(set(sample(bias).tolist())) > 1 for bias in biases)
        return (is_relative or is_biased) and has_learned_weights(node)
    return isinstance(node, (ops.MVN, ops.GroupNormalization, ops.ScaledDotProductAttention, *QUANTIZERS))
