"""Building nodes from what a file says, which may be anything."""

from collections.abc import Sequence
from typing import Any

from irc.core.errors import UnsupportedError, ValidationError
from irc.core.node import Node
from irc.core.output import Output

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


def by_field(kind: type[Node], inputs: Sequence[Output | None]) -> list[Any]:
    """A file's flat inputs as the arguments of an op. A list takes those that the other fields leave."""
    ports = list(kind.input_fields.values())
    for index, port in enumerate(ports):
        if port.is_list:
            end = len(inputs) - (len(ports) - index - 1)
            return [*inputs[:index], list(inputs[index:end]), *inputs[end:]]
    if len(inputs) > len(ports):
        raise UnsupportedError(f"more than {len(ports)} inputs are not implemented")
    return list(inputs)
