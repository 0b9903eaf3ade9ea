"""Reads the values of the text form that are not part of a graph: types, shapes, tensors and data."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from irc.core.element_type import Array, ElementType, f64
from irc.core.errors import IrcError
from irc.core.expression import Bound, is_placeholder
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.formats.text.elements import as_elements, read_number
from irc.formats.text.syntax import Cursor
from irc.formats.weights import shaped

Range = tuple[Bound, Bound]
Axes = list[tuple[str, Range | None]] | None
"""A shape as it is written: for each axis a name, a range or both."""
Filler = Callable[[ElementType, tuple[int, ...]], Array]

_KEYWORDS = {"true": True, "false": False, "null": None}


class LiteralParser(Cursor):
    """`fill` makes up the elements of elided tensors, which are refused without it."""

    def __init__(self, text: str, path: Path | None = None, fill: Filler | None = None) -> None:
        super().__init__(text, path)
        self.fill = fill
        self.weights: Array | None = None
        self.ranges: dict[str, Range] = {}

    def value(self) -> Any:
        if self.kind in ("number", "string", "bytes") or self.token in _KEYWORDS:
            return self._scalar()
        if self.token == "[":
            return self.listed("[", self.value, "]")
        if self.token == "(":
            return tuple(self.listed("(", self.value, ")"))
        if self.token == "{":
            return dict(self.listed("{", self._entry, "}"))
        return self.word_value(self.position, self.take("word", "a value"))

    def word_value(self, position: int, word: str) -> Any:
        """The value that starts with `word`, which has been read."""
        if word in _KEYWORDS:
            return _KEYWORDS[word]
        if word == "shape":
            return self.shape(self.axes(), position)
        kind = self.element_type(position, word)
        return self._tensor(kind, position) if self.token in ("(", "[", "{") else kind

    def _scalar(self, kind: ElementType = f64) -> Any:
        position = self.position
        if self.token in _KEYWORDS:
            return _KEYWORDS[self.advance()]
        if self.kind == "string":
            return self.string()
        if self.kind == "bytes":
            text = self.unquoted(self.advance()[1:], position)
            if max(text, default="") > "\xff":
                self.fail("bytes go up to \\u00ff", position)
            return text.encode("latin-1")
        token = self.take("number", "a number or a string")
        with self.blaming(position):
            return read_number(token, kind)

    def _entry(self) -> tuple[Any, Any]:
        key = self._scalar()
        self.expect(":")
        return key, self.value()

    def element_type(self, position: int, word: str) -> ElementType:
        if word == "opaque":
            self.expect("<")
            description = self.string()
            self.expect(">")
            return ElementType.opaque(description)
        with self.blaming(position):
            return ElementType.of(word)

    # Shapes.

    def axes(self) -> Axes:
        found = self.listed("[", lambda: None if self.accept("...") else self._axis(), "]")
        if None in found and len(found) > 1:
            self.fail("`...` stands for a whole shape of unknown rank")
        return None if None in found else [axis for axis in found if axis]

    def _axis(self) -> tuple[str, Range | None]:
        if self.kind not in ("word", "string"):
            return "", self.range()
        is_anonymous = self.kind == "word" and is_placeholder(self.token)
        name, bounds = self.name("a name"), self.range() if self.accept(":") else None
        return ("", bounds or self.ranges.get(name)) if is_anonymous else (name, bounds)

    def range(self) -> Range:
        if self.accept("?"):
            return 0, math.inf
        position = self.position
        low = 0 if self.token == ".." else self.count("a size such as 3, ?, 1..8 or seq")
        if not self.accept(".."):
            return low, low
        high = self.count("a size") if self.kind == "number" else math.inf
        if low > high:
            self.fail(f"the range {low}..{high} is empty", position)
        return low, high

    def shape(self, axes: Axes, position: int) -> PartialShape:
        """A name without a range has the one that `where` gave it."""

        def size(name: str, bounds: Range | None) -> Dimension:
            low, high = bounds or self.ranges.get(name, (0, math.inf))
            return Dimension.symbol(name, low, high) if name else Dimension(low, high)

        with self.blaming(position):
            return PartialShape(None if axes is None else [size(*axis) for axis in axes])

    # Tensors.

    def _tensor(self, kind: ElementType, position: int) -> Array:
        if kind.kind in ("dynamic", "opaque"):
            self.fail(f"a constant cannot have the type {kind}", position)
        shape: tuple[int, ...] | None = None
        brackets = "{}"
        if self.token == "(":
            shape, brackets = (), "()"
        elif self.token == "[":
            sizes = self.listed("[", lambda: self.count("a static size"), "]")
            with self.blaming(position):
                shape = PartialShape(sizes).to_shape()
            if self.accept("@"):
                offset = self.count("an offset in the weights file")
                with self.blaming(position):
                    return self._stored(kind, shape, offset)
        items = self.listed(
            brackets[0], lambda: ... if self.accept("...") else self._scalar(kind), brackets[1]
        )
        with self.blaming(position):
            if len(items) != 1 or items[0] is not ...:
                return shaped(as_elements(items, kind), (len(items),) if shape is None else shape)
            if self.fill is None or shape is None:
                raise IrcError(
                    "this constant's elements were left out; save the model as a .irc file instead"
                )
            return self.fill(kind, shape)

    def _stored(self, kind: ElementType, shape: tuple[int, ...], offset: int) -> Array:
        if self.weights is None:
            raise IrcError("this constant lies in a weights file, but the header names none")
        end = offset + math.prod(shape) * kind.dtype.itemsize
        if kind.kind == "string" or offset % kind.dtype.itemsize or end > self.weights.size:
            raise IrcError(f"the weights file has no {kind}{list(shape)} at offset {offset}")
        return shaped(self.weights[offset:end].view(kind.dtype), shape)
