"""Says whether, and how, two runs' outputs differ."""

from collections.abc import Sequence

import numpy as np

from irc.core.containers import flattened
from irc.core.element_type import Array, ElementType
from irc.core.values import widened


def difference(
    got: Sequence[Array], expected: Sequence[Array], tolerance: float = 0.0, names: Sequence[str] = ()
) -> str | None:
    """The first difference in words, or None.

    Floats may differ by `tolerance` times the largest finite magnitude in the expected tensor.
    NaN equals NaN. Everything else must be equal.
    """
    if len(got) != len(expected):
        return f"there are {len(got)} outputs, not {len(expected)}"
    for index, (a, b) in enumerate(zip(got, expected, strict=True)):
        if fault := _difference(flattened(np.asarray(a)), flattened(np.asarray(b)), tolerance):
            return f"output {names[index] if names else index} {fault}"
    return None


def _difference(got: Array, expected: Array, tolerance: float) -> str | None:
    if fault := misfit(got, expected):
        return fault
    if ElementType.of(expected.dtype).is_float:
        allowed = tolerance * max(largest_magnitude(expected), 1e-6)
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(widened(got), widened(expected), rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = got != expected
    return describe(got, expected, wrong) if wrong.any() else None


def largest_magnitude(floats: Array) -> float:
    """Among the finite elements."""
    values = widened(floats)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def misfit(got: Array, expected: Array) -> str | None:
    """How the types or the shapes differ, if they do."""
    if (got.dtype, got.shape) == (expected.dtype, expected.shape):
        return None
    first, second = (f"{ElementType.of(array.dtype)}{list(array.shape)}" for array in (got, expected))
    return f"is {first}, not {second}"


def describe(got: Array, expected: Array, wrong: Array) -> str:
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    place = [int(index) for index in first]
    return (
        f"differs in {wrong.sum()} of {wrong.size} elements: at {place} it is {got[first]}, "
        f"not {expected[first]}"
    )
