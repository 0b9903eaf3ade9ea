"""Walks a Function and lowers each node by its rule, by its decomposition, or to its reference kernel."""

import math
from collections.abc import Sequence

from irc.backends.cpu.lowering import reasons
from irc.backends.cpu.lowering.control import ARRAY_RULES, fall_back
from irc.backends.cpu.lowering.levels import kept
from irc.backends.cpu.lowering.lowerer import RULES, Declined, Lowerer, Unit, is_light, is_narrow
from irc.backends.cpu.options import Options
from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import Size, measure
from irc.backends.cpu.program.steps import Check, Label, Program
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import (
    Op,
    loads_in,
)
from irc.core.element_type import f64
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.legalize import respelled
from irc.core.node import Node
from irc.core.output import Output
from irc.core.terminals import Constant, Parameter, Result

_HEAVIEST_TERM = 96
_MOST_LABELS = 32


class Driver(Lowerer):
    cause = ""
    """While a node's parts are lowered: why its own rule declined, if it has one."""

    def program(self, function: Function, parameters: Sequence[Parameter]) -> Program:
        """Lower a Function. Its caller supplies arrays for `parameters`; any others are bound already."""
        values = [parameter.output() for parameter in parameters]
        arrays = self.arriving(values, [f"input {value.node.name}" for value in values])
        for parameter in function.parameters:
            self.labels = (Label.of(parameter),)
            self._check_sizes(parameter)
        self._lower_all(function.ordered_ops(), [])
        return Program(arrays, self.steps, [])

    def results(self, results: Sequence[Result]) -> list[Buffer]:
        arrays = []
        for result in results:
            self.labels = self._work_in(result.value)
            arrays.append(self.array(result.value))
        return arrays

    def within(self) -> "Driver":
        """One for a body."""
        return Driver(self.unit, dict(self.symbols))

    def bind(self, value: Output, array: Buffer) -> None:
        self.arrays[value] = array
        if _is_native(value) and array.has_rank:
            self.assign(value, Tensor.dense(array, array.shape))

    def array(self, value: Output) -> Buffer:
        if value not in self.arrays and value.constant is not None and value.constant.dtype.hasobject:
            fall_back(self, Constant(value.constant), "it holds Python objects", [value])
        return super().array(value)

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
        is_fixed = node.can_precompute and all(v.constant is not None or v in self.fixed for v in node.inputs)
        if is_fixed and not is_done and self._is_deferred(node):
            self.deferred.update(node.outputs)
        elif not (is_done and node.outputs):
            self._compute(node)
        self._check_sizes(node)
        for output in node.outputs:
            if is_fixed:
                self.fixed.add(output)
            if (tensor := self.tensors.get(output)) is not None and not tensor.is_view:
                is_shared = output in shared and not is_fixed and not _is_free(tensor)
                if is_shared or tensor.term.weight > _HEAVIEST_TERM:
                    self.tensors[output] = kept(self, tensor)
                else:
                    self.fused[tensor] = self.labels
        self.labels = outer

    def _is_deferred(self, node: Node) -> bool:
        """For a fixed node: does it decode, or build on, what loops cannot read?"""
        has_narrow = any(is_narrow(value.element_type) for value in (*node.inputs, *node.outputs))
        is_static = all(value.partial_shape.is_static for value in node.outputs)
        return is_static and (has_narrow or not self.deferred.isdisjoint(node.inputs))

    def _work_in(self, value: Output) -> tuple[Label, ...]:
        return self.fused.get(self.tensors[value], ()) if value in self.tensors else ()

    def _compute(self, node: Node) -> None:
        if type(node) in ARRAY_RULES and ARRAY_RULES[type(node)](self, node):
            return None
        try:
            return self._by_rule(node)
        except Declined as declined:
            reason = str(declined)
        outer, self.cause = self.cause, reasons.for_parts(self.cause, reason)
        is_apart = node.is_pure and all(v.rank is not None for v in node.inputs) and self._by_parts(node)
        self.cause = outer
        return None if is_apart else fall_back(self, node, reasons.in_full(node, reason, outer), node.outputs)

    def _by_rule(self, node: Node) -> None:
        rule = RULES.get(type(node))
        if rule is None:
            raise Declined(reasons.NO_RULE)
        suits = _is_native if rule.takes_empty else _is_filled
        if not all(map(suits, (*node.inputs, *node.outputs))):
            raise Declined(reasons.obstacle(node, suits))
        if not (rule.derives_sizes or self.is_settled(node)):
            raise Declined("a size depends on data")
        made = rule.lower(self, node)
        for output, tensor in zip(node.outputs, [made] if isinstance(made, Tensor) else made, strict=True):
            if tensor is not None:
                self.assign(output, tensor)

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
            if _is_native(output) and _is_native(part):
                self.assign(output, self.tensor(part))
            else:
                self.bind(output, self.array(part))
        return True

    def assign(self, value: Output, tensor: Tensor) -> None:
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

    def arriving(self, values: Sequence[Output], origins: Sequence[str]) -> list[Buffer]:
        """Buffers for arrays that no kernel makes. Their sizes give new symbols a value."""
        sources = [next(self.unit.sources) for _ in values]
        for value, source in zip(values, sources, strict=True):
            for axis, size in enumerate(value.partial_shape if value.rank else ()):
                if (symbol := size.as_symbol) and symbol not in self.symbols:
                    self.symbols[symbol] = measure(source, axis, 0, size.max)
        buffers = []
        for value, source, origin in zip(values, sources, origins, strict=True):
            sizes = enumerate(value.partial_shape if value.rank else ())
            shape = tuple(self.size(n) if self.knows(n) else measure(source, at, 0, n.max) for at, n in sizes)
            buffer = Buffer(value.element_type, shape, None, source, origin, has_rank=value.rank is not None)
            self.arrays[value] = buffer
            if _is_native(value) and value.constant is None:
                self.tensors[value] = Tensor.dense(buffer, shape)
            buffers.append(buffer)
        return buffers


def _is_native(value: Output) -> bool:
    type = value.element_type
    has_type = (type.is_integral and type.bitwidth >= 8) or (type.is_float and type.bitwidth >= 16)
    return has_type and value.rank is not None


def _is_filled(value: Output) -> bool:
    return _is_native(value) and value.partial_shape.size != 0


def _reads_only_sizes(node: Node) -> bool:
    return node.type_info.name == "ShapeOf"


def _is_free(tensor: Tensor) -> bool:
    """Can each user compute it for no more than a load would cost?"""
    is_widened = tensor.term.op is Op.CONVERT and tensor.term.weight == 3 and tensor.type is not f64
    return is_widened or (is_light(tensor.term) and not loads_in([tensor.term]))


def lower(function: Function, options: Options) -> Program:
    """The steps of a Function. They take no array for an input with a default, which nothing may read."""
    driver = Driver(Unit(options), {})
    program = driver.program(function, [p for p in function.parameters if p.default is None])
    program.results = driver.results(function.results)
    return program
