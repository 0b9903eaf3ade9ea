"""Edits of a Function's inputs and outputs. Each succeeds whole, or raises and changes nothing."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

from irc.core.declaration import as_outputs
from irc.core.element_type import ElementType
from irc.core.errors import IrcError, expect, unknown_name
from irc.core.graph import Graph
from irc.core.interface import unify_symbols
from irc.core.output import Output, Value
from irc.core.shape import ShapeLike
from irc.core.terminals import DECLARED, Constant, Parameter, Result

if TYPE_CHECKING:
    from irc.core.output import Input


class Ports(Graph):
    """The part of a Function that changes its interface."""

    if TYPE_CHECKING:

        def parameter(self, name: str) -> Parameter: ...
        def value(self, name: str) -> Output: ...
        def replace(self, old: Output, new: Value) -> None: ...
        def redirect(self, uses: list[Input], new: Output) -> None: ...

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
