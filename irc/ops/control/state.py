"""Variables, which keep a value from one call of a compiled model to the next."""

from collections.abc import MutableMapping

import numpy as np

from irc.core.element_type import Array, ElementType, dynamic
from irc.core.errors import IrcError
from irc.core.evaluator import VARIABLES
from irc.core.fields import Aux, In, OptionalIn, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape


class Stateful(Node):
    is_pure, widens_floats = False, False

    @property
    def variables(self) -> MutableMapping[str, Array]:
        found = VARIABLES.get(None)
        if found is None:
            raise IrcError(f"{self!r}: it has state, so it runs only in a compiled model")
        return found


class ReadValueBase(Stateful):
    initial: OptionalIn = optional()
    variable_id: str = ""

    def declare(self, kind: ElementType, shape: PartialShape | None) -> None:
        """Set the output's type from what is declared, and otherwise from the initial value."""
        self.check(self.variable_id, "it needs a variable_id")
        if (initial := self.initial) is not None:
            merged, shape = kind.merge(initial.element_type), shape or initial.partial_shape
            if merged is None or not shape.compatible(initial.partial_shape):
                self.fail(f"the initial value does not fit the variable's type {kind}{shape}")
            kind = merged
        elif kind is dynamic or shape is None or shape.rank is None:
            self.fail("without an initial value, the variable's type and rank must be known")
        # A size stored by an earlier call is not this call's size of the same name.
        self.set_output_type(0, kind, [size.interval for size in shape] if shape.rank else shape)

    def zeros(self) -> Array:
        """What it gives without an initial value."""
        output = self.output()
        return np.zeros([int(size.min) for size in output.partial_shape], output.element_type.dtype)

    def compute(self, initial: Array | None) -> Array:
        kind, shape = self.output().element_type, self.output().partial_shape
        value = self.variables.get(self.variable_id, initial)
        if value is None:
            return self.zeros()
        held = ElementType.of(value.dtype)
        if kind.merge(held) is None or not shape.compatible(value.shape):
            raise ValueError(f"{self.variable_id} holds {held}{list(value.shape)}, not {kind}{shape}")
        return value


@op("ReadValue", version=3)
class ReadValueV3(ReadValueBase):
    """Version 6, where the variable has the type of `initial`."""

    def validate_and_infer_types(self) -> None:
        self.declare(dynamic, None)


@op("ReadValue", version=6)
class ReadValue(ReadValueBase):
    """What was last assigned to a variable; before that and after a reset, `initial` or zeros.

    `variable_type` and `variable_shape` hold for every value of the variable. By default they are
    those of `initial`.
    """

    variable_type: ElementType = dynamic
    variable_shape: PartialShape | None = None

    def validate_and_infer_types(self) -> None:
        self.declare(self.variable_type, self.variable_shape)


class AssignBase(Stateful):
    value: In
    variable_id: str

    def validate_and_infer_types(self) -> None:
        self.check(self.variable_id, "it needs a variable_id")
        self.set_output_type(0, self.value.element_type, self.value.partial_shape)

    def compute(self, value: Array) -> Array:
        self.variables[self.variable_id] = value.copy()
        return value


@op("Assign", version=3)
class AssignV3(AssignBase):
    """The same as version 6."""


@op("Assign", version=6)
class Assign(AssignBase):
    """Stores `value` in a variable, and gives it. List the node among the Function's sinks.

    A control input orders it after a ReadValue on which `value` does not depend.
    """


@op("ExpectSizes")
class ExpectSizes(Node):
    """`data`, which must have the given `sizes` along `axes`.

    It tells inference that a variable's sizes equal those of an input or of another variable.
    """

    data: In
    sizes: Aux
    axes: tuple[int, ...]
    in_opsets, widens_floats = False, False
    vector_inputs = ("sizes",)

    def validate_and_infer_types(self) -> None:
        shape, sizes = self.data.partial_shape, self.integers(self.sizes)
        self.check(sizes is None or len(sizes) == len(self.axes), "it needs a size for each axis")
        if shape.rank is not None:
            for axis, size in zip(self.normal_axes(self.axes, shape.rank), sizes or (), strict=False):
                shape = shape.replaced(axis, self.equal_size(shape[axis], size, f"sizes of axis {axis}"))
        self.set_output_type(0, self.data.element_type, shape)

    def compute(self, data: Array, sizes: Array) -> Array:
        for axis, size in zip(self.axes, sizes.ravel().tolist(), strict=True):
            if data.shape[axis] != size:
                raise ValueError(
                    f"the shape is {list(data.shape)}, but the model needs {size} along axis {axis}"
                )
        return data

    def decompose(self) -> Output:
        """Formats have no such check."""
        return self.data
