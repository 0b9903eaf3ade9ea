"""If."""

from collections.abc import Sequence

import numpy as np

from irc.core.body import BodyNode
from irc.core.element_type import BOOLEAN, Array
from irc.core.errors import IrcError, ValidationError
from irc.core.evaluator import evaluate
from irc.core.fields import Aux, InList
from irc.core.function import Function
from irc.core.output import Output, symbolic_array
from irc.core.registry import op
from irc.core.spans import Span
from irc.core.spans.analysis import CURRENT
from irc.core.symint import hull
from irc.core.values import set_elements, set_envelope


@op("If", version=8)
class If(BodyNode):
    """The results of one of two bodies. Each has a Parameter for each of `values`, in order.

    A body that cannot be valid for the known shapes fails when it is taken, and adds nothing to
    the result's type.
    """

    condition: Aux
    values: InList
    then_body: Function
    else_body: Function

    def validate_and_infer_types(self) -> None:
        self.common_type(self.condition, kinds=BOOLEAN)
        self.check(self.condition.partial_shape.size.compatible(1), "the condition must be one element")
        bodies = self.then_body, self.else_body
        self.check(
            all(len(b.parameters) == len(self.values) for b in bodies),
            "a body needs a Parameter for each value",
        )
        self.check(
            len(self.then_body.results) == len(self.else_body.results),
            "the bodies differ in their number of results",
        )
        self.failures = [self._specialize(body) for body in bodies]
        """For each body, why it cannot be valid, or None."""
        if not self.viable_bodies():
            self.fail(f"no branch that can be taken is valid: {self.failures[0] or self.failures[1]}")
        columns = zip(*([r.value for r in body.results] for body in self.viable_bodies()), strict=True)
        for index, options in enumerate(columns):
            self._join(index, options)

    def _specialize(self, body: Function) -> str | None:
        try:
            body.specialize([value.descriptor for value in self.values])
        except ValidationError as error:
            return str(error)
        return None

    def viable_bodies(self) -> list[Function]:
        """The bodies that the condition allows and that are valid."""
        known = self.condition.bounds()
        rows = zip((self.then_body, self.else_body), (1, 0), self.failures, strict=True)
        return [body for body, when, failure in rows if known.contains(when) and failure is None]

    def _join(self, index: int, options: Sequence[Output]) -> None:
        first, last = options[0], options[-1]
        kind = first.element_type.merge(last.element_type)
        if kind is None:
            self.fail(
                f"result {index} is {first.element_type} in one body and {last.element_type} in the other"
            )
        self.set_output_type(index, kind, first.partial_shape.hull(last.partial_shape))
        output, a, b = self.outputs[index], first.elements(), last.elements()
        if a is not None and b is not None and a.shape == b.shape:
            set_elements(output, symbolic_array([hull(pair) for pair in np.broadcast(a, b)], a.shape))
        elif first.element_type.is_integral and last.element_type.is_integral:
            set_envelope(output, hull([first.bounds(), last.bounds()]))

    def compute(self, condition: Array, values: list[Array]) -> list[Array]:
        taken = 0 if condition.item() else 1
        if self.failures[taken]:
            raise IrcError(
                f"{self!r}: the branch taken is not valid for these shapes: {self.failures[taken]}"
            )
        return evaluate(self.bodies[taken], values)

    def infer_spans(self, _: Span, values: list[Span]) -> list[Span]:
        inputs = [span.knowing(None) for span in values]
        branches = [CURRENT.get().of_body(body, inputs) for body in self.viable_bodies()]
        return [Span.hull(*(span.whole() for span in options)) for options in zip(*branches, strict=True)]
