"""The forms in which a model is compiled. Nearly always one is enough; a rare kind of feed gets its own."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from irc.core.function import Function
from irc.core.relaxation import Place, is_relied_on, loose_places, relaxed
from irc.core.symint import Dimension
from irc.core.terminals import Constant


class Variant(NamedTuple):
    """The defaults assume the usual in four cases where the unusual would spoil the program for everyone."""

    is_relaxed: bool = False
    """Whether sizes may differ that only a file's names make equal."""
    overridden: tuple[int, ...] = ()
    """The inputs that are fed in spite of a default. The others' defaults can be packed as weights."""
    allows_zero: bool = False
    """Whether a size in a Reshape's target may be 0, which means something else there.

    Such a variant also lets a decoder's inputs stretch to each other.
    """
    needs_ranks: bool = True
    """Whether to give up if a rank depends on which sizes are 1, as it does after a Squeeze without axes."""
    pattern: tuple[tuple[int, ...], ...] | None = None
    """The inputs' shapes, where 2 stands for any size above 1."""

    def of(self, source: Function) -> Function:
        function = _frozen((relaxed(source) if self.is_relaxed else None) or source, self.overridden)
        if self.pattern is not None:
            sizes = {(at, axis): n for at, shape in enumerate(self.pattern) for axis, n in enumerate(shape)}
            return _narrowed(
                function, {place: (n, n < 2) for place, n in sizes.items()}, list(map(len, self.pattern))
            )
        nonzero = [] if self.allows_zero else _doubtful_places(function)
        function = _narrowed(function, dict.fromkeys(nonzero, (1, False))) if nonzero else function
        return function if self.allows_zero else _unstretched(function)


def for_feed(
    shapes: Sequence[tuple[int, ...]], overridden: tuple[int, ...], is_relaxed: bool
) -> list[Variant]:
    """The variants to try for a valid feed that no compiled one takes. The last is sure to take it."""
    pattern = tuple(tuple(min(size, 2) for size in shape) for shape in shapes)
    special = Variant(is_relaxed, overridden, allows_zero=True, needs_ranks=False, pattern=pattern)
    return [special] if any(0 in shape for shape in shapes) else [Variant(is_relaxed, overridden), special]


def for_saving(source: Function, *, takes_defaults: bool) -> list[Variant]:
    """The usual variant and, unless it would be the same, one that takes any valid feed."""
    overridden = tuple(
        at for at, p in enumerate(source.parameters) if takes_defaults and p.default is not None
    )
    is_relaxed = bool(loose_places(source.parameters)) and not is_relied_on(source)
    cautious = Variant(is_relaxed, overridden, allows_zero=True, needs_ranks=False)
    differs = is_relaxed or overridden or _doubtful_places(source) or _unstretched(source) is not source
    return [Variant(), cautious] if differs else [cautious]


def _unstretched(function: Function) -> Function:
    from irc.backends.cpu.stretching import unstretched

    return unstretched(function) if function.sinks else function


def _doubtful_places(function: Function) -> list[Place]:
    from irc.ops import Reshape
    from irc.passes.shapes.emptiness import doubtful_symbols

    reshapes = (node for node in function.ordered_ops() if isinstance(node, Reshape) and node.special_zero)
    symbols = {symbol for node in reshapes for symbol in doubtful_symbols(node)}
    return [
        (at, axis)
        for at, parameter in enumerate(function.parameters)
        for axis, size in enumerate(parameter.output().partial_shape if parameter.shape.rank else ())
        if size.as_symbol in symbols
    ]


def _frozen(function: Function, overridden: Collection[int]) -> Function:
    """`function`, or a copy in which an input either has no default or is replaced by it."""
    if all(parameter.default is None for parameter in function.parameters):
        return function
    copy = function.clone()
    for at, parameter in enumerate(copy.parameters):
        if at in overridden:
            parameter.default = None
        elif parameter.default is not None:
            copy.substitute([(parameter.output(), Constant(parameter.default).output())])
    copy.infer_types()
    return copy


def _narrowed(
    function: Function, ranges: Mapping[tuple[int, int], tuple[int, bool]], ranks: Sequence[int] = ()
) -> Function:
    """A copy whose inputs' sizes, by input and axis, are at least a number, or exactly that."""

    def size(at: int, axis: int) -> Dimension | int:
        declared = function.parameters[at].shape[axis]
        least, is_exact = ranges.get((at, axis), (0, False))
        if is_exact or least == declared.max:
            return least
        if least <= declared.min:
            return declared
        return Dimension.symbol(symbol.name if (symbol := declared.as_symbol) else "", least, declared.max)

    copy = function.clone()
    copy.reshape(
        {
            parameter.name: [size(at, axis) for axis in range(ranks[at] if ranks else len(parameter.shape))]
            for at, parameter in enumerate(function.parameters)
            if ranks or parameter.shape.rank
        }
    )
    return copy
