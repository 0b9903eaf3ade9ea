"""Reads Functions from the text form."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from irc.core.element_type import ElementType
from irc.core.errors import IrcError, UnsupportedError
from irc.core.function import Function
from irc.core.limits import MAX_NESTING
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import find_op
from irc.core.shape import PartialShape
from irc.core.terminals import Constant, Parameter, Result
from irc.formats.building import distrusting
from irc.formats.text.literals import Axes, Filler, LiteralParser
from irc.formats.text.syntax import VERSION, WEIGHTS_SUFFIX
from irc.formats.weights import read_weights

_VERSIONED = re.compile(r"(.*?)(?:\.v(\d{1,9}))?", re.DOTALL)

_NODE_NOTES = {
    "name": str, "names": [[str]], "after": [Output | Node], "device": str, "from": [str], "metadata": dict,
}  # fmt: skip
_RESULT_NOTES = _NODE_NOTES | {"declared": PartialShape}


class Label(NamedTuple):
    """`%x` or `%"x"` names a value in the model, while `%7` only stands for it in the text."""

    text: str
    is_name: bool

    @property
    def names(self) -> tuple[str, ...]:
        return (self.text,) * self.is_name


class Parser(LiteralParser):
    def __init__(self, text: str, path: Path | None = None, fill: Filler | None = None) -> None:
        super().__init__(text, path, fill)
        self._scopes: list[dict[Label, Output | Node]] = []

    def document(self) -> Function:
        if self.accept("irc"):
            self._header()
        self.expect("func")
        function = self._function()
        self.take("end", "the end of the text")
        return function

    def _header(self) -> None:
        if self.kind == "number" and self.token not in map(str, range(1, VERSION + 1)):
            with self.blaming(self.position):
                raise UnsupportedError(
                    f"the file has format version {self.token[:20]}, and this release of irc reads up to "
                    f"{VERSION}; a newer release may read it"
                )
        self.count("the format's version")
        if self.accept("weights"):
            position, digest = self.position, self.string()
            with self.blaming(position):
                if self.path is None:
                    raise IrcError("text that has a weights file must be read with irc.load")
                self.weights = read_weights(self.path, WEIGHTS_SUFFIX, digest)

    def value(self) -> Any:
        return self._reference() if self.kind == "label" else super().value()

    def word_value(self, position: int, word: str) -> Any:
        return self._function() if word == "func" else super().word_value(position, word)

    # Functions.

    def _function(self) -> Function:
        position = self.position
        if len(self._scopes) > MAX_NESTING:
            self.fail(f"bodies are nested deeper than the limit of {MAX_NESTING}")
        self._scopes.append({})
        name = self.name("the function's name") if self.accept("@") else "main"
        signature = self.listed("(", self._signature_entry, ")")
        if self.accept("where"):
            self.joined(self._constraint)
        parameters = [self._parameter(*entry) for entry in signature]
        notes = self._notes({"metadata": dict})
        self.expect("{")
        while self.kind == "label":
            self._statement()
        sinks = [_node_of(sink) for sink in self.joined(self._reference)] if self.accept("sinks") else []
        if not self.accept("return"):
            self.expected("a statement such as `%y = Relu(%x)`, or `return`")
        results = [] if self.token == "}" else self.joined(self._result)
        self.expect("}")
        self._scopes.pop()
        with self.blaming(position), distrusting(f"func @{name}"):
            function = Function([result for result, _ in results], parameters, name, sinks)
        for result, has_provenance in results:
            result.provenance = result.provenance if has_provenance else result.name
        function.metadata = notes.get("metadata", {})
        return function

    def _signature_entry(self) -> tuple[int, Label, ElementType, Axes, Any, dict[str, Any]]:
        position, label = self.position, self._label()
        self.expect(":")
        kind, axes = self.element_type(self.position, self.take("word", "an element type")), self.axes()
        default = self.value() if self.accept("=") else None
        if not isinstance(default, np.ndarray | None):
            self.fail("a default value must be a tensor such as f32{1, 2}", position)
        return position, label, kind, axes, default, self._notes(_NODE_NOTES)

    def _constraint(self) -> None:
        name = self.name("a dimension's name")
        self.expect("in")
        self.ranges[name] = self.range()

    def _parameter(
        self, position: int, label: Label, kind: ElementType, axes: Axes, default: Any, notes: dict[str, Any]
    ) -> Parameter:
        shape = self.shape(axes, position)
        with self.blaming(position):
            if default is not None:
                default.flags.writeable = False
            parameter = Parameter(kind, shape, default, name=notes.get("name", label.text * label.is_name))
            self._define(parameter, [label], notes)
        return parameter

    def _result(self) -> tuple[Result, bool]:
        position, value = self.position, self.value()
        name = self.string() if self.accept("as") else ""
        notes = self._notes(_RESULT_NOTES)
        with self.blaming(position), distrusting("return"):
            result = Result(value, notes.get("declared"), name=notes.get("name", name))
            _annotate(result, notes)
        return result, "from" in notes

    # Statements.

    def _statement(self) -> None:
        labels = self.joined(self._label)
        self.expect("=")
        position, is_word = self.position, self.kind == "word"
        word = self.name("an op or a constant")
        if is_word and (self.token != "(" or _is_element_type(word)):
            kind: type[Node] = Constant
            positional, named = [self.word_value(position, word)], dict[str, Any]()
        else:
            with self.blaming(position):
                kind = _op_class(word)
            positional, named = self._arguments()
        if self.accept(":"):
            self.joined(self._skip_type)
        notes = self._notes(_NODE_NOTES)
        if "name" in notes:
            named["name"] = notes["name"]
        with self.blaming(position), distrusting(kind.type_info):
            if kind in (Parameter, Result) or not isinstance(named.get("name", ""), str):
                raise IrcError(
                    "inputs belong in the signature, outputs after `return`, and a name is a string"
                )
            self._define(kind(*positional, **named), labels, notes)

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        positional: list[Any] = []
        named: dict[str, Any] = {}

        def argument() -> None:
            position, word = self.position, self.advance() if self.kind == "word" else ""
            if word and self.accept("="):
                if word in named:
                    self.fail(f"{word} is given twice", position)
                named[word] = self.value()
            elif named:
                self.fail("an argument without a name follows one with a name", position)
            else:
                positional.append(self.word_value(position, word) if word else self.value())

        self.listed("(", argument, ")")
        return positional, named

    def _skip_type(self) -> None:
        """Types are inferred anew, since each release may know more about them."""
        self.element_type(self.position, self.take("word", "an element type"))
        self.expect("[")
        while not self.accept("]"):
            if self.kind in ("end", "label") or self.token in ("[", "{", "}", "<", "="):
                self.expected("`]`")
            self.advance()

    def _notes(self, allowed: dict[str, Any]) -> dict[str, Any]:
        def note() -> tuple[str, Any]:
            if self.token not in allowed:
                self.expected(f"one of {', '.join(allowed)}")
            key = self.advance()
            self.expect("=")
            position, value = self.position, self.value()
            if not _has_form(value, allowed[key]):
                self.fail(f"this is no value for the note {key}", position)
            return key, value

        return dict(self.listed("<", note, ">")) if self.token == "<" else {}

    # Labels.

    def _label(self) -> Label:
        position, text = self.position, self.take("label", "a label such as %x")[1:]
        return (
            Label(self.unquoted(text, position), True) if text[0] == '"' else Label(text, not text.isdigit())
        )

    def _reference(self) -> Output | Node:
        position, label = self.position, self._label()
        if label not in self._scopes[-1]:
            is_outer = any(label in scope for scope in self._scopes)
            hint = "; a body reads outer values only through its parameters" * is_outer
            self.fail(f"%{label.text} is not defined above{hint}", position)
        return self._scopes[-1][label]

    def _define(self, node: Node, labels: list[Label], notes: dict[str, Any]) -> None:
        """A node without outputs has one label, by which `after` and `sinks` refer to it."""
        targets: list[Output | Node] = [*node.outputs] or [node]
        if len(labels) != len(targets):
            raise IrcError(f"{node.type_info} has {len(node.outputs)} outputs here, not {len(labels)}")
        for label, target in zip(labels, targets, strict=True):
            if self._scopes[-1].setdefault(label, target) is not target:
                raise IrcError(f"%{label.text} is defined twice")
            if isinstance(target, Output):
                target.names = label.names
        _annotate(node, notes)


def _annotate(node: Node, notes: dict[str, Any]) -> None:
    if "names" in notes:
        if len(notes["names"]) != len(node.outputs):
            raise IrcError("the note names needs a list for each output")
        for output, names in zip(node.outputs, notes["names"], strict=True):
            output.names = tuple(names)
    if "from" in notes:
        node.provenance = tuple(notes["from"])
    node.control_inputs = tuple(dict.fromkeys(map(_node_of, notes.get("after", ()))))
    node.device, node.metadata = notes.get("device", ""), notes.get("metadata", {})


def _has_form(value: Any, form: Any) -> bool:
    if isinstance(form, list):
        return isinstance(value, list) and all(_has_form(item, form[0]) for item in value)
    return isinstance(value, form)


def _node_of(target: Output | Node) -> Node:
    return target.node if isinstance(target, Output) else target


def _is_element_type(word: str) -> bool:
    return re.fullmatch(r"boolean|string|(?:[iuf]|bf)\d\w*", word) is not None


def _op_class(word: str) -> type[Node]:
    found = _VERSIONED.fullmatch(word)
    assert found
    return find_op(found[1], None if found[2] is None else int(found[2]))
