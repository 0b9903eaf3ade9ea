"""Edits of a Function's values, inputs and outputs. Each succeeds whole, or raises and changes nothing."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from irc.core.declaration import as_outputs
from irc.core.element_type import ElementType
from irc.core.errors import IrcError, expect, unknown_name
from irc.core.graph import Graph, post_order
from irc.core.interface import unify_symbols
from irc.core.node import Node
from irc.core.output import Input, Output, Value
from irc.core.shape import ShapeLike
from irc.core.terminals import DECLARED, Constant, Parameter, Result


class Ports(Graph):
    """The part of a Function that finds values by name, and changes what reads them."""

    name: str
    metadata: dict[str, Any]

    def parameter(self, name: str) -> Parameter:
        for parameter in self.parameters:
            if name == parameter.name or name in parameter.output().names:
                return parameter
        raise unknown_name("input", name, [parameter.name for parameter in self.parameters])

    def value(self, name: str) -> Output:
        """The value with this tensor name or, failing that, the first output of the node so named."""
        expect(name, str, "a value's name")
        nodes = self.ordered_ops()
        found = {
            n.name: n.inputs[0] if isinstance(n, Result) else n.outputs[0]
            for n in nodes
            if n.outputs or isinstance(n, Result)
        }
        found |= {label: out for node in nodes for out in node.outputs for label in out.names}
        if not name or name not in found:
            raise unknown_name("value", name, filter(None, found))
        return found[name]

    def replace(self, old: Output | Node, new: Value) -> None:
        """Make everything that reads `old` read `new`. Detached nodes in `new` may read `old`."""
        expect(old, Output | Node, "what is replaced", "a value, such as function.value(name)")
        old, new = as_outputs([old, new], [True, True])
        if old.node.function is not self:
            raise IrcError(f"{old} is not a value of the Function {self.name}")
        self.redirect(old.target_inputs, new, replacing=old)

    def redirect(self, uses: Sequence[Input], new: Output, replacing: Output | None = None) -> None:
        """Point `uses` at `new`."""
        users = {use.node for use in uses}
        if cyclic := [node for node in post_order([new.node]) if node in users]:
            raise IrcError(f"{cyclic[0]!r}: reading {new} would make a cycle")
        sources = [use.source_output for use in uses]
        added = self.adopt([new.node])
        for use in uses:
            self.connect(use, new)
        try:
            self.reinfer_after_edit([*added, *users])
        except IrcError:
            for use, source in zip(uses, sources, strict=True):
                self.connect(use, source)
            self.release(new.node)
            self.infer_types()
            raise
        if replacing is not None and not replacing.uses:
            self.substitute([(replacing, new)])
        for source in sources:
            self.release(source.node)
        if self.facts.values:  # A node that taught one of them may be gone.
            self.infer_types()

    def add_input(self, parameter: Parameter) -> Output:
        """Append a named Parameter, and return its value for `replace` to use."""
        expect(parameter, Parameter, "the argument of add_input")
        self._check_new_name(parameter.name, "input", self.parameters)
        self._insert(len(self.parameters), parameter)
        return parameter.output()

    def remove_input(self, name: str, value: Value | None = None) -> None:
        """What reads it then reads `value`, or else the input's default."""
        parameter = self.parameter(name)
        if parameter.output().uses:
            value = parameter.default if value is None else value
            if value is None:
                raise IrcError(f"the input {name} is in use; give a value to stand for it")
            is_data = not hasattr(value, "output")
            self._stand_in(parameter, Constant(value, parameter.element_type) if is_data else value)
        self._drop(parameter)

    def add_output(self, name: str, value: Value | None = None) -> None:
        """Append an output: `value`, or else the tensor of that name."""
        self._check_new_name(name, "output", self.results)
        result = Result(self.value(name) if value is None else value, name=name)
        self.adopt([result])
        self.results.append(result)
        self.touch()

    def remove_output(self, name: str) -> None:
        """What only it needs goes too, but no input does."""
        self.results.remove(result := self._result(name))
        self.release(result)

    def preprocess(
        self,
        name: str,
        step: Callable[[Output], Value],
        *,
        element_type: ElementType | None = None,
        shape: ShapeLike = None,
    ) -> None:
        """Let an input go through `step` first. It keeps its name, and by default its type and shape."""
        old = self.parameter(name)
        new = Parameter(
            element_type or old.element_type, old.shape if shape is None else shape, name=old.name
        )
        if shape is None:
            new.metadata = {key: copy.deepcopy(note) for key, note in old.metadata.items() if key != DECLARED}
        self._insert(self.parameters.index(old), new)
        try:
            self._stand_in(old, step(new.output()))
        except Exception:
            self._drop(new)
            raise
        new.output().names = old.output().names
        self._drop(old)

    def postprocess(self, name: str, step: Callable[[Output], Value]) -> None:
        """Let an output go through `step` last. It keeps its name."""
        result = self._result(name)
        old = result.value
        self.redirect([result.input(0)], as_outputs([step(old)], [False])[0])
        result.store_attribute("declared_shape", None)
        if result.value is not old and not isinstance(old.node, Parameter):
            old.names = tuple(other for other in old.names if other != name)

    def _result(self, name: str) -> Result:
        found = next((result for result in self.results if result.name == name), None)
        if found is None:
            raise unknown_name("output", name, [result.name for result in self.results])
        return found

    @staticmethod
    def _check_new_name(name: str, role: str, ports: list[Parameter] | list[Result]) -> None:
        expect(name, str, f"the name of an {role}")
        if not name or any(port.name == name for port in ports):
            raise IrcError(f"there is already an {role} named {name}" if name else f"an {role} needs a name")

    def _insert(self, position: int, parameter: Parameter) -> None:
        """Sizes with the names of other inputs' sizes are those."""
        if parameter.function is not None:
            raise IrcError(f"{parameter!r}: it belongs to a Function already")
        shape = unify_symbols([port.shape for port in (*self.parameters, parameter)])[-1]
        parameter.store_attribute("shape", shape)
        parameter.infer()
        self.parameters.insert(position, parameter)
        self.adopt([parameter])

    def _stand_in(self, parameter: Parameter, value: Value) -> None:
        old, new = parameter.output(), as_outputs([value], [False])[0]
        if old.element_type.merge(new.element_type) is None or not old.partial_shape.compatible(
            new.partial_shape
        ):
            raise IrcError(f"the input {old} cannot take {new}")
        self.redirect(old.target_inputs, new)

    def _drop(self, parameter: Parameter) -> None:
        self.parameters.remove(parameter)
        parameter.function = None
        self.touch()
