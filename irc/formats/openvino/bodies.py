"""Reads If, Loop and TensorIterator, whose port maps become irc's fixed order of ports."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from irc import ops
from irc.core.element_type import boolean, i64
from irc.core.errors import IrcError, UnsupportedError
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.shape import PartialShape
from irc.core.symint import INT64_MAX
from irc.formats.openvino.network import Layer
from irc.formats.openvino.spelling import integer, read_shape, read_type, required


class Body(NamedTuple):
    results: dict[int, Output]
    """By the id of the Result layer."""
    sinks: list[Node]

    def result(self, id_: int) -> Output:
        if id_ not in self.results:
            raise IrcError(f"the body has no Result with the id {id_}")
        return self.results[id_]


BodyReader = Callable[[Element, Mapping[int, Output]], Body]
"""Builds the nodes of a body, given the values of its Parameter layers by id."""


def _part(layer: Layer, tag: str) -> Element:
    found = layer.element.find(tag)
    if found is None:
        raise IrcError(f"it has no <{tag}>")
    return found


def _inner(entry: Element) -> int:
    return integer(entry, "internal_layer_id")


def _outer(layer: Layer, entry: Element) -> int:
    """The index of the layer's input that an entry of a port map names."""
    port = integer(entry, "external_port_id")
    if port not in layer.input_ids:
        raise IrcError(f"its port map names the input {port}, which it does not have")
    return layer.input_ids[port]


def _entries(port_map: Element, tag: str) -> list[Element]:
    """The entries that lead outside, in the order of the ports, whose numbering varies."""
    entries = [entry for entry in port_map.findall(tag) if integer(entry, "external_port_id") >= 0]
    return sorted(entries, key=lambda entry: integer(entry, "external_port_id"))


def _like(value: Output, shape: PartialShape | None = None) -> ops.Parameter:
    return ops.Parameter(value.element_type, shape or value.partial_shape)


def _if(layer: Layer, inputs: list[Output], read_body: BodyReader) -> tuple[Node, Sequence[Output]]:
    maps = {name: _part(layer, f"{name}_port_map") for name in ("then", "else")}
    used = sorted({_outer(layer, entry) for entries in maps.values() for entry in _entries(entries, "input")})
    bodies = []
    for name, port_map in maps.items():
        parameters = {index: _like(inputs[index]) for index in used}
        arguments = {_inner(e): parameters[_outer(layer, e)].output() for e in _entries(port_map, "input")}
        body = read_body(_part(layer, f"{name}_body"), arguments)
        results = [body.result(_inner(entry)) for entry in _entries(port_map, "output")]
        bodies.append(Function(results, list(parameters.values()), name, body.sinks))
    node = ops.If(inputs[0], [inputs[index] for index in used], bodies[0], bodies[1], name=layer.name)
    return node, node.outputs


class _Slicing:
    """How an entry of a port map goes along an axis. `end` is inclusive."""

    def __init__(self, entry: Element) -> None:
        self.axis, self.stride = integer(entry, "axis"), integer(entry, "stride", 1)
        self.start, self.end = integer(entry, "start", 0), integer(entry, "end", -1)
        self.part = integer(entry, "part_size", 1)
        if self.part != abs(self.stride) or not self.part:
            raise UnsupportedError(
                f"a stride of {self.stride} with a part_size of {self.part} is not implemented"
            )

    def _position(self, data: Output, index: int) -> Output:
        return (
            ops.Gather(ops.ShapeOf(data), self.axis, 0) + index if index < 0 else ops.Constant(index).output()
        )

    def count(self, data: Output) -> Output:
        span = self._position(data, self.end) - self._position(data, self.start)
        return ((span if self.stride > 0 else -span) + 1) // self.part

    def taken(self, data: Output, iteration: Output) -> Output:
        first = self.start if self.stride > 0 else self.start - self.part + 1
        offsets = ops.Range(first, first + self.part, 1, i64)  # Negative ones count from the end.
        return ops.Gather(data, iteration * self.stride + offsets, self.axis).output()

    def item(self, part: Output) -> Output:
        """What the body should give to be stacked."""
        if self._is_added(part):
            return part.node.inputs[0]
        return ops.Squeeze(part, [self.axis]).output() if self._is_unit(part) else part

    def _is_added(self, part: Output) -> bool:
        return isinstance(part.node, ops.Unsqueeze) and part.node.axes.ints() == [self.axis]

    def _is_unit(self, part: Output) -> bool:
        return self._is_added(part) or part.partial_shape[self.axis] == 1

    def joined(self, stack: Output, part: Output) -> Output:
        """The parts side by side along the axis, given the stack of their items."""
        if self.stride < 0:
            stack = ops.Slice(stack, [-1], [-INT64_MAX], [-1], [0]).output()
        if self.axis == 0 and self._is_unit(part):
            return stack
        if stack.rank is None or part.rank is None:
            raise UnsupportedError("joining the outputs of a body needs their rank")
        axis = stack.node.normal_axis(self.axis, part.rank)
        if axis:
            stack = ops.Transpose(stack, [*range(1, axis + 1), 0, *range(axis + 1, stack.rank)]).output()
        if self._is_unit(part):
            return stack
        sizes: list[Value] = [ops.Gather(ops.ShapeOf(stack), [index], 0) for index in range(part.rank + 1)]
        sizes[axis : axis + 2] = [ops.Multiply(sizes[axis], sizes[axis + 1])]
        return ops.Reshape(stack, ops.Concat(sizes, axis=0)).output()


class _LoopReader:
    """A sliced input becomes a Gather in the body, and a joined output a stack that is rearranged."""

    def __init__(self, layer: Layer, inputs: list[Output]) -> None:
        self.layer, self.inputs = layer, inputs
        self.port_map, self.element = _part(layer, "port_map"), _part(layer, "body")
        edges = layer.element.iterfind("back_edges/edge")
        self.back_edges = {integer(edge, "to-layer"): integer(edge, "from-layer") for edge in edges}
        self.declared = {integer(p, "id"): p.find("data") for p in self.element.iterfind("layers/layer")}
        self.iteration = ops.Parameter(i64, [])
        self.carried: list[tuple[Output, ops.Parameter, int]] = []
        """The first value, the Parameter, and the id of the Result that gives the next value."""
        self.invariant: list[tuple[Output, ops.Parameter]] = []
        self.counts: list[Output] = []

    def read(self, read_body: BodyReader) -> tuple[Node, Sequence[Output]]:
        arguments = {_inner(entry): self._argument(entry) for entry in _entries(self.port_map, "input")}
        for entry in self.port_map.iterfind("input[@purpose='current_iteration']"):
            if _inner(entry) not in self.back_edges:
                arguments[_inner(entry)] = self._counter(self._data(entry))
        body = read_body(self.element, arguments)
        proceeds = self.port_map.find("output[@purpose='execution_condition']")
        results: list[Value] = [True if proceeds is None else body.result(_inner(proceeds))]

        entries = _entries(self.port_map, "output")
        slicings = {entry: _Slicing(entry) for entry in entries if "axis" in entry.attrib}
        places = {id_: index for index, (_, _, id_) in enumerate(self.carried)}
        for id_ in [_inner(entry) for entry in entries if entry not in slicings]:
            if id_ not in places:  # Only its last value is wanted, so it is carried from a stand-in.
                places[id_] = len(self.carried)
                self.carried.append(
                    (_stand_in(body.result(id_)), _like(body.result(id_), PartialShape()), id_)
                )
        results += [body.result(id_) for _, _, id_ in self.carried]
        results += [slicing.item(body.result(_inner(entry))) for entry, slicing in slicings.items()]

        pairs = [*(row[:2] for row in self.carried), *self.invariant]
        parameters = [self.iteration, ops.Parameter(boolean, []), *(parameter for _, parameter in pairs)]
        function = Function(results, parameters, "body", body.sinks)
        values = [value for value, _ in pairs]
        loop = ops.Loop(*self._controls(), values, function, len(self.carried), name=self.layer.name)
        stacks = iter(loop.outputs[len(self.carried) :])
        return loop, [
            slicings[entry].joined(next(stacks), body.result(_inner(entry)))
            if entry in slicings
            else loop.outputs[places[_inner(entry)]]
            for entry in entries
        ]

    def _data(self, entry: Element) -> Element:
        data = self.declared.get(_inner(entry))
        if data is None:
            raise IrcError(f"the body has no Parameter with the id {_inner(entry)}")
        return data

    def _argument(self, entry: Element) -> Output:
        value = self.inputs[_outer(self.layer, entry)]
        if _inner(entry) in self.back_edges:
            parameter = _like(
                value, value.partial_shape.hull(read_shape(required(self._data(entry), "shape")))
            )
            self.carried.append((value, parameter, self.back_edges[_inner(entry)]))
            return parameter.output()
        parameter = _like(value)
        self.invariant.append((value, parameter))
        if "axis" not in entry.attrib:
            return parameter.output()
        self.counts.append(_Slicing(entry).count(value))
        return _Slicing(entry).taken(parameter.output(), self.iteration.output())

    def _counter(self, data: Element) -> Output:
        counter: Node = self.iteration
        kind = read_type(required(data, "element_type"))
        if kind.is_integer and kind is not i64:
            counter = ops.Convert(counter, kind)
        return (ops.Unsqueeze(counter, [0]) if read_shape(required(data, "shape")).rank else counter).output()

    def _controls(self) -> tuple[Value, Value]:
        """The trip count and the first condition. A sliced input ends the loop when it runs out."""
        if self.layer.type == "TensorIterator":
            if not self.counts:
                raise UnsupportedError("a TensorIterator without a sliced input is not implemented")
            return self.counts[0], True
        limit, condition = self.inputs[:2]
        for count in self.counts:
            limit = ops.Convert(limit, i64).output()
            limit = ops.Select(limit < 0, count, ops.Minimum(limit, count)).output()
        return limit, condition


def _stand_in(value: Output) -> Output:
    zero = ops.Constant(np.zeros((), value.element_type.dtype))
    return (
        ops.Broadcast(zero, [int(size.min) for size in value.partial_shape]) if value.rank else zero
    ).output()


def _loop(layer: Layer, inputs: list[Output], read_body: BodyReader) -> tuple[Node, Sequence[Output]]:
    return _LoopReader(layer, inputs).read(read_body)


BODY_READERS = {"If": _if, "Loop": _loop, "TensorIterator": _loop}
