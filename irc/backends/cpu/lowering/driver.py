"""Walks a Function and lowers each node by its rule, by its decomposition, or to its reference kernel."""

import math
from collections.abc import Sequence

import numpy as np

from irc.backends.cpu.lowering.lowerer import RULES, Declined, Lowerer, Unit, is_light
from irc.backends.cpu.options import Options
from irc.backends.cpu.sizes import Size, Variable, size_of
from irc.backends.cpu.steps import Branch, Check, Fallback, Label, Program, Repeat, ShapeCheck
from irc.backends.cpu.tensor import Tensor
from irc.backends.cpu.terms import Buffer, ordered
from irc.core.element_type import Array, ElementType, bf16, f16, f64
from irc.core.errors import IrcError
from irc.core.expression import Expression
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.legalize import respelled
from irc.core.node import Node
from irc.core.output import Output
from irc.core.terminals import Constant, Parameter, Result
from irc.ops import If, Loop, MatMul

_HEAVIEST_TERM = 96
_MOST_LABELS = 32


class Driver(Lowerer):
    def program(self, function: Function, given: Sequence[Buffer | None] = ()) -> Program:
        """Lower a Function. `given` has, for its last Parameters, arrays that the owner already holds."""
        values = [parameter.output() for parameter in function.parameters]
        own = values[: len(values) - len(given)]
        parameters = self._foreign(own, [f"input {value.node.name}" for value in own])
        self.steps += [
            ShapeCheck(buffer) for value, buffer in zip(own, parameters, strict=True) if value.rank
        ]
        for value, buffer in zip(values[len(own) :], given, strict=True):
            if buffer is not None:
                self.labels, self.arrays[value] = (Label.of(value.node),), buffer
                if self._is_native(value):
                    self._assign(value, Tensor.dense(buffer, buffer.shape))
        for parameter in function.parameters:
            self.labels = (Label.of(parameter),)
            self._check_sizes(parameter)
        self._lower_all(function.ordered_ops(), [])
        results = []
        for result in function.results:
            self.labels = self._work_in(result.value)
            results.append(self.array(result.value))
        return Program(parameters, self.steps, results)

    def _lower_all(self, nodes: Sequence[Node], wanted: Sequence[Output]) -> None:
        """Lower nodes in order. A lazy value is stored if more than one loop would compute it."""
        self.wanted.update(wanted)
        for node in nodes:
            for source in node.inputs:
                self.users.setdefault(source, []).append(node)
        loop_of: dict[Node, object] = {}
        shared: set[Output] = set()
        for node in reversed(nodes):
            loops: set[object] = set()
            for output in node.outputs:
                readers = [n for n in self.users.get(output, ()) if not _reads_only_sizes(n)]
                own = {loop_of.get(reader) for reader in readers} | ({None} if output in wanted else set())
                if len(own) > 1:
                    shared.add(output)
                loops |= own
            rule = RULES.get(type(node))
            is_lazy = rule.is_lazy if rule else type(node).decompose is not Node.decompose
            loop_of[node] = loops.pop() if is_lazy and len(loops) == 1 else node
        for node in nodes:
            if not isinstance(node, Parameter | Constant | Result):
                self._lower(node, shared)

    def _lower(self, node: Node, shared: set[Output]) -> None:
        outer = self.labels
        earlier = [label for source in node.inputs for label in self._work_in(source)]
        own = outer[-1] if node.function is None else Label.of(node)
        self.labels = (*tuple(dict.fromkeys(earlier))[-_MOST_LABELS:], own)
        is_done = node.is_pure and all(v in self.tensors or self.is_known(v) for v in node.outputs)
        if not (is_done and node.outputs):
            self._compute(node)
        self._check_sizes(node)
        is_fixed = self._is_fixed(node)
        for output in node.outputs:
            if is_fixed:
                self.fixed.add(output)
            if (tensor := self.tensors.get(output)) is not None and not tensor.is_view:
                is_shared = output in shared and not is_fixed and not _is_free(tensor)
                if is_shared or tensor.term.weight > _HEAVIEST_TERM:
                    self.tensors[output] = self.view(tensor)
                else:
                    self.fused[tensor] = self.labels
        self.labels = outer

    def _is_fixed(self, node: Node) -> bool:
        """May kernels take the results as weights? Quantized matrices stay so: as f32 they are too large."""
        if not all(v.constant is not None or v in self.fixed for v in node.inputs) or not node.can_precompute:
            return False
        return node.is_foldable_now() or not any(map(self._is_multiplied, node.outputs))

    def _is_multiplied(self, value: Output) -> bool:
        """Does a MatMul read the value, or what ops on it and on other weights make of it?"""
        pending, seen = [value], {value}
        while pending:
            for user in self.users.get(pending.pop(), ()):
                if isinstance(user, MatMul):
                    return True
                if all(v in seen or v.constant is not None or v in self.fixed for v in user.inputs):
                    pending += [output for output in user.outputs if output not in seen]
                    seen.update(user.outputs)
        return False

    def _work_in(self, value: Output) -> tuple[Label, ...]:
        return self.fused.get(self.tensors[value], ()) if value in self.tensors else ()

    def _compute(self, node: Node) -> None:
        if type(node) is If:
            return self._branch(node)
        if type(node) is Loop and not node.failure:
            return self._repeat(node)
        try:
            return self._by_rule(node)
        except Declined as declined:
            reason = str(declined)
        if node.is_pure and all(value.rank is not None for value in node.inputs) and self._by_parts(node):
            return None
        inputs = [self.array(source) for source in node.inputs]
        return self.add(Fallback(inputs, self._outputs(node), _detached(node).run, reason))

    def _by_rule(self, node: Node) -> None:
        rule = RULES.get(type(node))
        if rule is None:
            raise Declined("it has no native kernel")
        if not all(map(self._is_native, (*node.inputs, *node.outputs))):
            raise Declined("a tensor is empty, of unknown rank or of a rare type")
        facts = node.function.facts.values if node.function else {}
        if any(size.as_symbol in facts for size in (node.own_sizes or {}).values()):
            raise Declined("a size depends on data")
        for output in node.outputs:
            self.shape(output)
        made = rule.lower(self, node)
        for output, tensor in zip(node.outputs, [made] if isinstance(made, Tensor) else made, strict=True):
            if tensor is not None:
                self._assign(output, tensor)

    def _by_parts(self, node: Node) -> bool:
        try:
            parts = respelled(node)
        except IrcError:
            return False
        if parts is None or any(part.rank != own.rank for part, own in zip(parts, node.outputs, strict=True)):
            return False
        sources = {source.node for source in node.inputs}
        self._lower_all(post_order([part.node for part in parts], skip=sources.__contains__), parts)
        for output, part in zip(node.outputs, parts, strict=True):
            if self._is_native(output) and self._is_native(part):
                self._assign(output, self.tensor(part))
            else:
                self.arrays[output] = buffer = self.array(part)
                if self._is_native(output):
                    self._assign(output, Tensor.dense(buffer, buffer.shape))
        return True

    def _is_native(self, value: Output) -> bool:
        return value.rank is not None and self._has_type(value.element_type) and value.partial_shape.size != 0

    def _has_type(self, type: ElementType) -> bool:
        if type is f16:
            return self.options.target.has("f16c") or not self.options.target.is_x86
        return (
            (type.is_integral and type.bitwidth >= 8)
            or type is bf16
            or (type.is_float and type.bitwidth >= 32)
        )

    def _assign(self, value: Output, tensor: Tensor) -> None:
        """Record a value under the sizes that inference gave it, and learn those that are new."""
        shape: list[Size] = []
        for claimed, actual in zip(value.partial_shape, tensor.shape, strict=True):
            if symbol := claimed.as_symbol:
                self.symbols.setdefault(symbol, actual)
            shape.append(self.size(claimed) if self.knows(claimed) else actual)
        self.tensors[value] = self.conformed(tensor, tuple(shape))

    def _check_sizes(self, node: Node) -> None:
        """Require what validation assumed of a node."""
        for a, b in node.equalities:
            if self.knows(a) and self.knows(b):
                self.same(self.size(a), self.size(b))
        for output in node.outputs:
            for size in output.partial_shape if output.rank else ():
                if not size.is_static and self.knows(size):
                    self.require(
                        int(size.min), "at_most", self.size(size), "a size must be at least {}, not {}"
                    )
                    if size.max < math.inf:
                        # `require` would take the limit of a new size on trust.
                        self.check(
                            Check("at_most", self.size(size), int(size.max), "the size {} is above {}")
                        )

    def _outputs(self, node: Node) -> list[Buffer]:
        return self._foreign(node.outputs, [f"output {output.index} of {node!r}" for output in node.outputs])

    def _foreign(self, values: Sequence[Output], origins: Sequence[str]) -> list[Buffer]:
        """Buffers for arrays that Python supplies. Their shapes give new symbols a value."""
        slots = [next(self.unit.slots) for _ in values]
        for value, slot in zip(values, slots, strict=True):
            for axis, size in enumerate(value.partial_shape if value.rank else ()):
                if (symbol := size.as_symbol) and symbol not in self.symbols:
                    self.symbols[symbol] = _variable(slot, axis, size.max)
        buffers = []
        for value, slot, origin in zip(values, slots, origins, strict=True):
            sizes = enumerate(value.partial_shape if value.rank else ())
            shape = tuple(
                self.size(n) if self.knows(n) else _variable(slot, axis, n.max) for axis, n in sizes
            )
            self.arrays[value] = buffer = Buffer(value.element_type, shape, slot=slot, origin=origin)
            buffer.has_rank = value.rank is not None
            if self._is_native(value) and value.constant is None:
                self.tensors[value] = Tensor.dense(buffer, shape)
            buffers.append(buffer)
        return buffers

    def _body(self, body: Function, given: Sequence[Buffer | None]) -> Program:
        return Driver(self.unit, dict(self.symbols)).program(body, given)

    def _passed(self, values: Sequence[Output], bodies: Sequence[Function]) -> list[Buffer | None]:
        """The arrays for the bodies' last Parameters, or None for those that they can do without."""
        ports = [
            [p.output() for p in body.parameters[len(body.parameters) - len(values) :]] for body in bodies
        ]
        return [
            self.array(value) if any(port.uses and port.constant is None for port in column) else None
            for value, *column in zip(values, *ports, strict=True)
        ]

    def _branch(self, node: If) -> None:
        viable = node.viable_bodies()
        given = self._passed(node.values, viable)
        choices = [
            self._body(body, given)
            if body in viable
            else f"the branch taken is not valid for these shapes: {why}"
            for body, why in zip(node.bodies, node.failures, strict=True)
        ]
        inputs = [self.array(node.condition), *filter(None, given)]
        self.add(Branch(inputs, self._outputs(node), choices))

    def _repeat(self, node: Loop) -> None:
        given = self._passed(node.values[node.carried :], [node.body])
        inputs = [*map(self.array, node.inputs[: 2 + node.carried]), *filter(None, given)]
        body = self._body(node.body, given)
        scans = [_empty_scan(output) for output in node.outputs[node.carried :]]
        self.add(Repeat(inputs, self._outputs(node), body, node.carried, scans))


def _variable(slot: int, axis: int, most: float) -> Size:
    return size_of(Expression.of(Variable(slot + 1, axis, most)))


def _reads_only_sizes(node: Node) -> bool:
    return node.type_info.name == "ShapeOf"


def _is_free(tensor: Tensor) -> bool:
    """Can each user compute it for no more than a load would cost?"""
    loads = [term for term in ordered([tensor.term]) if term.op == "load"]
    is_widened = tensor.term.op == "convert" and tensor.term.weight == 3 and tensor.type is not f64
    return is_widened or (is_light(tensor.term) and not loads)


def _empty_scan(output: Output) -> Array:
    sizes = output.partial_shape[1:] if output.rank else ()
    return np.empty([0, *(int(size) if size.is_static else 0 for size in sizes)], output.element_type.dtype)


def _detached(node: Node) -> Node:
    """A copy that keeps neither the graph nor its weights alive."""
    twin = node.shallow_copy()
    twin.control_inputs = ()
    for position, source in enumerate(node.inputs):
        stub = twin.inputs[position] = Output(twin, 0)
        stub.descriptor, stub.names = source.descriptor, (source.label,)
    return twin


def lower(function: Function, options: Options) -> tuple[Program, int]:
    """The steps of a Function, and the number of slots that its frame needs."""
    unit = Unit(options)
    program = Driver(unit, {}).program(function)
    return program, next(unit.slots)
