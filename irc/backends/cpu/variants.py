"""Chooses the program for a feed. Nearly always there is one; a rare kind of feed gets its own."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from irc.backends.cpu.compiled import Compiled, UnknownRank
from irc.backends.cpu.options import Options
from irc.core.function import Function
from irc.core.relaxation import relaxed
from irc.core.symint import Dimension
from irc.core.terminals import Constant
from irc.ops import Reshape
from irc.passes.shapes.emptiness import doubtful_symbols

_MAX_VARIANTS = 8

Shapes = tuple[tuple[int, ...], ...]


class Variants:
    """The general program assumes the usual in three cases where the unusual would spoil it for everyone.

    Inputs with a default keep it, so that they can be packed as weights. A size in a Reshape's target is
    not 0, which means something else there. And no rank depends on which sizes are 1, as it does after a
    Squeeze without axes; otherwise there is no general program.
    """

    def __init__(self, source: Function, options: Options) -> None:
        self._source, self._options = source, options
        self._special: dict[tuple[Shapes, tuple[int, ...]], Compiled] = {}
        general = _frozen(source, overridden=())
        reshapes = (node for node in general.ordered_ops() if isinstance(node, Reshape) and node.special_zero)
        symbols = {symbol for node in reshapes for symbol in doubtful_symbols(node)}
        self._nonzero = [
            (at, axis)
            for at, parameter in enumerate(general.parameters)
            for axis, size in enumerate(parameter.output().partial_shape if parameter.shape.rank else ())
            if size.as_symbol in symbols
        ]
        if self._nonzero:
            general = _narrowed(general, dict.fromkeys(self._nonzero, (1, False)))
        self.general: Compiled | None = None
        with suppress(UnknownRank):
            self.general = Compiled(general, options, needs_ranks=True)

    @property
    def programs(self) -> list[Compiled]:
        return [*filter(None, [self.general]), *self._special.values()]

    @cached_property
    def relaxed(self) -> "Variants":
        """Those for feeds that break an equality which only the file's names asserted."""
        function = relaxed(self._source)
        return self if function is None else Variants(function, self._options)

    def choose(self, shapes: Shapes, overridden: tuple[int, ...]) -> Compiled:
        """The program for valid shapes. `overridden` has the inputs that were fed in spite of a default."""
        if self.general and not overridden and all(shapes[at][axis] for at, axis in self._nonzero):
            return self.general
        pattern = tuple(tuple(min(size, 2) for size in shape) for shape in shapes)
        program = self._special.get((pattern, overridden))
        if program is None:
            ranges = {
                (at, axis): (n, n < 2) for at, shape in enumerate(pattern) for axis, n in enumerate(shape)
            }
            function = _narrowed(_frozen(self._source, overridden), ranges, list(map(len, shapes)))
            program = Compiled(function, self._options)
            if len(self._special) >= _MAX_VARIANTS:
                self._special = {}
            self._special[pattern, overridden] = program
        return program


def _frozen(function: Function, overridden: Collection[int]) -> Function:
    """`function`, or a copy that reads the defaults in place of the inputs that have one."""
    places = [
        at for at, p in enumerate(function.parameters) if p.default is not None and at not in overridden
    ]
    if not places:
        return function
    copy = function.clone()
    for parameter in (copy.parameters[at] for at in places):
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
