"""What is known of a value that is one of two, and the widening that makes loop inference end."""

import math
from collections.abc import Callable

import numpy as np

from irc.core.facts import Facts
from irc.core.output import Descriptor, Output, symbolic_array
from irc.core.shape import PartialShape
from irc.core.symint import SymInt, hull

Combine = Callable[[SymInt, SymInt], SymInt]


def either(a: Descriptor, b: Descriptor) -> Descriptor:
    """What holds for both `a` and `b`."""

    def both(x: SymInt, y: SymInt) -> SymInt:
        return hull([x, y])

    return _combined(a, b, both, both)


def widened(assumed: Descriptor, found: Descriptor, facts: Facts) -> Descriptor:
    """`assumed`, loosened to cover `found`. A bound that moves goes to its limit at once.

    Values stop at the ends of their type and not at infinity, since a loop can make them wrap.
    """

    def up_to(low: float, high: float) -> Combine:
        def widen(old: SymInt, new: SymInt) -> SymInt:
            if facts.resolve(old).same_as(new):
                return old
            return SymInt(old.min if old.min <= new.min else low, old.max if new.max <= old.max else high)

        return widen

    return _combined(assumed, found, up_to(0, math.inf), up_to(*assumed.element_type.range))


def _combined(a: Descriptor, b: Descriptor, sizes: Combine, values: Combine) -> Descriptor:
    kind, first, second = a.element_type, a.partial_shape, b.partial_shape
    if first.rank is None or first.rank != second.rank:
        shape = PartialShape()
    else:
        shape = PartialShape(map(sizes, first, second))
    if a.says_same(b) and a.constant is not None:
        return a
    if not (kind.is_integral and b.element_type is kind):
        return Descriptor(kind, shape)
    x, y = _reader(a).elements(), _reader(b).elements()
    if x is not None and y is not None and x.shape == y.shape:
        items = list(map(values, x.flat, y.flat))
        if all(item.is_static for item in items):
            return Descriptor(kind, shape, np.array([int(n) for n in items], kind.dtype).reshape(x.shape))
        return Descriptor(kind, shape, tracked=symbolic_array(items, x.shape))
    return Descriptor(kind, shape, envelope=values(_reader(a).bounds(), _reader(b).bounds()))


def _reader(known: Descriptor) -> Output:
    """An Output of no node, for the questions that only an Output answers."""
    output = Output.__new__(Output)
    output.descriptor = known
    return output
