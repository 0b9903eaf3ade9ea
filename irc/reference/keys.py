"""Index tuples for numpy, whose type stubs do not know mixtures of slices, arrays and `...`."""

from typing import Any


def key(*parts: Any) -> Any:
    return parts
