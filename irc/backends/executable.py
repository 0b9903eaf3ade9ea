"""What the backends share: taking a feed and returning outputs. Nothing here imports the graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from irc.core.element_type import Array, ElementType, dynamic
from irc.core.errors import IrcError, unknown_name
from irc.core.host_tensor import HostTensor

if TYPE_CHECKING:
    from irc.core.function import Function

Feed = Mapping[str, Any] | Sequence[Any]


class Port(NamedTuple):
    """An input or an output. A size is a number, a name or a formula, or None; so is an unknown rank."""

    name: str
    element_type: ElementType
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.name} ({self.element_type}[{', '.join(sizes)}])"


class Interface(NamedTuple):
    """All that a call needs to know of a Function, so that a saved program can do without one."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    defaults: Mapping[int, Array]
    """By the position of the input."""
    variables: tuple[str, ...]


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
        from irc.backends.demands import interface_of

        self._expose(interface_of(function))

    def _expose(self, interface: Interface) -> None:
        self._interface, self.inputs, self.outputs = interface, interface.inputs, interface.outputs
        self.input_names = tuple(port.name for port in self.inputs)
        self.output_names = tuple(port.name for port in self.outputs)

    def __call__(self, feed: Feed = ()) -> Outputs:
        raise NotImplementedError

    def reset_state(self) -> None:
        """Forget what Assign nodes have stored."""
        raise NotImplementedError

    def profile(self, feed: Feed = ()) -> object:
        """Run, and return a report of each step's time, for printing."""
        raise NotImplementedError

    def _arrays(self, feed: Feed) -> list[Array]:
        """One array of the right element type for each input."""
        if isinstance(feed, Mapping):
            known = set(self.input_names)
            if unknown := [name for name in feed if name not in known]:
                raise unknown_name("input", str(unknown[0]), self.input_names)
            given = [feed.get(name) for name in self.input_names]
        else:
            given = list(feed) if isinstance(feed, Iterable) and not hasattr(feed, "__array__") else [feed]
            if len(given) > len(self.inputs):
                raise IrcError(f"{len(given)} inputs were fed, but the model takes {len(self.inputs)}")
            given += [None] * (len(self.inputs) - len(given))
        defaults = map(self._interface.defaults.get, range(len(given)))
        return list(map(_array, self.inputs, given, defaults))


def _array(port: Port, value: Any, default: Array | None) -> Array:
    if value is None:
        if default is None:
            raise IrcError(f"input {port} was not fed")
        return default
    try:
        array = np.asarray(value.data if isinstance(value, HostTensor) else value)
    except ValueError as error:
        raise IrcError(f"input {port.name} is not a tensor: {error}") from None
    wanted = ElementType.of(array.dtype) if port.element_type is dynamic else port.element_type
    if array.dtype == wanted.dtype:
        return array
    fed = ElementType.of(array.dtype)
    if fed is wanted or (isinstance(value, int | float | list | tuple) and _fits(array, wanted)):
        return array.astype(wanted.dtype)
    raise IrcError(f"input {port.name} must be {wanted} ({wanted.dtype}), not {fed} ({array.dtype})")


def _fits(array: Array, wanted: ElementType) -> bool:
    """Python's numbers have no width, so they take that of the input."""
    if array.dtype.kind not in "biuf":
        return False
    return wanted.is_float or (wanted.is_integral and np.array_equal(array.astype(wanted.dtype), array))
