"""Builds any op from its type name."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from irc.core.errors import IrcError, expect
from irc.core.node import Node
from irc.core.output import Value
from irc.core.registry import find_op


class OperationBuilder:
    """Collects inputs in order and attributes by name. `build` validates, and spends the builder."""

    def __init__(self, op_type: str, name: str = "", version: int | None = None) -> None:
        self._kind, self._name, self._device = find_op(op_type, version), name, ""
        self._inputs: list[Any] = []
        self._attributes: dict[str, Any] = {}
        self._controls: list[Node] = []
        self._is_spent = False

    def add_input(self, value: Value | None) -> Self:
        """Give the next input; None leaves an optional one out."""
        return self._add(value, is_list=False)

    def add_input_list(self, values: Sequence[Value]) -> Self:
        expect(values, Iterable, "an input list", "a list")
        return self._add(list(values), is_list=True)

    def set_attr(self, name: str, value: Any) -> Self:
        self._unspent()._attributes[name] = value
        return self

    def add_control_input(self, node: Node) -> Self:
        expect(node, Node, "a control input")
        self._unspent()._controls.append(node)
        return self

    def set_device(self, device: str) -> Self:
        self._unspent()._device = device
        return self

    def build(self) -> Node:
        self._unspent()
        node = self._kind(*self._inputs, name=self._name, **self._attributes)
        node.device = self._device
        for earlier in self._controls:
            node.add_control_input(earlier)
        self._is_spent = True
        return node

    def _add(self, value: Any, *, is_list: bool) -> Self:
        ports = list(self._unspent()._kind.input_fields.values())[len(self._inputs) :]
        if not ports:
            raise IrcError(f"{self._kind.type_info} takes only {len(self._inputs)} inputs")
        if ports[0].is_list != is_list:
            method = "add_input_list" if ports[0].is_list else "add_input"
            raise IrcError(f"give the input {ports[0].name} of {self._kind.type_info} with {method}")
        self._inputs.append(value)
        return self

    def _unspent(self) -> Self:
        if self._is_spent:
            raise IrcError("this builder has already built its node; make a new one")
        return self
