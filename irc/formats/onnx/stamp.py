"""Ties a model to its file of external data, so that a pair that does not match is noticed.

The data file ends with a checksum of the rest, and the model holds the same as a metadata property.
Other tools that save the model again keep the property and not the ending, which is then no fault.
An ending without the property is one: irc's data then lies beside a model that irc did not write.
"""

PROPERTY = "irc.weights_checksum"

_MARK = b"irc-weights:"
_DIGITS = 8


def text(checksum: int) -> str:
    return f"{checksum:0{_DIGITS}x}"


def ending(checksum: int) -> bytes:
    return _MARK + text(checksum).encode()


def is_foreign(data: bytes | memoryview, expected: str | None) -> bool:
    """Was `data` written for another model than the one whose property is `expected`?"""
    mark, found = data[-len(_MARK) - _DIGITS : -_DIGITS], data[-_DIGITS:]
    return mark == _MARK and found != (expected or "").encode()
