"""Building nodes from what a file says, which may be anything."""

from irc.core.errors import ValidationError

_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
    ValueError,
)


class distrusting:
    """Blames the file when `what` gets arguments so far from valid that no check of an op names them."""

    def __init__(self, what: object) -> None:
        self.what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _MALFORMED):
            raise ValidationError(f"{self.what}: its inputs or attributes are malformed ({error})") from error
