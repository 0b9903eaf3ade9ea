"""Builds tensors of symbolic integers from what a graph already has, in few nodes."""

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import ElementType, i32, i64
from irc.core.expression import Apply, Expression
from irc.core.node import Node
from irc.core.output import Output
from irc.core.symint import INT64_MAX, SymInt, from_expression
from irc.ops.nn.convolution import Filtering
from irc.passes.algebra.linear import bias_after
from irc.passes.pairs import is_about_to_be_quantized

Items = tuple[Expression, ...]
Shape = tuple[int, ...]

_FOLDS: dict[str, Callable[[Output, Output], Node]] = {
    "floordiv": ops.Divide, "mod": ops.FloorMod, "min": ops.Minimum, "max": ops.Maximum,
}  # fmt: skip


class Unbuildable(Exception):
    """Nothing in the graph so far gives the value."""


def expressions(sizes: Iterable[SymInt]) -> Items | None:
    found = [size.expression for size in sizes]
    return None if any(item is None for item in found) else tuple(found)  # type: ignore[arg-type]


def items_of(value: Output) -> Items | None:
    """The expressions of a small tensor that is computed from sizes alone."""
    return None if value.tracked is None else expressions(value.tracked.flat)


def _number(item: Expression) -> int:
    return item.terms.get((), 0)


def _varying(items: Items) -> tuple[Any, ...]:
    """The same for items that differ only by constants."""
    return tuple([item.key[:-1] if () in item.terms else item.key for item in items])


def _is_about_to_be_biased(tensor: Output) -> bool:
    """Formats make one node of a convolution and its bias, unless something else reads what lies between."""
    return isinstance(tensor.node, Filtering) and bias_after(tensor) is not None


class Sizes:
    """The values and the shapes that are at hand, and ways to make other values from them.

    What is offered first is preferred, so in graph order a size comes from an input where it can.
    """

    def __init__(self) -> None:
        self._known: MutableMapping[Any, Any] = {}

    def draft(self) -> "Sizes":
        """A builder that sees all of this one, and whose own additions can be thrown away."""
        twin = Sizes()
        twin._known = ChainMap({}, self._known)
        return twin

    def offer_shape(self, tensor: Output) -> None:
        shape = tensor.partial_shape
        if shape.rank and not shape.is_static and ("shape", shape) not in self._known:
            if is_about_to_be_quantized(tensor) or _is_about_to_be_biased(tensor):
                return
            self._known["shape", shape] = None
            if items := expressions(shape):
                self._known.setdefault(("holder", items), tensor)
                for item in items:
                    self._known.setdefault(("size", item), tensor)

    def holder(self, items: Items) -> Output | None:
        """The first tensor that has this shape."""
        return self._known.get(("holder", items))

    def offer_value(self, value: Output, items: Items) -> Output:
        self._known.setdefault(("value", value.element_type, value.shape, items), value)
        if value.element_type is i64:
            self._known.setdefault(("any shape", items), value)
            self._known.setdefault(("near", value.shape, _varying(items)), (value, items))
            for item in items if value.rank == 1 and len(items) > 1 else ():
                self._known.setdefault(("within", item), (value, items))
        return value

    def tensor(self, items: Items, shape: Shape, kind: ElementType = i64) -> Output:
        """A value with these elements. It raises Unbuildable if there is no way."""
        if not any(item.symbols for item in items):
            return ops.Constant(_numbers(map(_number, items), shape).astype(kind.dtype)).output()
        found: Output | None = self._known.get(("value", kind, shape, items))
        if found is None:
            node = self._derive(items, shape) if kind is i64 else ops.Convert(self.tensor(items, shape), kind)
            found = self.offer_value(node.output(), items)
        return found

    def _derive(self, items: Items, shape: Shape) -> Node:
        if len(shape) == 1 and (tensor := self.holder(items)) is not None:
            return ops.ShapeOf(tensor)
        for item in items:
            source, present = self._known.get(("within", item), (None, ()))
            if source is not None and all(wanted in present for wanted in items):
                return ops.Gather(source, _numbers(map(present.index, items), shape), 0)
        if (source := self._known.get(("any shape", items))) is not None:
            return ops.Reshape(source, _numbers(shape, (len(shape),)))
        if near := self._known.get(("near", shape, _varying(items))):
            return ops.Add(near[0], _numbers(map(_number, map(Expression.__sub__, items, near[1])), shape))
        if len(items) == 1:
            return self._single(items[0], shape)
        if len(shape) > 1:
            return ops.Reshape(self.tensor(items, (len(items),)), list(shape))
        picked = self._from_one_shape(items)
        return self._joined(items) if picked is None else picked

    def _from_one_shape(self, items: Items) -> Node | None:
        """Picks from a shape that has all the items but for constants, and adds those."""
        wanted = _varying(items)
        for item in items:
            tensor = self._known.get(("size", item))
            dims = () if tensor is None else expressions(tensor.partial_shape) or ()
            present = _varying(dims)
            if len(items) > 2 and set(wanted) <= set(present):
                source = self.tensor(dims, (len(dims),))
                if wanted != present:
                    picks = list(map(present.index, wanted))
                    source, dims = ops.Gather(source, picks, 0).output(), tuple(dims[at] for at in picks)
                shifts = _numbers(map(_number, map(Expression.__sub__, items, dims)), (len(items),))
                return ops.Add(source, shifts) if shifts.any() else source.node
        return None

    def _joined(self, items: Items) -> Node:
        """A Concat of the longest runs that cost nothing, and of single items."""
        parts, start = [], 0
        while start < len(items):
            runs = (items[start:end] for end in range(len(items), start + 1, -1))
            run = next(filter(self._is_free, runs), items[start : start + 1])
            parts.append(self.tensor(run, (len(run),)))
            start += len(run)
        return ops.Concat(parts, 0)

    def _is_free(self, items: Items) -> bool:
        return not any(item.symbols for item in items) or ("value", i64, (len(items),), items) in self._known

    def _single(self, item: Expression, shape: Shape) -> Node:
        def built(part: Expression) -> Output:
            return self.tensor((part,), shape)

        if (tensor := self._known.get(("size", item))) is not None:
            dims = expressions(tensor.partial_shape) or ()
            whole = self.tensor(dims, (len(dims),))
            return ops.Gather(whole, _numbers([dims.index(item)], shape), 0)
        (monomial, factor), *rest = reversed(item.terms.items())
        last = Expression({monomial: factor})
        if rest:
            negated = factor < 0 and bool(monomial)
            others = built(item - last)
            return ops.Subtract(others, built(last.scaled(-1))) if negated else ops.Add(others, built(last))
        if factor != 1:
            return ops.Multiply(built(Expression({monomial: 1})), built(Expression.of(factor)))
        if len(monomial) > 1:
            return ops.Multiply(built(Expression({monomial[:-1]: 1})), built(Expression.of(monomial[-1])))
        return self._applied(monomial[0], built)

    def _applied(self, atom: Any, built: Callable[[Expression], Output]) -> Node:
        if isinstance(atom, Apply) and atom.kind == "int32":
            return ops.Convert(ops.Convert(built(atom.arguments[0]), i32), i64)
        if not isinstance(atom, Apply) or atom.kind not in _FOLDS:
            raise Unbuildable
        first, *rest = atom.arguments
        if atom.kind in ("floordiv", "mod"):
            if from_expression(first).min < 0 or from_expression(rest[0]).min <= 0:
                raise Unbuildable  # Formats differ on negative operands.
            if atom.kind == "floordiv":
                return ops.Divide(built(first), built(rest[0]), pythondiv=False)
        result = built(first)
        for argument in rest:
            result = _FOLDS[atom.kind](result, built(argument)).output()
        return result.node


def _numbers(values: Iterable[int], shape: Sequence[int]) -> np.ndarray[Any, Any]:
    listed = list(values)
    if any(abs(value) > INT64_MAX for value in listed):
        raise Unbuildable
    return np.array(listed, np.int64).reshape(shape)
