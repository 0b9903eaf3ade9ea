"""Op classes by version, and by the opset that holds them."""

from collections.abc import Callable
from typing import Any

from irc.core.errors import IrcError
from irc.core.node import Node
from irc.core.registry import find_op, op_versions, registered_ops

NEWEST_OPSET = 16

# Version N first appears in opset N (version 0 in opset 1), apart from these.
_LATE = {
    ("Acosh", 3): 4, ("Asinh", 3): 4, ("Atanh", 3): 4, ("BatchToSpace", 1): 2, ("CumSum", 0): 3,
    ("Gelu", 0): 2, ("MVN", 0): 2, ("ROIPooling", 0): 2, ("ReorgYolo", 0): 2,
    ("ScatterNDUpdate", 3): 4, ("SpaceToBatch", 1): 2,
}  # fmt: skip
_ONLY_IN_FIRST = ("Reverse", "Xor")
_NOT_IN_SECOND = ("RNNCell", "ShuffleChannels")


class Namespace:
    """Op classes as attributes."""

    def __init__(self, label: str, choose: Callable[[str], type[Node] | None]) -> None:
        self._label, self._choose = label, choose

    def __getattr__(self, name: str) -> Any:
        kind = None if name.startswith("_") else self._choose(name)
        if kind is None:
            raise AttributeError(f"{self} has no op {name}")
        return kind

    def __dir__(self) -> list[str]:
        return sorted({kind.type_info.name for kind in registered_ops() if self._choose(kind.type_info.name)})

    def __repr__(self) -> str:
        return self._label


def first_opset(kind: type[Node]) -> int | None:
    """The first opset that holds a class; None for irc's own ops and for those of users."""
    if not kind.in_opsets or not kind.__module__.startswith("irc."):
        return None
    return _LATE.get(kind.type_info, max(kind.type_info.version, 1))


def version_namespace(version: int) -> Namespace:
    return Namespace(
        f"v{version}", lambda name: find_op(name, version) if version in op_versions(name) else None
    )


def opset(number: int) -> Namespace:
    """The ops of nGraph's opset `number`, each in the version that it holds."""
    if not 1 <= number <= NEWEST_OPSET:
        raise IrcError(f"there is no opset {number}; they run from 1 to {NEWEST_OPSET}")

    def choose(name: str) -> type[Node] | None:
        if (number > 1 and name in _ONLY_IN_FIRST) or (number == 2 and name in _NOT_IN_SECOND):
            return None
        kinds = [find_op(name, version) for version in op_versions(name)]
        return next((k for k in kinds[::-1] if (first_opset(k) or NEWEST_OPSET + 1) <= number), None)

    return Namespace(f"opset{number}", choose)
