"""The nodes at a graph's two ends: Parameter, Constant and Result."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from irc.core.declaration import literal, store
from irc.core.element_type import Array, ElementType, dynamic
from irc.core.fields import In, internal
from irc.core.host_tensor import HostTensor
from irc.core.limits import MAX_INFERRED_INPUT
from irc.core.node import Node
from irc.core.output import Descriptor, Output
from irc.core.registry import op
from irc.core.shape import PartialShape, ShapeLike

DECLARED = "range"
"""The key under which a Parameter's metadata holds the range that its user promises."""

_static_shape = lru_cache(maxsize=1024)(PartialShape)


@op("Parameter", version=0)
class Parameter(Node):
    """An input of a Function, under the node's name. `default` stands in when it is not fed."""

    element_type: ElementType
    shape: PartialShape
    default: Array | None = internal(None)

    if TYPE_CHECKING:

        def __init__(
            self, element_type: ElementType, shape: ShapeLike, default: Array | None = None, *, name: str = ""
        ) -> None: ...

    def _start(self) -> None:
        super()._start()
        self.argument: Descriptor | None = None
        """In a body: what the owner knows about the value it passes. It overrides the declaration."""

    def validate_and_infer_types(self) -> None:
        if self.default is not None:
            self.check(isinstance(self.default, np.ndarray | np.generic), "the default must be a numpy array")
            fits = ElementType.of(self.default.dtype) is self.element_type
            self.check(fits and self.shape.compatible(self.default.shape), "the default value does not fit")
        known = self.argument or Descriptor(self.element_type, self.shape)
        shape = known.partial_shape
        if self.function is not None and self.function.facts.values and shape.rank:
            shape = PartialShape(map(self.function.facts.resolve, shape))
        self.set_output_type(0, known.element_type, shape)
        output = self.outputs[0]
        output.constant, output.tracked, output.envelope = known[2:]


def _read_only(value: Any, element_type: ElementType = dynamic) -> Array:
    if isinstance(value, HostTensor):
        value = value.data
    if not isinstance(value, np.ndarray | np.generic):
        value = literal(value, element_type).constant
    array = np.asarray(value, None if element_type is dynamic else element_type.dtype)
    if array.dtype.kind in "UST" or not array.dtype.isnative:
        array = array.astype(ElementType.of(array.dtype).dtype)
    if array.flags.writeable:
        array = array.copy() if array.size <= MAX_INFERRED_INPUT else array.view()
        array.flags.writeable = False
    return array


@op("Constant", version=0)
class Constant(Node):
    """A read-only tensor. A large array is shared, not copied, so do not change it afterwards."""

    value: Array = attrs.field(converter=_read_only)

    def __init__(self, value: Any, element_type: ElementType = dynamic, *, name: str = "") -> None:
        # Graphs have many Constants, and one has nothing for the general constructor to check.
        store(self, "name", name)
        store(self, "value", _read_only(value, element_type))
        self._attach([], ())
        self.validate_and_infer_types()

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, ElementType.of(self.value.dtype), _static_shape(self.value.shape))
        self.outputs[0].constant = self.value

    def compute(self) -> Array:
        return self.value

    def constant_fold(self) -> list[Output] | None:
        return None


@op("Result", version=0)
class Result(Node):
    """An output of a Function, under the node's name.

    `declared_shape` is what the source file said. Writers use it where inference knows less; no
    proof relies on it.
    """

    value: In
    declared_shape: PartialShape | None = internal(None)

    def validate_and_infer_types(self) -> None:
        pass

    def constant_fold(self) -> list[Output] | None:
        return None
