"""What the optimizer and the backends may change about a float result."""

from collections.abc import Iterator

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output

LONGEST_NARROW_SUM = 4096
"""More terms than this are not added one after another in f32."""
LONGEST_NARROW_PRODUCT = 32768
"""The same for the inner axis of a product with weights, whose terms have mixed signs."""

_FARTHEST_USER = 256
_SAMPLE, _FEW_MAGNITUDES, _FINEST_EXACT_STEP = 4096, 16, 2.0**-8
_LEAST_DAMPING_EPSILON = 5e-7

_PRODUCTS = (ops.MatMul, ops.Convolution, ops.GroupConvolution, ops.ConvolutionBackpropData)
_STEPS = (
    *(ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual),
    *(ops.Floor, ops.Ceiling, ops.Round, ops.Sign, ops.Mod, ops.FloorMod),
    *(ops.NonZero, ops.TopK, ops.Unique, ops.Bucketize, ops.SearchSorted, ops.BitCast),
)
_POLES = (ops.Log, ops.Sqrt, ops.Asin, ops.Acos, ops.Acosh, ops.Atanh, ops.Inverse, ops.NormalizeL2, ops.GRN)


def tolerates_noise(product: Node, weights: Array) -> bool:
    """May a product's error follow the size of an element's neighbours, as in Winograd's algorithm?

    A direct sum gives exact zeros and exact counts. Such an algorithm gives neither.
    """
    is_exact = _is_designed(weights) or _is_mask(product.inputs[0])
    return product.function is not None and not is_exact and not _reaches_amplifier(product.output())


def _is_designed(weights: Array) -> bool:
    """Are these weights for counting, shifting or differencing, and not learned ones?"""
    sample = np.abs(weights.flat[:: weights.size // _SAMPLE | 1].astype(np.float64))
    return len(np.unique(sample)) <= _FEW_MAGNITUDES or not np.any(sample % _FINEST_EXACT_STEP)


def _is_mask(value: Output) -> bool:
    while value.node.moves:
        value = value.node.inputs[0]
    return isinstance(value.node, ops.Convert) and not value.node.inputs[0].element_type.is_float


def _amplifies(user: Node, value: Output) -> bool:
    """Can the least change of `value` change what `user` gives by any amount?"""
    if isinstance(user, ops.Divide):
        return user.b is value
    if isinstance(user, ops.Power):
        exponent = user.b.constant
        return user.a is value and (exponent is None or not np.all((exponent >= 1) & (exponent % 1 == 0)))
    if isinstance(user, ops.Convert):
        return not user.destination_type.is_float
    if isinstance(user, ops.LayerNormalization | ops.RMSNormalization):
        return user.epsilon < _LEAST_DAMPING_EPSILON
    if isinstance(user, ops.Result):
        return user.function is not None and user.function.owner is not None
    return isinstance(user, (*_STEPS, *_POLES, ops.Opaque)) or user.has_bodies


def _buries_noise(node: Node) -> bool:
    """Does it round so much itself that no exact value comes through, as a layer with a bias does?"""
    if isinstance(node, _PRODUCTS):
        biases = [v.constant for add in node.users if isinstance(add, ops.Add) for v in add.inputs]
        learned = [bias for bias in biases if bias is not None and len(np.unique(bias)) > 1]
        return len(learned) == len(node.users)
    return isinstance(node, ops.MVN | ops.GroupNormalization | ops.QuantizeLinear | ops.FakeQuantize)


def _carried_on(user: Node) -> Iterator[Output]:
    if not _buries_noise(user):
        yield from (output for output in user.outputs if output.element_type.is_float)


def _reaches_amplifier(value: Output) -> bool:
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        for user in (use.node for use in value.uses):
            if _amplifies(user, value) or len(seen) > _FARTHEST_USER:
                return True
            pending += (fresh := [output for output in _carried_on(user) if output not in seen])
            seen.update(fresh)
    return False
