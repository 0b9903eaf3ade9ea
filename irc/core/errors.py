"""The errors that a user can cause."""

import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class IrcError(Exception):
    """Any fault in a model, a feed or a request. The commands print it without a traceback."""

    def located(self, place: str) -> "IrcError":
        """Put `place`, such as a file name, before the message."""
        message = str(self)
        self.args = (f"{place}{', ' if message.startswith('node ') else ': '}{message}",)
        return self

    def noted(self, note: str) -> "IrcError":
        """Add a line of context below the message."""
        self.args = (f"{self}\n  note: {note}",)
        return self


class ValidationError(IrcError):
    """A node's inputs or attributes cannot be right, whatever the dynamic sizes turn out to be."""


class ElementTypeError(ValidationError):
    """A node's inputs have element types that its op does not take, or does not take together."""


class UnknownAttributeError(IrcError, AttributeError):
    """An assignment to a name that a node or a record does not have."""


class UnsupportedError(IrcError):
    """The model is valid, but irc, the format or the backend cannot do what it asks."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Name `place` in any IrcError that the block raises."""
    try:
        yield
    except IrcError as error:
        error.located(str(place))
        raise


def expect(value: object, kind: Any, role: str, wanted: str = "") -> None:
    """Refuse an argument of the wrong class, which would otherwise fail far from the mistake."""
    if not isinstance(value, kind):
        raise IrcError(f"{role} must be {wanted or f'a {kind.__name__}'}, not {reprlib.repr(value)}")


def is_misspelt(name: str, known: Iterable[str]) -> bool:
    """Is a new name so like a known one that it was hardly meant?"""
    import difflib

    return bool(difflib.get_close_matches(name, list(known), cutoff=0.7))


def unknown_name(kind: str, name: str, known: Iterable[str]) -> IrcError:
    """An error for a name that is not among `known`, which lists them or suggests the nearest."""
    import difflib

    names = list(known)
    if close := difflib.get_close_matches(str(name), names, n=3):
        return IrcError(f"there is no {kind} {name!r}; did you mean {' or '.join(close)}?")
    listed = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
    return IrcError(f"there is no {kind} {name!r}" + (f"; there are: {listed}" if names else ""))
