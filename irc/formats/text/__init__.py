"""The `.irc` text form. docs/text-format.md has its grammar."""

import codecs
from pathlib import Path

from irc.core.backing import check_unchanged
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.formats.companions import Pair, replacing_model
from irc.formats.text.parser import Parser
from irc.formats.text.printer import Printer
from irc.formats.text.syntax import VERSION, WEIGHTS_SUFFIX
from irc.formats.weights import WeightsFile

__all__ = ["parse", "read", "to_text", "write"]


def parse(text: str) -> Function:
    """The Function that `text` spells. It can have no weights file."""
    return Parser(text).document()


def to_text(function: Function, *, lossless: bool = False) -> str:
    """Text for people: large constants are elided, and provenance and metadata left out.

    With `lossless`, everything is spelled out in the text.
    """
    if lossless:
        check_unchanged(function)
    return Printer(lossless=lossless).document(function)


def read(path: Path) -> Function:
    with path.open("rb") as stream:
        is_wide = stream.read(2) == codecs.BOM_UTF16_LE  # As Windows PowerShell redirects a command's output.
    # A byte that is not UTF-8 becomes a surrogate, which the lexer refuses with its position.
    try:
        text = path.read_text("utf-16" if is_wide else "utf-8", "surrogateescape")
    except UnicodeError as error:
        raise IrcError(f"this is not text: {error}") from None
    return Parser(text, path).document()


def write(function: Function, path: Path) -> None:
    weights = WeightsFile()
    text = Printer(lossless=True, weights=weights).document(function)
    with replacing_model(
        function, Pair.by_suffix(path, WEIGHTS_SUFFIX) if weights.arrays else path
    ) as streams:
        pairing = f' weights "{weights.write(streams[0])}"' if weights.arrays else ""
        streams[-1].write(f"irc {VERSION}{pairing}\n{text}".encode())
