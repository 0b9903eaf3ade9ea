"""The bases of elementwise ops: one kernel on arrays, and one rule on symbolic integers."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from irc.core.element_type import NUMBER, Array, ElementType, Kinds
from irc.core.fields import In
from irc.core.node import Node
from irc.core.output import symbolic_array
from irc.core.shape import PartialShape
from irc.core.symint import SymInt


class Elementwise(Node):
    """Each output element depends only on the input elements at the same, broadcast, position."""

    accepts: ClassVar[Kinds] = NUMBER
    result_type: ClassVar[ElementType | None] = None
    """None for the inputs' type."""
    kernel: ClassVar[Callable[..., Any]]
    symbolic: ClassVar[Callable[..., SymInt | None] | None] = None
    """The same function on exact integers, before any wrap-around."""
    may_fail_on_integers: ClassVar[bool] = False
    """Are some elements an error, as a divisor of 0 is?"""
    passes_on_range = ignores_integer_width = True

    def validate_and_infer_types(self) -> None:
        shared = self.common_type(*self.inputs, kinds=self.accepts)
        self.set_output_type(0, self.result_type or shared, self.result_shape())

    def result_shape(self) -> PartialShape:
        first, *rest = (source.partial_shape for source in self.inputs)
        if getattr(self, "auto_broadcast", "numpy") == "numpy":
            return self.broadcast_shape(first, *rest)
        for other in rest:
            first = self.equal_shape(first, other)
        return first

    def compute(self, *inputs: Any, **_: Any) -> Any:
        return type(self).kernel(*inputs)

    def on_integers(self, *values: Any, **_: Any) -> SymInt | None:
        """One output element from one element of each input. Override it to use attributes."""
        rule = type(self).symbolic
        return None if rule is None else rule(*values)

    def infer_elements(self) -> Array | None:
        arrays = [array for source in self.inputs if (array := source.elements()) is not None]
        if len(arrays) < len(self.inputs):
            return None
        found = [self.on_integers(*items) for items in np.broadcast(*arrays)]
        known = [item for item in found if item is not None]
        return symbolic_array(known, self.output().shape) if len(known) == len(found) else None

    def infer_envelope(self) -> SymInt | None:
        if not all(source.element_type.is_integral for source in self.inputs):
            return None
        return self.on_integers(*(source.bounds() for source in self.inputs))


class UnaryElementwise(Elementwise):
    data: In


class BinaryElementwise(Elementwise):
    a: In
    b: In
    auto_broadcast: Literal["numpy", "none"] = "numpy"
