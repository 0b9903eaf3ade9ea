"""Turns a Function into a draft, node by node, with the emitters that are registered here.

An emitter takes the builder and a node. It returns the node's values, as slots or as detached irc
nodes that are lowered in their turn. It returns None, or raises UnsupportedError, to leave the node
to the next emitter and in the end to its `upgrade()` or `decompose()`.

An emitter may absorb the nodes above its own: what was emitted for them is dropped if unused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np

from irc import ops
from irc.core.composite import Composite
from irc.core.element_type import Array, ElementType, bf16, i64
from irc.core.errors import UnsupportedError
from irc.core.fields import hashable
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.legalize import respelled
from irc.core.node import Node
from irc.core.operators import Operators
from irc.core.output import Output
from irc.formats.onnx import origin, versions
from irc.formats.onnx.types import DATA_TYPES
from irc.formats.onnx.writer.draft import Draft, Operation, Slot
from irc.formats.onnx.writer.weights import SMALL_BYTES, ByContent, Packed

Operand: TypeAlias = Slot | Operators | Array | np.generic | list[int] | int
"""Python's integers, and lists of them, stand for constants of i64."""
Emitted: TypeAlias = Operand | Sequence[Operand] | None
Emitter = TypeVar("Emitter", bound=Callable[..., Emitted])

_EMITTERS: dict[type[Node], list[Callable[..., Emitted]]] = {}
_AS_READ = (ops.Call, ops.Opaque, ops.Constant, ops.UnpackBits)
"""In the source's opset they may have types that it lacks, which only a restored node can then use."""
_REARRANGING = (ops.Reshape, ops.Squeeze, ops.Unsqueeze, ops.Transpose, ops.Split, ops.Slice, ops.Concat)


def emitter(*kinds: type[Node]) -> Callable[[Emitter], Emitter]:
    """Register an emitter. Those registered later are tried first, so special cases follow general ones.

    That of `Node` itself is for users' ops that have a domain.
    """

    def register(function: Emitter) -> Emitter:
        for kind in kinds:
            _EMITTERS.setdefault(kind, []).insert(0, function)
        return function

    return register


def has_emitter(kind: type[Node]) -> bool:
    return kind in _EMITTERS


@attrs.frozen
class Target:
    opset: int
    source_opset: int | None
    """None for a model that did not come from ONNX."""
    local_functions: frozenset[tuple[str, str]] = frozenset()
    """By domain and name."""
    standard_ops: bool = False
    """Whether the ops of other domains are spelled out, or else refused."""
    matmul_nbits: bool = False
    defines_vendor_ops: bool = False
    """Whether each op with a domain comes with its decomposition, as a local function."""

    @property
    def is_converted(self) -> bool:
        """Then no node is known to be valid as it stands, and each is checked against its schema."""
        return self.opset != self.source_opset

    @property
    def is_foreign(self) -> bool:
        """Then an op may use freedoms that ONNX's lacks, or types that no runtime has for it."""
        return self.source_opset is None


class Builder:
    """Builds one graph. Equal operations and equal constants are made once."""

    def __init__(self, name: str, target: Target, outer: Builder | None = None) -> None:
        self.graph, self.target, self.opset = Draft(name), target, target.opset
        self._root: Builder = outer._root if outer else self
        self._constants = ByContent(lambda array: Slot(self.graph, array=array))
        self._packed: dict[Any, Slot] = {}
        self._lowered: dict[Node, Sequence[Slot]] = {}
        self._made: dict[Any, Operation] = {}
        self._current: Node | None = None
        self._refusals = 0

    # What emitters use.

    def op(self, op_type: str, *inputs: Operand | None, **attributes: Any) -> Slot:
        """An ONNX node's only output. An attribute that is None is left out.

        Give lists that later became inputs, such as `axes`, by their names in any opset.
        """
        return self.multiple(op_type, 1, *inputs, **attributes)[0]

    def multiple(
        self,
        op_type: str,
        count: int,
        *inputs: Operand | None,
        required: int | None = None,
        **attributes: Any,
    ) -> list[Slot]:
        """Like `op`, with `count` outputs of which only the first `required` cannot be left out."""
        self.require(versions.OP_SINCE.get(op_type, 0), op_type)
        slots = [None if value is None else self.slot(value) for value in inputs]
        for name, since in versions.INPUT_SINCE.get(op_type, {}).items():
            value = attributes.pop(name, None)
            slot = None if value is None else self.slot(value)
            if self.opset >= since:
                slots.append(slot)
            elif slot is not None:
                array = self.fixed(slot, f"{op_type}'s {name} before opset {since}")
                attributes[name] = array.item() if name == "k" else array.ravel().tolist()
        while slots and slots[-1] is None:
            slots.pop()
        attributes = {name: value for name, value in attributes.items() if value is not None}
        operation = Operation(op_type, slots, attributes, count if required is None else required)
        if not op_type.startswith(("Random", "Multinomial")):
            operation = self._made.setdefault((op_type, count, *slots, hashable(attributes)), operation)
        return operation.outputs or self.add(operation, count)

    def foreign(
        self, domain: str, op_type: str, count: int, *inputs: Operand | None, **attributes: Any
    ) -> list[Slot]:
        """The outputs of an op of another domain than ONNX's own."""
        given = [value is not None for value in inputs]
        record = origin.Origin(
            format=origin.KEY, domain=domain, op_type=op_type, opset=1, node="", inputs=given,
            outputs=[True] * count, captures=[],
        )  # fmt: skip
        slots: list[Slot | None] = [self.slot(value) for value in inputs if value is not None]
        return self.add(Operation(op_type, slots, attributes, count, origin=record), count)

    def add(self, operation: Operation, count: int) -> list[Slot]:
        # A change of precision brings in bf16, which many ops took only late.
        kinds = [slot.known.element_type for slot in operation.inputs if slot and slot.known is not None]
        is_doubtful = not operation.origin and any([kind is bf16 or not self._has(kind) for kind in kinds])
        if self.target.is_converted or is_doubtful:
            from irc.formats.onnx.writer.schemas import schema_fault

            if fault := schema_fault(operation, self.opset):
                raise UnsupportedError(fault)
        operation.outputs = [Slot(self.graph, operation) for _ in range(count)]
        return operation.outputs

    @staticmethod
    def named_after(node: Node, made: Slot) -> Slot:
        """Give a fused operation the name of the node that does its main work."""
        if made.producer and node.name:
            made.producer.source = node
        return made

    def slot(self, value: Operand) -> Slot:
        """The slot that holds `value`, which is lowered first if it is detached."""
        if isinstance(value, Slot):
            return value
        if isinstance(value, Operators):
            output = value.output()
            if output.node not in self._lowered:
                for node in post_order([output.node], skip=self._lowered.__contains__):
                    self._lower(node)
            return self._lowered[output.node][output.index]
        array = np.asarray(value, np.int64 if isinstance(value, int | list) else None)
        # A body has its own small constants, which ONNX's shape inference can then read.
        return (self if array.nbytes <= SMALL_BYTES else self._root)._constants[array]

    def unshared(self, array: Array) -> Slot:
        """A constant that no equal one stands in for."""
        return Slot(self.graph, array=array)

    def packed(self, tensor: Packed) -> Slot:
        root = self._root
        key = root._constants[tensor.stored], tensor.kind, tensor.shape
        return root._packed.setdefault(key, Slot(root.graph, packed=tensor))

    def fixed(self, value: Operand, what: str) -> Array:
        """The elements of a value that ONNX can only take as a constant."""
        array = self.array(value)
        if array is None:
            raise UnsupportedError(f"ONNX needs a constant for {what}")
        return array

    def array(self, value: Operand) -> Array | None:
        """The elements of a value, if they are known."""
        slot = self.slot(value)
        known = value.output() if isinstance(value, Operators) else slot.known
        return known.constant if slot.array is None and known is not None else slot.array

    def require(self, since: int, what: str) -> None:
        if self.opset < since:
            raise UnsupportedError(f"ONNX has {what} only from opset {since}")

    def cast(self, value: Operand, kind: ElementType) -> Slot:
        slot = self.slot(value)
        if slot.array is not None and (slot.array.nbytes <= SMALL_BYTES or not kind.is_float):
            return self.slot(slot.array.astype(kind.dtype, copy=False))
        if slot.known is not None and slot.known.element_type is kind:
            return slot
        return self.op("Cast", slot, to=DATA_TYPES[kind])

    def int_list(self, value: Output, kind: ElementType = i64) -> Slot:
        """An integer scalar or list as a list of `kind`. A constant is clipped to fit."""
        if (known := value.ints()) is not None:
            low, high = kind.range
            return self.slot(np.array([min(max(item, low), high) for item in known], kind.dtype))
        return self.cast(ops.Reshape(value, [1]) if value.rank == 0 else value, kind)

    def refusal(self, reason: str, count: int = 1) -> list[Slot]:
        """Values that cannot be expressed, which is an error if anything needs them."""
        self._refusals += 1
        message = f"{self._current!r}: it cannot be written in ONNX opset {self.opset}: {reason}"
        return self.add(Operation("", [], {}, count, refusal=message), count)

    def can_express(self, values: Sequence[Operand]) -> bool:
        """Lower detached values, and say whether that went without a refusal."""
        before = self._refusals
        for value in values:
            self.slot(value)
        return self._refusals == before

    def body(self, function: Function, inputs: int, captured: Sequence[Operand]) -> Draft:
        """A subgraph whose first Parameters are its inputs. The rest stand for values around it."""
        inner = Builder(function.name, self.target, self)
        slots = [self.slot(value) for value in captured]
        local = [slot if slot.array is None else inner.slot(slot.array) for slot in slots]
        return inner.build(function, inputs, local)

    # Lowering.

    def build(self, function: Function, inputs: int, captured: Sequence[Slot] = ()) -> Draft:
        function.settle()
        graph = self.graph
        graph.inputs = [Slot(graph, known=p.output(), hint=p.name) for p in function.parameters[:inputs]]
        for parameter, slot in zip(function.parameters, [*graph.inputs, *captured], strict=True):
            self._lowered[parameter] = [slot]
        for node in function.ordered_ops():
            if node not in self._lowered and (node.outputs or node in function.sinks):
                self._current = node
                self._lower(node)
        effects = [slot for sink in function.sinks for slot in self._lowered[sink]]
        graph.finish(self._outputs(function), effects)
        return graph

    def _lower(self, node: Node) -> None:
        slots = self._lowered[node] = self._folded(node) or self._emitted(node)
        for output, slot in zip(node.outputs, slots, strict=False):
            if slot.graph is self.graph or slot.content is not None:
                slot.stands_for(output)
                if slot.producer and not slot.producer.name and (node.name or node.function):
                    slot.producer.source = node

    def _folded(self, node: Node) -> list[Slot] | None:
        """The values of glue that a reader or an emitter put between constants."""
        if isinstance(node, Composite) or any([output.names for output in node.outputs]):
            return None
        known = [output.constant for output in node.outputs if output.constant is not None]
        if len(known) < len(node.outputs) and isinstance(node, _REARRANGING):
            slots = map(self.slot, node.inputs)
            given = [slot.array for slot in slots if slot.array is not None and not slot.is_shared_weight]
            known = node.run(given) if len(given) == len(node.inputs) else []
        if len(known) < len(node.outputs) or not all(self._has(v.element_type) for v in node.outputs):
            return None
        return [self.slot(array) for array in known]

    def _has(self, kind: ElementType) -> bool:
        return versions.TYPE_SINCE.get(kind, 0) <= self.opset

    def _emitted(self, node: Node) -> Sequence[Slot]:
        count = max(len(node.outputs), 1)
        is_as_read = isinstance(node, _AS_READ) and not self.target.is_converted
        for output in node.outputs:
            if not (is_as_read or self._has(output.element_type)):
                since = versions.TYPE_SINCE[output.element_type]
                return self.refusal(f"ONNX has {output.element_type} only from opset {since}", count)
        reason = ""
        for attempt in self._attempts(node):
            try:
                made: Any = attempt(self, node)
            except UnsupportedError as error:
                reason = reason or str(error)
                continue
            if made is not None:
                made = made.outputs if isinstance(made, Node) else made
                return [self.slot(value) for value in (made if isinstance(made, list | tuple) else [made])]
        return self.refusal(reason or f"ONNX has no op like {node.type_info.name}", count)

    @staticmethod
    def _attempts(node: Node) -> Iterator[Callable[..., Any]]:
        yield from _EMITTERS.get(Node if node.vendor_op else type(node), ())
        yield lambda _, node: respelled(node)

    def _outputs(self, function: Function) -> list[Slot]:
        """A slot for each Result. A value has one name, so a second one takes an Identity."""
        is_main = self._root is self
        taken: dict[Slot, str | None] = {slot: slot.hint for slot in self.graph.inputs if is_main}
        if not is_main and self.graph.inputs:
            taken[self.graph.inputs[0]] = None  # Runtimes count a Loop's iterations in place.
        outputs = []
        for result in function.results:
            slot = self.slot(result.value)
            is_taken = self.opset >= 9 or result.value.element_type.is_float
            if slot.array is not None and slot.array.nbytes <= SMALL_BYTES and is_taken:
                [slot] = self.add(Operation("Constant", [], {"value": slot.array}), 1)
            elif slot.graph is not self.graph or taken.get(slot, result.name) != result.name:
                [slot] = self.add(Operation("Identity", [slot], {}), 1)
            taken[slot] = result.name if is_main else None
            slot.stands_for(result.value)
            outputs.append(slot)
        return outputs
