"""The bases of elementwise ops: a kernel on arrays, a rule on symbolic integers, and one on ranges."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from irc.core.element_type import NUMBER, Array, ElementType, Kinds
from irc.core.fields import In
from irc.core.node import Node
from irc.core.output import symbolic_array
from irc.core.shape import PartialShape
from irc.core.spans import Span
from irc.core.spans.curves import Curve
from irc.core.spans.relations import RowFact
from irc.core.spans.span import EXACT_INTEGERS
from irc.core.symint import SymInt


class Elementwise(Node):
    """Each output element depends only on the input elements at the same, broadcast, position."""

    accepts: ClassVar[Kinds] = NUMBER
    result_type: ClassVar[ElementType | None] = None
    """None for the inputs' type."""
    kernel: ClassVar[Callable[..., Any]]
    symbolic: ClassVar[Callable[..., SymInt | None] | None] = None
    """The same function on exact integers, before any wrap-around."""
    curve: ClassVar[Curve | None] = None
    """The shape of a function of one float, from which its range follows."""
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

    def on_spans(self, *spans: Any, **_: Any) -> Span | None:
        """The range of the result where floats are involved."""
        return self.curve and self.curve.span(self.compute, spans[0])

    def infer_spans(self, *inputs: Any, **_: Any) -> Span | None:
        spans = [span for span in inputs if span is not None]
        if all(value.element_type.is_integral for value in (*self.inputs, *self.outputs)):
            found = self.on_integers(*map(_as_integers, spans))
            return (
                None if found is None else Span(*np.clip([found.min, found.max], -1e30, 1e30).astype(float))
            )
        length = self.output().partial_shape[-1] if self.output().rank else None
        for index, value in enumerate(self.inputs):
            if isinstance(spans[index].relation, RowFact) and value.partial_shape[-1] != length:
                spans[index] = spans[index].knowing(None)  # Its rows may be stretched.
        return self.on_spans(*spans)


def _as_integers(span: Span) -> SymInt:
    low = math.floor(span.least) if abs(span.least) < EXACT_INTEGERS else -math.inf
    return SymInt(low, math.ceil(span.greatest) if abs(span.greatest) < EXACT_INTEGERS else math.inf)


class UnaryElementwise(Elementwise):
    data: In


class BinaryElementwise(Elementwise):
    a: In
    b: In
    auto_broadcast: Literal["numpy", "none"] = "numpy"
