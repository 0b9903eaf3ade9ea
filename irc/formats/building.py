"""Building nodes from what a file says, which may be anything."""

from collections.abc import Iterator
from contextlib import contextmanager

from irc.core.errors import ValidationError


@contextmanager
def distrusting(what: object) -> Iterator[None]:
    """Blame the file when `what` gets arguments so far from valid that no check of an op names them."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError) as error:
        raise ValidationError(f"{what}: its inputs or attributes are malformed ({error})") from error
