"""Nodes that stand for an op of a file format: one that irc can spell out, and one that it cannot."""

from typing import Any

from irc.core.body import BodyNode, inlined
from irc.core.composite import adopt_types
from irc.core.element_type import Array, ElementType
from irc.core.evaluator import evaluate
from irc.core.fields import InList, hashable
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape


@op("Call", version=0)
class Call(BodyNode):
    """The results of `body`, which has a Parameter for each of `values`.

    It keeps a format's op, named `op_type`, in one piece: passes do not enter the body, and the
    format's writer restores the op from `origin`, which is JSON-like data. Others decompose it.

    Passes do enter where `origin` has a "digest" of the body, by which the writer tells that it has
    changed. That is so for a function that the model itself defines.
    """

    values: InList
    body: Function
    op_type: str = ""
    origin: Any = None
    keeps_types = True
    in_opsets = False

    @property
    def has_bodies(self) -> bool:  # type: ignore[override]
        return isinstance(self.origin, dict) and "digest" in self.origin

    @property
    def is_extension(self) -> bool:
        """Is the op one that a runtime has added to the format?"""
        return isinstance(self.origin, dict) and bool(self.origin.get("is_extension"))

    def validate_and_infer_types(self) -> None:
        self.check(len(self.body.parameters) == len(self.values), "the body needs a Parameter for each value")
        self.body.specialize([value.descriptor for value in self.values])
        adopt_types(self, [result.value.descriptor for result in self.body.results])
        if self.body.facts.values:
            self._adopt_facts()

    def _adopt_facts(self) -> None:
        """Unlike a branch, the body always runs. So what it needs of its inputs' sizes holds outside."""
        sizes = [
            pair
            for value, parameter in zip(self.values, self.body.parameters, strict=True)
            if value.rank
            for pair in zip(value.partial_shape, parameter.output().partial_shape, strict=True)
        ]
        visible = {symbol for given, _ in sizes for symbol in given.symbols}
        for given, needed in sizes:
            if needed.symbols <= visible and given.expression != needed.expression:
                self.equal_size(given, needed)

    def compute(self, values: list[Array]) -> list[Array]:
        return evaluate(self.body, values)

    def is_foldable_now(self) -> bool:
        parts = (node for node in self.body.ordered_ops() if node.inputs and node.outputs)
        return self.can_precompute and all(node.is_foldable_now() for node in parts)

    def decompose(self) -> list[Output]:
        return inlined(self.body, self.values)

    def attribute_key(self) -> Any:
        if self.origin is None:
            return super().attribute_key()
        return self.op_type, hashable(self.origin), len(self.outputs)

    def count_flops(self) -> None:
        return None


@op("Opaque", version=0)
class Opaque(Node):
    """An op that irc does not know. It goes from reader to writer untouched, and cannot run.

    `origin` is JSON-like data from which the format's writer restores it, and `reason` says why it
    is not understood. Values that its subgraphs capture are among `values`.
    """

    values: InList
    op_type: str
    output_types: tuple[ElementType, ...]
    output_shapes: tuple[PartialShape, ...]
    origin: Any = None
    reason: str = ""
    is_pure, in_opsets = False, False
    keeps_types = True

    def validate_and_infer_types(self) -> None:
        self.check(len(self.output_types) == len(self.output_shapes), "each output needs a type and a shape")
        for index, kind in enumerate(self.output_types):
            self.set_output_type(index, kind, self.output_shapes[index])
