"""StridedSlice: numpy's basic indexing, spelled with masks."""

from collections.abc import Sequence

from irc.core.composite import Composite
from irc.core.element_type import INTEGER, i64
from irc.core.fields import Aux, In, OptionalAux, optional
from irc.core.output import Output, Value
from irc.core.registry import op
from irc.core.symint import INT64_MAX
from irc.core.terminals import Constant
from irc.ops.tensor import Convert, Gather, Select, Slice, Unsqueeze

_MAX_ENTRIES = 128


@op("StridedSlice", version=1)
class StridedSlice(Composite):
    """`data[begin[0]:end[0]:strides[0], ...]`, where a 1 in a mask changes what an entry means.

    In order of precedence, the masks make it `...`, a new axis, or the single index `begin[i]`;
    `begin_mask` and `end_mask` leave that end open.
    """

    data: In
    begin: Aux
    end: Aux
    strides: OptionalAux = optional()
    begin_mask: tuple[int, ...] = ()
    end_mask: tuple[int, ...] = ()
    new_axis_mask: tuple[int, ...] = ()
    shrink_axis_mask: tuple[int, ...] = ()
    ellipsis_mask: tuple[int, ...] = ()

    def decompose(self) -> Output:
        roles = self._roles()
        sources = _axes(roles, ("range", "index"))
        value = self._sliced({entry: axis for entry, axis in sources.items() if roles[entry] == "range"})
        picks = [(entry, axis) for entry, axis in sources.items() if roles[entry] == "index"]
        # The inner axes go first, so that the numbers of those still to go stay as they are.
        for entry, axis in sorted(picks, key=lambda pick: -abs(pick[1])):
            value = Gather(value, _entries(self.begin, entry), axis).output()
        added = [axis for entry, axis in _axes(roles, ("range", "new")).items() if roles[entry] == "new"]
        return Unsqueeze(value, added).output() if added else value

    def _roles(self) -> list[str]:
        """What each entry of `begin` and `end` stands for."""
        count = self.ranked(self.begin, 1)[0]
        for source in self.inputs[1:]:
            self.common_type(source, kinds=INTEGER)
            count = self.equal_size(count, self.ranked(source, 1)[0], "the lengths of begin, end and strides")
        self.check(count.is_static and count.min <= _MAX_ENTRIES, "the length of begin must be static")
        self.check(all({*mask} <= {0, 1} for mask in self.attributes.values()), "a mask is not 0s and 1s")
        masks = {"...": self.ellipsis_mask, "new": self.new_axis_mask, "index": self.shrink_axis_mask}
        roles = [next((r for r, mask in masks.items() if _has(mask, i)), "range") for i in range(count)]
        self.check(roles.count("...") <= 1, "there is more than one ellipsis")
        used, rank = roles.count("range") + roles.count("index"), self.data.rank
        self.check(rank is None or used <= rank, f"{used} axes are indexed, and the data has {rank}")
        return roles

    def _sliced(self, axes: dict[int, int]) -> Output:
        known = None if self.strides is None else self.strides.ints()
        entries = [
            entry
            for entry in axes
            if not (_has(self.begin_mask, entry) and _has(self.end_mask, entry))
            or (self.strides is not None and (known is None or known[entry] != 1))
        ]
        if not entries:
            return self.data
        steps = (
            Constant([1] * len(entries)).output() if self.strides is None else _entries(self.strides, entries)
        )
        self.check(0 not in (steps.ints() or ()), "a stride is 0")
        start = _opened(self.begin, self.begin_mask, entries, steps, (0, INT64_MAX))
        stop = _opened(self.end, self.end_mask, entries, steps, (INT64_MAX, -INT64_MAX - 1))
        return Slice(self.data, start, stop, steps, [axes[entry] for entry in entries]).output()


def _has(mask: Sequence[int], entry: int) -> bool:
    return entry < len(mask) and mask[entry] == 1


def _axes(roles: list[str], counted: tuple[str, ...]) -> dict[int, int]:
    """The axis of each entry with a `counted` role. After an ellipsis they count from the end."""
    entries = [entry for entry, role in enumerate(roles) if role in counted]
    ellipsis = roles.index("...") if "..." in roles else len(roles)
    return {entry: axis - len(entries) * (entry > ellipsis) for axis, entry in enumerate(entries)}


def _entries(source: Output, entries: int | list[int]) -> Output:
    if source.constant is not None:
        return Constant(source.constant[entries], i64).output()
    if isinstance(entries, list) and source.partial_shape == [len(entries)]:
        return source
    return Gather(source, entries, 0).output()


def _opened(
    source: Output, mask: Sequence[int], entries: list[int], steps: Output, ends: tuple[int, int]
) -> Value:
    """The positions for `entries`; where masked, the first of `ends` going forward, else the second."""
    masked = [_has(mask, entry) for entry in entries]
    given = _entries(source, entries)
    if not any(masked):
        return given
    known_steps, known = steps.ints(), given.ints()
    extremes: Value = Select(steps > 0, *ends) if known_steps is None else [ends[n < 0] for n in known_steps]
    if all(masked):
        return extremes
    if known is not None and known_steps is not None:
        return [
            ends[n < 0] if is_open else at for is_open, n, at in zip(masked, known_steps, known, strict=True)
        ]
    return Select(masked, extremes, given if given.element_type is i64 else Convert(given, i64))
