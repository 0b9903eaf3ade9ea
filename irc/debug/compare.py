"""Says whether, and how, two runs' outputs differ."""

from collections.abc import Sequence

import numpy as np

from irc.core.element_type import Array, ElementType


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
        if fault := _difference(np.asarray(a), np.asarray(b), tolerance):
            return f"output {names[index] if names else index} {fault}"
    return None


def _difference(got: Array, expected: Array, tolerance: float) -> str | None:
    kind = ElementType.of(expected.dtype)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"is {ElementType.of(got.dtype)}{list(got.shape)}, not {kind}{list(expected.shape)}"
    if kind.is_float:
        a, b = (x.astype(np.float32) if kind.bitwidth < 32 else x for x in (got, expected))
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(a, b, rtol=0, atol=tolerance * max(float(scale), 1e-6), equal_nan=True)
    else:
        wrong = got != expected
    if not wrong.any():
        return None
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    place = [int(index) for index in first]
    return (
        f"differs in {wrong.sum()} of {wrong.size} elements: at {place} it is {got[first]}, "
        f"not {expected[first]}"
    )
