"""Ops that are defined by simpler ops."""

from collections.abc import Sequence
from typing import Any, ClassVar

from irc.core.declaration import as_outputs
from irc.core.evaluator import evaluate_outputs
from irc.core.node import Node
from irc.core.output import Descriptor, Output, Value
from irc.core.shape import PartialShape
from irc.core.symint import SymInt
from irc.core.terminals import Constant


def decomposed(node: Node) -> list[Output] | None:
    """What `node.decompose()` gives, as one detached Output for each of the node's outputs."""
    return listed_outputs(node.decompose())


def listed_outputs(parts: Value | Sequence[Value] | None) -> list[Output] | None:
    """One Output for each value that `decompose` or `upgrade` gave. A node stands for all its outputs."""
    if isinstance(parts, Node):
        return list(parts.outputs)
    if parts is None:
        return None
    listed = parts if isinstance(parts, list | tuple) else [parts]
    return as_outputs(listed, [False] * len(listed))


def adopt_types(node: Node, known: Sequence[Descriptor]) -> None:
    """Give `node` the types of values inside it, without the symbols that exist only inside."""
    visible = {symbol for source in node.inputs for symbol in _symbols(source)}
    is_pure = node.is_pure

    def outside(size: SymInt) -> SymInt:
        return size if size.symbols <= visible else size.interval

    for index, inner in enumerate(known):
        shape = inner.partial_shape
        node.set_output_type(
            index, inner.element_type, PartialShape(map(outside, shape)) if shape.rank else shape
        )
        output = node.outputs[index]
        if is_pure and output.is_small:
            output.constant = inner.constant
        if inner.tracked is not None:
            output.tracked = inner.tracked.copy()
            output.tracked.flat[:] = [outside(item) for item in inner.tracked.flat]
        if inner.envelope is not None:
            output.envelope = outside(inner.envelope)


def _symbols(source: Output) -> frozenset[Any]:
    items = [] if source.tracked is None else list(source.tracked.flat)
    items += [] if source.envelope is None else [source.envelope]
    return source.partial_shape.symbols.union(*(item.symbols for item in items))


class Composite(Node):
    """An op that defines `decompose`, from which inference and evaluation follow.

    A writer or a backend keeps a composite that it can express, and decomposes the rest.
    """

    widens_floats: ClassVar[bool] = False

    def validate_and_infer_types(self) -> None:
        adopt_types(self, [part.descriptor for part in self._parts()])

    def compute(self, *inputs: Any, **_: Any) -> Any:
        flat = [
            a for item in inputs if item is not None for a in (item if isinstance(item, list) else [item])
        ]
        twin = self.shallow_copy()
        twin.inputs = [Constant(array).output() for array in flat]
        return evaluate_outputs(twin._parts(), {})

    def count_flops(self) -> SymInt | None:
        return None

    def _parts(self) -> list[Output]:
        parts = decomposed(self)
        if parts is None:
            self.fail("it cannot be decomposed for these inputs")
        return parts
