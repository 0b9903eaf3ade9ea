"""What the backends share: taking a feed, checking it, and returning outputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from irc.core.backing import check_unchanged
from irc.core.element_type import Array, ElementType, dynamic
from irc.core.errors import IrcError, UnsupportedError, unknown_name
from irc.core.expression import Symbol
from irc.core.function import Function
from irc.core.host_tensor import HostTensor
from irc.core.node import Node
from irc.core.relaxation import Place, is_relied_on, loose_places, shared_places
from irc.core.symint import INT64_MAX
from irc.core.terminals import Parameter, Result

Feed = Mapping[str, Any] | Sequence[Any]

_AFTER_OPTIMIZING = (
    ". The optimizer has taken the file's names at their word; compile the model as it was loaded, "
    "or load it with share_dimensions=False (--independent-dims)"
)


class Outputs(list[Array]):
    """The arrays that a run gives, by position or by name. They belong to the caller."""

    __slots__ = ("names",)

    def __init__(self, arrays: Iterable[Array] = (), names: Sequence[str] = ()) -> None:
        super().__init__(arrays)
        self.names = names

    def __getitem__(self, key: SupportsIndex | slice | str) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise unknown_name("output", key, self.names)
        return super().__getitem__(self.names.index(key))

    def __contains__(self, key: object) -> bool:
        return key in self.names if isinstance(key, str) else any(key is array for array in self)

    def to_dict(self) -> dict[str, Array]:
        return dict(zip(self.names, self, strict=True))


class Executable:
    """A compiled model. Call it with arrays by input name or in order."""

    def __init__(self, function: Function) -> None:
        check_unchanged(function)
        self._parameters = [parameter.shallow_copy() for parameter in function.parameters]
        self.input_names = tuple(parameter.name for parameter in function.parameters)
        self.output_names = tuple(result.name for result in function.results)
        ranked = [(at, p.shape) for at, p in enumerate(function.parameters) if p.shape.rank is not None]
        self._ranges = [
            (at, [range(int(n.min), int(min(n.max, INT64_MAX)) + 1) for n in shape]) for at, shape in ranked
        ]
        shared = shared_places([parameter.shape for parameter in function.parameters])
        loose = loose_places(function.parameters)
        self._declared = _equalities({place: n for place, n in shared.items() if place not in loose})
        self._assumed = _equalities(shared) if loose else []
        self._can_relax = not is_relied_on(function)

    def __call__(self, feed: Feed = ()) -> Outputs:
        raise NotImplementedError

    def reset_state(self) -> None:
        """Forget what Assign nodes have stored."""
        raise NotImplementedError

    def profile(self, feed: Feed = ()) -> object:
        """Run, and return a report of each step's time, for printing."""
        raise NotImplementedError

    def _arrays(self, feed: Feed) -> list[Array]:
        """One array of the right element type for each Parameter."""
        if isinstance(feed, Mapping):
            known = set(self.input_names)
            if unknown := [name for name in feed if name not in known]:
                raise unknown_name("input", str(unknown[0]), self.input_names)
            given = [feed.get(name) for name in self.input_names]
        else:
            given = list(feed) if isinstance(feed, Iterable) and not hasattr(feed, "__array__") else [feed]
            if len(given) > len(self._parameters):
                raise IrcError(f"{len(given)} inputs were fed, but the model takes {len(self._parameters)}")
            given += [None] * (len(self._parameters) - len(given))
        return [_array(parameter, value) for parameter, value in zip(self._parameters, given, strict=True)]

    def _check_shapes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Refuse shapes that break what was declared. A decoder needs this at every token.

        Return whether the Function itself can take them. If not, they break an equality that only
        a file's names asserted, and are for `relaxed(function)`.
        """

        def misfit(at: int, why: str) -> IrcError:
            return IrcError(f"input {self.input_names[at]} has the shape {list(shapes[at])}, {why}")

        for at, ranges in self._ranges:
            shape = shapes[at]
            if len(shape) != len(ranges) or not all(map(range.__contains__, ranges, shape)):
                raise misfit(at, f"which does not fit {self._parameters[at].shape}")
        for equalities, advice in ((self._declared, ""), (self._assumed, _AFTER_OPTIMIZING)):
            for symbol, (first, own), (at, axis) in equalities:
                if shapes[at][axis] != shapes[first][own]:
                    if equalities is self._assumed and self._can_relax:
                        return False
                    other = f"{shapes[first][own]} in input {self.input_names[first]}"
                    raise misfit(at, f"but {symbol} is {other}{advice}")
        return True


def _equalities(symbols: Mapping[Place, Symbol]) -> list[tuple[Symbol, Place, Place]]:
    """Each later place of a symbol, after the symbol and its first place."""
    first = {symbol: place for place, symbol in reversed(list(symbols.items()))}
    return [(symbol, first[symbol], place) for place, symbol in symbols.items() if place != first[symbol]]


def _array(parameter: Parameter, value: Any) -> Array:
    wanted = parameter.element_type
    if value is None:
        if parameter.default is None:
            raise IrcError(f"input {parameter.name} ({wanted}{parameter.shape}) was not fed")
        return parameter.default
    try:
        array = np.asarray(value.data if isinstance(value, HostTensor) else value)
    except ValueError as error:
        raise IrcError(f"input {parameter.name} is not a tensor: {error}") from None
    if wanted is dynamic or array.dtype == wanted.dtype:
        return array
    fed = ElementType.of(array.dtype)
    if fed is wanted or (isinstance(value, int | float | list | tuple) and _fits(array, wanted)):
        return array.astype(wanted.dtype)
    raise IrcError(f"input {parameter.name} must be {wanted} ({wanted.dtype}), not {fed} ({array.dtype})")


def _fits(array: Array, wanted: ElementType) -> bool:
    """Python's numbers have no width, so they take that of the input."""
    if array.dtype.kind not in "biuf":
        return False
    return wanted.is_float or (wanted.is_integral and np.array_equal(array.astype(wanted.dtype), array))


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
