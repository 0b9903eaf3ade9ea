"""Writes Functions in the text form."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from irc.core.element_type import Array, ElementType
from irc.core.errors import UnsupportedError
from irc.core.expression import is_placeholder
from irc.core.fields import hashable
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.core.terminals import Constant, Parameter, Result
from irc.formats.text.elements import spell_float, spell_floats
from irc.formats.text.syntax import PLAIN_LABEL, quoted, spelled
from irc.formats.weights import WeightsFile

_MAX_INLINE = 16
"""The most elements of a constant that stands where it is used."""
_MAX_SPELLED = 64
"""The most elements of a constant that is neither elided nor put in the weights file."""
_MAX_SIGNATURE = 100


class Printer:
    """Large constants go to `weights`. Without it they are spelled out if `lossless`, else elided."""

    def __init__(self, *, lossless: bool, weights: WeightsFile | None = None) -> None:
        self.lossless, self.weights = lossless, weights
        self._ranges: dict[str, str] = {}
        self._labels: dict[Output | Node, str] = {}
        self._indent = ""

    def document(self, function: Function) -> str:
        function.settle()
        for parameter in function.parameters:
            for size in parameter.shape if parameter.shape.rank else ():
                if name := _name(size):
                    self._ranges.setdefault(name, _range(size))
        bounded = [
            f"{_size_name(name)} in {bounds}" for name, bounds in self._ranges.items() if bounds != "?"
        ]
        return self._function(function, f" where {', '.join(bounded)}" if bounded else "") + "\n"

    # Functions.

    def _function(self, function: Function, where: str = "") -> str:
        outer, self._indent = self._indent, self._indent + "  "
        sinks = set(function.sinks)
        nodes = [n for n in function.ordered_ops() if n in sinks or not self._is_inline(n)]
        nodes = [node for node in nodes if not isinstance(node, Result)]
        self._choose_labels(nodes)
        ports = Counter(port.name for port in (*function.parameters, *function.results))
        signature = self._wrapped([self._parameter(p) for p in function.parameters], outer)
        notes = f" <metadata={self._value(function.metadata)}>" if self.lossless and function.metadata else ""
        lines = [self._statement(node) for node in nodes if not isinstance(node, Parameter)]
        if function.sinks:
            lines.append(f"sinks {', '.join(map(self._node_label, function.sinks))}")
        lines.append(f"return {', '.join(self._result(r, ports) for r in function.results)}".rstrip())
        body = "".join(f"\n{self._indent}{line}" for line in lines)
        self._indent = outer
        return f"func @{spelled(function.name)}({signature}){where}{notes} {{{body}\n{outer}}}"

    def _wrapped(self, entries: list[str], outer: str) -> str:
        if sum(map(len, entries)) <= _MAX_SIGNATURE:
            return ", ".join(entries)
        return "".join(f"\n{self._indent}{entry}," for entry in entries) + f"\n{outer}"

    def _is_inline(self, node: Node) -> bool:
        if type(node) is not Constant or node.value.size > _MAX_INLINE:
            return False
        if node.control_inputs or node.control_users or node.device:
            return False
        output = node.outputs[0]
        is_plain = len(output.uses) == 1 and not (node.name or output.names or node.metadata or node.sources)
        return is_plain or not self.lossless

    def _choose_labels(self, nodes: Iterable[Node]) -> None:
        taken, numbers = {""}, itertools.count()
        for node in nodes:
            targets: list[Output | Node] = [*node.outputs] or [node]
            for target in targets:
                name = next(iter(_tensor_names(target)), "")
                name = node.name if isinstance(node, Parameter) else name
                self._labels[target] = f"%{next(numbers)}" if name in taken else _label(name)
                taken.add(name)

    def _node_label(self, node: Node) -> str:
        if isinstance(node, Result):
            raise UnsupportedError(f"{node!r}: the text form has no control edge from a Result")
        return self._labels[node.outputs[0] if node.outputs else node]

    def _parameter(self, node: Parameter) -> str:
        kind, shape = node.element_type, node.shape
        if (
            known := node.argument
        ):  # The body may have been rewritten for types that its declaration excludes.
            kind = kind if kind.merge(known.element_type) else known.element_type
            shape = shape if shape.compatible(known.partial_shape) else shape.hull(known.partial_shape)
        label = self._node_label(node)
        default = "" if node.default is None else f" = {self._tensor(node.default)}"
        notes = self._notes(node, node.name if label == _label(node.name) else "")
        return f"{label}: {_type(kind)}{self._declared(shape)}{default}{notes}"

    def _result(self, node: Result, ports: Counter[str]) -> str:
        value = self._value(node.value)
        is_implied = value == _label(node.name) and ports[node.name] == 1
        is_implied = is_implied and node.value.names[:1] == (node.name,)
        return value + ("" if is_implied else f" as {quoted(node.name)}") + self._notes(node, node.name)

    def _statement(self, node: Node) -> str:
        labels = ", ".join([self._labels[output] for output in node.outputs]) or self._labels[node]
        if type(node) is Constant:
            return f"{labels} = {self._tensor(node.value)}{self._notes(node)}"
        inputs = node.by_field(node.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        arguments = ", ".join([*map(self._value, inputs), *self._attributes(node)])
        types = ", ".join([_type(o.element_type) + _inferred(o.partial_shape) for o in node.outputs])
        call = f"{spelled(str(node.type_info))}({arguments})"
        return f"{labels} = {call}{types and ' : '}{types}{self._notes(node)}"

    def _attributes(self, node: Node) -> Iterator[str]:
        for name, field in node.attribute_fields.items():
            value = getattr(node, name)
            if type(value) is not type(field.default) or hashable(value) != hashable(field.default):
                yield f"{name}={self._owned(node, name, value)}"

    def _notes(self, node: Node, implied_name: str = "") -> str:
        notes: dict[str, Any] = {}
        if node.name != implied_name:
            notes["name"] = node.name
        if node.device:
            notes["device"] = node.device
        if self.lossless:
            if not all(map(self._label_gives_names, node.outputs)):
                notes["names"] = [list(output.names) for output in node.outputs]
            sources = node.sources
            if sources != (node.name,) and (
                sources or (node.name and not isinstance(node, Parameter | Result))
            ):
                notes["from"] = list(sources)
            if node.metadata:
                notes["metadata"] = node.metadata
            if isinstance(node, Result) and node.declared_shape is not None:
                notes["declared"] = node.declared_shape
        entries = [f"{key}={self._owned(node, key, value)}" for key, value in notes.items()]
        if node.control_inputs:
            entries.append(f"after=[{', '.join(map(self._node_label, node.control_inputs))}]")
        return f" <{', '.join(entries)}>" if entries else ""

    def _label_gives_names(self, output: Output) -> bool:
        return not output.names or (
            len(output.names) == 1 and self._labels[output] == _label(output.names[0])
        )

    # Values.

    def _owned(self, node: Node, name: str, value: Any) -> str:
        try:
            return self._value(value)
        except TypeError as error:
            raise UnsupportedError(f"{node!r}: {name}: {error}") from None

    def _value(self, value: Any) -> str:
        match value:
            case Output():
                return self._labels.get(value) or self._tensor(value.node.attributes["value"])
            case None:
                return "null"
            case bool() | np.bool_():
                return "true" if value else "false"
            case int() | np.integer():
                return str(int(value))
            case float() | np.floating():
                return spell_float(float(value))
            case str():
                return quoted(value)
            case bytes():
                return "b" + quoted(value.decode("latin-1"))
            case tuple():
                return f"({', '.join(map(self._value, value))})"
            case list():
                return f"[{', '.join(map(self._value, value))}]"
            case dict() if not any(isinstance(key, tuple | ElementType) for key in value):
                return f"{{{', '.join(f'{self._value(k)}: {self._value(v)}' for k, v in value.items())}}}"
            case ElementType():
                return _type(value)
            case PartialShape():
                return "shape" + self._declared(value)
            case np.ndarray():
                return self._tensor(value)
            case Function():
                return self._function(value)
        if self.lossless:
            raise TypeError(f"the text form cannot hold a {type(value).__name__}")
        return quoted(repr(value))

    def _tensor(self, array: Array) -> str:
        kind = ElementType.of(array.dtype)
        if array.size > _MAX_SPELLED and not self.lossless:
            return f"{kind}{list(array.shape)}{{...}}"
        if array.size > _MAX_SPELLED and self.weights and kind.kind != "string":
            return f"{kind}{list(array.shape)}@{self.weights.place(array)}"
        words = spell_floats(array) if kind.is_float else map(self._value, array.reshape(-1).tolist())
        elements = ", ".join(words)
        if array.ndim == 0:
            return f"{kind}({elements})"
        return f"{kind}{list(array.shape) if array.ndim > 1 else ''}{{{elements}}}"

    def _declared(self, shape: PartialShape) -> str:
        def axis(size: Dimension) -> str:
            name, bounds = _name(size), _range(size)
            if name and bounds != self._ranges.get(name, "?"):
                return f"{_size_name(name)}:{bounds}"
            return _size_name(name) if name else bounds

        return "[...]" if shape.rank is None else f"[{', '.join(map(axis, shape))}]"


def _tensor_names(target: Output | Node) -> tuple[str, ...]:
    return target.names if isinstance(target, Output) else ()


def _label(name: str) -> str:
    return "%" + (name if PLAIN_LABEL.fullmatch(name) and not name.isdigit() else quoted(name))


def _type(kind: ElementType) -> str:
    return f"opaque<{quoted(kind.description)}>" if kind.kind == "opaque" else kind.name


def _name(size: Dimension) -> str:
    return size.as_symbol.name if size.as_symbol else ""


def _size_name(name: str) -> str:
    return quoted(name) if is_placeholder(name) else spelled(name)


def _range(size: Dimension) -> str:
    low, high = max(size.min, 0), "" if size.max == math.inf or size.max >= 2**63 else size.max
    return str(size.min) if size.is_static else "?" if (low, high) == (0, "") else f"{low}..{high}"


def _inferred(shape: PartialShape) -> str:
    def axis(size: Dimension) -> str:
        if name := _name(size):
            return _size_name(name)
        is_named = size.expression is not None and all(s.name and s.name.isprintable() for s in size.symbols)
        return repr(size.expression) if is_named else _range(size)

    return "[...]" if shape.rank is None else f"[{', '.join(map(axis, shape))}]"
