"""The tokens of the text form, and a cursor over them."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, TypeVar

from irc.core.errors import IrcError
from irc.core.expression import PLAIN_NAME

VERSION = 1
WEIGHTS_SUFFIX = ".irc.bin"
MAX_DEPTH = 128
"""How deep brackets may nest."""

PLAIN_LABEL = re.compile(r"(?:[\w.-]|/(?!/))+", re.ASCII)
_STRING = r'"(?:[^"\\\n\ud800-\udfff]|\\.)*+"'
_TOKEN = re.compile(
    rf"""(?:(?u:\s)+|//[^\n]*)*+(?:
      (?P<label>%(?:{_STRING}|{PLAIN_LABEL.pattern}))
    | (?P<bytes>b{_STRING})
    | (?P<number>0x[0-9a-f]+|-?(?:inf\b|nan\b|\d+(?:\.(?!\.)\d*)?(?:[eE][-+]?\d+)?))
    | (?P<word>{PLAIN_NAME.pattern})
    | (?P<string>{_STRING})
    | (?P<sign>\.\.\.?|[-+*()\[\]{{}}<>,:=?@])
    | (?P<end>\Z)
    | (?P<fault>.))""",
    re.ASCII | re.VERBOSE,
)
_WORD = re.compile(rf"(?!(?:inf|nan)\b){PLAIN_NAME.pattern}", re.ASCII)

Item = TypeVar("Item")


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def spelled(name: str) -> str:
    """A name as one token, which `Cursor.name` reads."""
    return name if _WORD.fullmatch(name) else quoted(name)


class Cursor:
    """Looks at one token: its `kind`, its text `token`, and its `position`."""

    def __init__(self, text: str, path: Path | None = None) -> None:
        self.text, self.path = text.removeprefix("\ufeff"), path
        self._matches = _TOKEN.finditer(self.text)
        self._depth = 0
        self.kind, self.token, self.position = "", "", 0
        self.advance()

    def advance(self) -> str:
        """Move on, and return the token that was current."""
        token = self.token
        if self.kind != "end":
            found = next(self._matches)
            self.kind = found.lastgroup or ""
            self.token, self.position = found[self.kind], found.start(self.kind)
        if self.kind == "fault":
            if self.token == '"':
                self.fail("this string does not end on its line, or is not UTF-8")
            is_stray_byte = "\udc80" <= self.token <= "\udcff"
            self.fail("this is not UTF-8 text" if is_stray_byte else f"unexpected {self.token!r}")
        return token

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(f"`{token}`")

    def take(self, kind: str, description: str) -> str:
        if self.kind != kind:
            self.expected(description)
        return self.advance()

    def string(self) -> str:
        position = self.position
        return self.unquoted(self.take("string", "a string"), position)

    def unquoted(self, token: str, position: int) -> str:
        try:
            return str(json.loads(token))
        except ValueError:
            self.fail("this string has a bad escape or a control character", position)

    def name(self, description: str) -> str:
        return self.string() if self.kind == "string" else self.take("word", description)

    def count(self, description: str) -> int:
        """An integer from 0 to 2**63 - 1."""
        if not self.token.isdigit() or len(self.token) > 19 or int(self.token) >> 63:
            self.expected(description)
        return int(self.advance())

    def listed(self, opening: str, item: Callable[[], Item], closing: str) -> list[Item]:
        """Items parted by commas, between brackets."""
        self.expect(opening)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self.fail(f"brackets are nested deeper than the limit of {MAX_DEPTH}")
        items = []
        while not self.accept(closing):
            items.append(item())
            if self.token != closing and not self.accept(","):
                self.expected(f"`,` or `{closing}`")
        self._depth -= 1
        return items

    def joined(self, item: Callable[[], Item]) -> list[Item]:
        """One or more items parted by commas."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def expected(self, description: str) -> NoReturn:
        found = "the end of the text" if self.kind == "end" else f"`{self.token[:40]}`"
        self.fail(f"expected {description}, found {found}")

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise IrcError(f"{self._place(self.position if position is None else position)}: {message}")

    @contextmanager
    def blaming(self, position: int) -> Iterator[None]:
        """Give a position to the errors of a block that reads no token."""
        try:
            yield
        except IrcError as error:
            error.args = (f"{self._place(position)}: {error}",)
            raise

    def _place(self, position: int) -> str:
        line, column = self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)
        return f"{self.path}:{line}:{column}" if self.path else f"line {line}, column {column}"
