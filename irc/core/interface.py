"""Named dimensions across a Function's inputs: one name is one size."""

from collections.abc import Mapping, Sequence

from irc.core.errors import IrcError
from irc.core.shape import PartialShape
from irc.core.symint import Dimension


def _name(size: Dimension) -> str:
    return size.as_symbol.name if size.as_symbol else ""


def _renamed(shape: PartialShape, sizes: Mapping[str, Dimension]) -> PartialShape:
    return PartialShape([sizes.get(_name(size), size) for size in shape]) if shape.rank else shape


def _common_ranges(shapes: Sequence[PartialShape]) -> dict[str, Dimension]:
    sizes: dict[str, Dimension] = {}
    for size in (size for shape in shapes if shape.rank for size in shape):
        if name := _name(size):
            other = sizes.setdefault(name, size)
            both = other.within(size.min, size.max)
            if both is None:
                raise IrcError(f"the dimension {name} cannot be both {other} and {size}")
            if other.as_symbol != size.as_symbol:
                sizes[name] = Dimension.symbol(name, both.min, both.max)
    return sizes


def unify_symbols(shapes: Sequence[PartialShape]) -> list[PartialShape]:
    """The shapes, with each name limited to the range that all its mentions allow."""
    sizes = _common_ranges(shapes)
    return [_renamed(shape, sizes) for shape in shapes]


def reshaped(shapes: Sequence[PartialShape], wanted: Mapping[int, PartialShape]) -> list[PartialShape]:
    """`shapes` with some replaced. A bare range keeps the old name; the other shapes follow."""
    chosen: dict[int, PartialShape] = {}
    successors: dict[str, Dimension] = {}
    for index, shape in wanted.items():
        old = shapes[index]
        if shape.rank and shape.rank == old.rank:
            shape = PartialShape(map(_keeping_name, old, shape))
            for before, after in zip(old, shape, strict=True):
                if _name(before):
                    successors.setdefault(_name(before), after)
        chosen[index] = shape
    successors |= _common_ranges(list(chosen.values()))
    merged = [chosen.get(i) or _renamed(shape, successors) for i, shape in enumerate(shapes)]
    return unify_symbols(merged)


def vouched_for(
    before: Sequence[PartialShape], wanted: Mapping[int, PartialShape], after: Sequence[PartialShape]
) -> list[tuple[int, int]]:
    """The inputs and axes whose equality with others a user declares by asking for the `wanted` shapes.

    They are those that the user names, and all with a name that the user carries over to a new place.
    """
    old, spelled = _names(dict(enumerate(before))), _names(wanted)
    known = set(old.values())
    carried = {name for place, name in spelled.items() if name in known and old.get(place) != name}
    new = _names(dict(enumerate(after)))
    return [place for place, name in new.items() if place in spelled or name in carried]


def _names(shapes: Mapping[int, PartialShape]) -> dict[tuple[int, int], str]:
    sizes = (((at, axis), n) for at, shape in shapes.items() if shape.rank for axis, n in enumerate(shape))
    return {place: name for place, size in sizes if (name := _name(size))}


def _keeping_name(old: Dimension, new: Dimension) -> Dimension:
    return Dimension.symbol(_name(old), new.min, new.max) if _name(old) and not new.expression else new
