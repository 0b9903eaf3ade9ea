"""ONNX graphs under construction: values and operations that have no final names yet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from irc.core.element_type import Array
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx.origin import Origin
from irc.formats.onnx.writer.weights import SMALL_BYTES, Packed


@attrs.define(eq=False)
class Slot:
    """A value of `graph`: an operation's output, an initializer with its `array` or `packed`, or an input."""

    graph: Draft
    producer: Operation | None = None
    array: Array | None = None
    known: Output | None = None
    """The irc value that it equals, and so has the type of."""
    hint: str = ""
    name: str = ""
    packed: Packed | None = None

    @property
    def content(self) -> Array | Packed | None:
        """What an initializer stores."""
        return self.array if self.packed is None else self.packed

    @property
    def is_shared_weight(self) -> bool:
        """Would a rearranged copy be stored beside it, rather than in its place?"""
        is_large = self.array is not None and self.array.nbytes > SMALL_BYTES
        return is_large and self.known is not None and len(self.known.uses) > 1

    def stands_for(self, value: Output) -> None:
        """Take the type and the name of `value`, where the slot has none yet."""
        if self.known is None:
            self.known = value
        if value.names and not self.hint:
            self.hint = value.names[0]


@attrs.define(eq=False)
class Operation:
    """A node. Outputs past the first `required` are left out when nothing reads them."""

    op_type: str
    inputs: list[Slot | None]
    attributes: dict[str, Any]
    required: int = 1
    outputs: list[Slot] = attrs.field(factory=list)
    source: Node | None = None
    """The irc node whose name and notes it carries."""
    origin: Origin | None = None
    """Stands for the op type and attributes of a Call or an Opaque node."""
    definition: Definition | None = None
    """Of a local function whose body has changed."""
    refusal: str = ""
    """Why it cannot be written. That is an error only if it turns out to be needed."""

    @property
    def name(self) -> str:
        return "" if self.source is None else self.source.name

    @property
    def subgraphs(self) -> list[Draft]:
        return [value for value in self.attributes.values() if isinstance(value, Draft)]


@attrs.frozen(eq=False)
class Definition:
    """A local function's body, and the draft of it."""

    body: Function
    draft: Draft
    formals: list[list[Slot]]
    """For each input of the function, the draft's inputs and initializers that it stands for."""
    is_overload: bool = False
    """True for a vendor's op, which has no stored function to start from."""


@attrs.define(eq=False)
class Draft:
    """A graph. Emitters add operations freely, and `finish` keeps those that the outputs need."""

    name: str
    inputs: list[Slot] = attrs.field(factory=list)
    outputs: list[Slot] = attrs.field(factory=list)
    operations: list[Operation] = attrs.field(factory=list)
    initializers: list[Slot] = attrs.field(factory=list)
    captures: list[Slot] = attrs.field(factory=list)

    def finish(self, outputs: Sequence[Slot], effects: Sequence[Slot] = ()) -> None:
        self.outputs = list(outputs)
        reached: set[Slot] = set()
        entered: set[Operation] = set()
        pending: list[Slot | Operation] = [*effects[::-1], *outputs[::-1]]
        while pending:
            item = pending.pop()
            if isinstance(item, Operation):
                self.operations.append(item)
            elif item not in reached:
                reached.add(item)
                if item.graph is not self:
                    self.captures.append(item)
                elif item.content is not None:
                    self.initializers.append(item)
                elif (producer := item.producer) and producer not in entered:
                    entered.add(producer)
                    captured = [slot for graph in producer.subgraphs for slot in graph.captures]
                    pending += [producer, *captured[::-1], *filter(None, producer.inputs[::-1])]
        for operation in self.operations:
            while len(operation.outputs) > operation.required and operation.outputs[-1] not in reached:
                operation.outputs.pop()

    def sink_initializers(self) -> None:
        """Move each initializer into the innermost graph that holds all its readers."""
        subgraphs = [graph for operation in self.operations for graph in operation.subgraphs]
        if not subgraphs:
            return
        homes: dict[Slot | None, Draft] = {}
        for graph in subgraphs:
            for slot in graph.captures:
                homes[slot] = self if slot in homes else graph
        homes |= dict.fromkeys([*self.outputs, *(s for op in self.operations for s in op.inputs)], self)
        stored, self.initializers = self.initializers, []
        for slot in stored:
            homes[slot].initializers.append(slot)
        for graph in subgraphs:
            graph.sink_initializers()

    def graphs(self) -> Iterator[Draft]:
        """This graph and all those within it, outer ones first."""
        yield self
        for operation in self.operations:
            for graph in operation.subgraphs:
                yield from graph.graphs()
