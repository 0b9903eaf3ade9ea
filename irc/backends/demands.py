"""What a Function demands of a feed and of a backend."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from irc.backends.executable import Interface, Port
from irc.backends.variables import variables_of
from irc.core.backing import check_unchanged
from irc.core.errors import IrcError, UnsupportedError
from irc.core.expression import Symbol
from irc.core.function import Function
from irc.core.node import Node
from irc.core.relaxation import Place, is_relied_on, loose_places, shared_places
from irc.core.shape import PartialShape
from irc.core.symint import INT64_MAX, Dimension
from irc.core.terminals import Parameter, Result

_AFTER_OPTIMIZING = (
    ". The optimizer has taken the file's names at their word; compile the model as it was loaded, "
    "or load it with share_dimensions=False (--independent-dims)"
)


def interface_of(function: Function) -> Interface:
    check_unchanged(function)
    return Interface(
        tuple(Port(p.name, p.element_type, _sizes(p.shape)) for p in function.parameters),
        tuple(Port(r.name, r.value.element_type, _sizes(r.value.partial_shape)) for r in function.results),
        {at: p.default for at, p in enumerate(function.parameters) if p.default is not None},
        variables_of(function),
    )


def _sizes(shape: PartialShape) -> tuple[int | str | None, ...] | None:
    def spelled(size: Dimension) -> int | str | None:
        if size.is_static:
            return int(size)
        if symbol := size.as_symbol:
            return symbol.name or None
        is_named = size.expression is not None and all(symbol.name for symbol in size.symbols)
        return repr(size.expression) if is_named else None

    return None if shape.rank is None else tuple(map(spelled, shape))


class Equality(NamedTuple):
    symbol: Symbol
    first: Place
    later: Place


class ShapeDemands:
    """The declared ranges and equalities of the inputs' sizes."""

    def __init__(self, function: Function) -> None:
        self.names = [parameter.name for parameter in function.parameters]
        self.shapes = [parameter.shape for parameter in function.parameters]
        self.ranges = {
            at: [range(int(n.min), int(min(n.max, INT64_MAX)) + 1) for n in shape]
            for at, shape in enumerate(self.shapes)
            if shape.rank is not None
        }
        shared, loose = shared_places(self.shapes), loose_places(function.parameters)
        self.equalities = _equalities(shared)
        self._declared = _equalities({place: n for place, n in shared.items() if place not in loose})
        self._can_relax = not is_relied_on(function)

    def check(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Refuse shapes that break what was declared.

        Return whether the Function itself can take them. If not, they break an equality that only
        a file's names asserted, and are for `relaxed(function)`.
        """

        def misfit(at: int, why: str) -> IrcError:
            return IrcError(f"input {self.names[at]} has the shape {list(shapes[at])}, {why}")

        for at, ranges in self.ranges.items():
            shape = shapes[at]
            if len(shape) != len(ranges) or not all(map(range.__contains__, ranges, shape)):
                raise misfit(at, f"which does not fit {self.shapes[at]}")
        for equalities, advice in ((self._declared, ""), (self.equalities, _AFTER_OPTIMIZING)):
            for symbol, (first, own), (at, axis) in equalities:
                if shapes[at][axis] != shapes[first][own]:
                    if equalities is self.equalities and self._can_relax:
                        return False
                    other = f"{shapes[first][own]} in input {self.names[first]}"
                    raise misfit(at, f"but {symbol} is {other}{advice}")
        return True


def _equalities(symbols: Mapping[Place, Symbol]) -> list[Equality]:
    first = {symbol: place for place, symbol in reversed(list(symbols.items()))}
    return [Equality(s, first[s], place) for place, s in symbols.items() if place != first[s]]


def refuse_missing_ops(function: Function) -> None:
    """Raise one error that lists every op that cannot run."""
    missing: dict[str, Node] = {}
    pending = [function]
    while pending:
        for node in pending.pop().ordered_ops():
            pending += node.bodies
            if not (node.can_evaluate or node.bodies or isinstance(node, Parameter | Result)):
                missing.setdefault(getattr(node, "op_type", str(node.type_info)), node)
    if missing:
        reasons = {
            kind: f": {why}" if (why := getattr(node, "reason", "")) else "" for kind, node in missing.items()
        }
        rows = "".join(f"\n  {kind}, first at {node!r}{reasons[kind]}" for kind, node in missing.items())
        raise UnsupportedError(f"the model has ops that irc cannot run:{rows}")
