"""What the backends share: taking a feed and returning outputs. Nothing here imports the graph."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, SupportsIndex

import numpy as np

from irc.core import containers
from irc.core.element_type import Array, ElementType, dynamic
from irc.core.errors import IrcError, expect, unknown_name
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


class Variable(NamedTuple):
    """A value that lasts from one call to the next. Sizes with one name are equal in all variables."""

    port: Port
    growing_axis: int | None = None
    """The axis along which calls append to it, if they do."""
    changes: bool = True


class Interface(NamedTuple):
    """All that a call needs to know of a Function, so that a saved program can do without one."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    defaults: Mapping[int, Array]
    """By the position of the input."""
    variables: tuple[Variable, ...]

    @property
    def variable_names(self) -> list[str]:
        return [variable.port.name for variable in self.variables]


class Outputs(list[Array]):
    """The arrays that a run gives, by position or by name. They belong to the caller."""

    __slots__ = ("names",)

    def __init__(self, arrays: Iterable[Array] = (), names: Sequence[str] = ()) -> None:
        self.extend(arrays)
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

    _variables: MutableMapping[str, Array]
    """The state: those variables that have a value."""

    def __init__(self, function: Function) -> None:
        from irc.backends.demands import interface_of

        self._expose(interface_of(function))

    def _expose(self, interface: Interface) -> None:
        self._interface, self.inputs, self.outputs = interface, interface.inputs, interface.outputs
        self.input_names = tuple(port.name for port in self.inputs)
        self.output_names = tuple(port.name for port in self.outputs)
        self.variables = tuple(variable.port for variable in interface.variables)

    def __call__(self, feed: Feed = ()) -> Outputs:
        raise NotImplementedError

    def reset_state(self) -> None:
        """Forget what calls have stored."""
        self._variables.clear()

    def get_state(self) -> dict[str, Array]:
        """A copy of each variable that has a value, by name."""
        return {name: array.copy() for name, array in self._variables.items()}

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Give variables copies of these values. The others keep theirs."""
        expect(values, Mapping, "the state", "a dict of arrays by the names of variables")
        ports = {port.name: port for port in self.variables}
        for name in values:
            if name not in ports:
                raise unknown_name("variable", str(name), ports)
        arrays = {name: _converted(ports[name], value, "variable") for name, value in values.items()}
        kept = {
            name: self._shape_of(name) for name in self._variables if name in ports and name not in arrays
        }
        _check_shapes(ports, kept | {name: array.shape for name, array in arrays.items()})
        self._variables.update({name: np.array(array, order="C") for name, array in arrays.items()})

    def trim_state(self, length: int, names: Iterable[str] | None = None) -> None:
        """Keep the first `length` items of each variable that calls append to, or of those in `names`.

        Without `names`, every variable that changes must be of that kind, since no other can be taken back.
        """
        known = {variable.port.name: variable for variable in self._interface.variables}
        if not hasattr(length, "__index__") or length < 0:
            raise IrcError(f"the length to keep must be a whole number of at least 0, not {length!r}")
        chosen = [name for name in known if known[name].changes] if names is None else names
        axes = {}
        for name in [chosen] if isinstance(chosen, str) else chosen:
            if name not in known:
                raise unknown_name("variable", str(name), known)
            if (axis := known[name].growing_axis) is None:
                raise IrcError(f"the variable {name} cannot be trimmed, since it is not known to grow")
            held = self._shape_of(name)[axis] if name in self._variables else 0
            if held < length:
                raise IrcError(f"the variable {name} has the length {held}, so {length} cannot be kept")
            if held > length:
                axes[name] = axis
        for name, axis in axes.items():
            self._trim(name, axis, int(length))

    def fork(self) -> Self:
        """A model that shares this one's code and weights, and goes on by itself from the present state."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _variables=copy.copy(self._variables))
        return twin

    def _shape_of(self, name: str) -> tuple[int, ...]:
        return self._variables[name].shape

    def _trim(self, name: str, axis: int, length: int) -> None:
        self._variables[name] = self._variables[name][(slice(None),) * axis + (slice(length),)]

    def as_python(self, outputs: Sequence[Array]) -> list[Any]:
        """The outputs with a list for each sequence, and None or the content for each optional value."""
        return [
            containers.to_python(a, port.element_type) for a, port in zip(outputs, self.outputs, strict=True)
        ]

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
    if value is None and not containers.is_optional(port.element_type):
        if default is None:
            raise IrcError(f"input {port} was not fed")
        return default
    return _converted(port, value, "input")


def _converted(port: Port, value: Any, role: str) -> Array:
    if containers.is_collection(port.element_type):
        try:
            return containers.from_python(value, port.element_type)
        except (TypeError, ValueError) as error:
            raise IrcError(f"{role} {port.name} must be {port.element_type.description}: {error}") from None
    try:
        array = np.asarray(value.data if isinstance(value, HostTensor) else value)
    except ValueError as error:
        raise IrcError(f"{role} {port.name} is not a tensor: {error}") from None
    wanted = ElementType.of(array.dtype) if port.element_type is dynamic else port.element_type
    if array.dtype == wanted.dtype:
        return array
    fed = ElementType.of(array.dtype)
    if fed is wanted or (isinstance(value, int | float | list | tuple) and _fits(array, wanted)):
        return array.astype(wanted.dtype)
    raise IrcError(f"{role} {port.name} must be {wanted} ({wanted.dtype}), not {fed} ({array.dtype})")


def _check_shapes(ports: Mapping[str, Port], shapes: Mapping[str, tuple[int, ...]]) -> None:
    named: dict[str, tuple[int, str]] = {}
    for name, shape in shapes.items():
        if (wanted := ports[name].shape) is None:
            continue
        pairs = list(zip(wanted, shape, strict=False))
        if len(wanted) != len(shape) or any(isinstance(size, int) and size != n for size, n in pairs):
            raise IrcError(f"variable {ports[name]} cannot have the shape {list(shape)}")
        for size, actual in pairs:
            if isinstance(size, str) and (first := named.setdefault(size, (actual, name)))[0] != actual:
                other = f"{size} is {first[0]} in variable {first[1]}"
                raise IrcError(f"variable {ports[name]} cannot have the shape {list(shape)}, since {other}")


def _fits(array: Array, wanted: ElementType) -> bool:
    """Python's numbers have no width, so they take that of the input."""
    if array.dtype.kind not in "biuf":
        return False
    return wanted.is_float or (wanted.is_integral and np.array_equal(array.astype(wanted.dtype), array))
