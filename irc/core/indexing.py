"""numpy's indexing, as nodes."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from irc.core.errors import IrcError
from irc.core.registry import build
from irc.core.symint import INT64_MAX

if TYPE_CHECKING:
    from irc.core.output import Output


def indexed(x: Output, key: Any) -> Output:
    """`x[key]` for integers, slices, None, `...` and at most one list or tensor of indices."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(dots)
    if len(dots) > 1 or (x.rank is not None and used > x.rank):
        raise IrcError(f"{x} cannot take {used} indices and {len(dots)} `...`")
    picks = [place for place, item in enumerate(items) if _picks(item)]
    lists = [place for place in picks if _rank(items[place]) != 0]
    if len(lists) > 1 or (lists and picks != list(range(picks[0], picks[-1] + 1))):
        raise IrcError("index with one list or tensor at a time, next to any integers; or use ops.GatherND")
    split = dots[0] if dots else len(items)
    # Each side of the dots is done from the inside out, so that no step moves the axis of a later one.
    for side, direction in ((items[:split], 1), (items[:split:-1], -1)):
        for place, item in reversed(list(enumerate(side))):
            axis = sum(outer is not None for outer in side[:place])
            x = _applied(x, item, axis if direction > 0 else -1 - axis)
    return x


def _picks(item: Any) -> bool:
    return item is not None and item is not Ellipsis and not isinstance(item, slice)


def _rank(item: Any) -> int | None:
    return build("Identity", item).output().rank


def _applied(x: Output, item: Any, axis: int) -> Output:
    if item is None:
        return build("Unsqueeze", x, [axis]).output()
    if not isinstance(item, slice):
        return build("Gather", x, item, axis).output()
    if item.start is None and item.stop is None and item.step is None:
        return x
    step = 1 if item.step is None else operator.index(item.step)
    ends = (0, INT64_MAX) if step > 0 else (INT64_MAX, -INT64_MAX)
    start, stop = (_end(given, default) for given, default in zip((item.start, item.stop), ends, strict=True))
    return build("Slice", x, start, stop, [step], [axis]).output()


def _end(given: Any, default: int) -> Any:
    if hasattr(given, "output"):
        return build("Reshape", given, [1])
    return [default if given is None else operator.index(given)]
