"""What a lowering rule works with: lazy tensors, buffers, sizes and checks."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from attrs import Factory, define

from irc.backends.cpu.options import Options
from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import (
    Shape,
    Size,
    abbreviated,
    apply,
    is_equal,
    limits,
    measure,
    product,
    substituted,
)
from irc.backends.cpu.program.steps import Check, Label, LoopNest, ReadSizes, Relation, Step
from irc.backends.cpu.program.tensor import Order, Tensor, dense_strides
from irc.backends.cpu.program.terms import (
    COSTLY,
    Access,
    Affine,
    Coordinate,
    Number,
    Term,
    ordered,
    size_term,
    store,
)
from irc.core.element_type import Array, ElementType, bf16, f16, f32
from irc.core.evaluator import evaluate_outputs
from irc.core.expression import Symbol
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.core.symint import INT64_MAX, SymInt

_LIGHT_WEIGHT = 8
_MOST_WIDENED = 1 << 15
"""Constants of 16-bit floats up to this size, such as biases, are held as f32."""


class Declined(Exception):
    """A rule cannot lower its node, for this reason."""


class Rule(NamedTuple):
    lower: Callable[[Lowerer, Any], Tensor | Sequence[Tensor | None]]
    is_lazy: bool
    """Whether it only builds a term, so that its inputs join the loop of whatever uses it."""
    derives_sizes: bool
    """Whether it works out the sizes of its results where inference has no formula for them."""
    takes_empty: bool
    """Whether a tensor may be empty in every run. Any rule must allow for one that is empty in some."""


RULES: dict[type[Node], Rule] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def lowers(
    *kinds: type[Node], lazy: bool = False, derives_sizes: bool = False, takes_empty: bool = False
) -> Callable[[_Function], _Function]:
    """Register a rule for exactly these classes; a subclass may compute something else."""

    def register(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(kinds, Rule(function, lazy, derives_sizes, lazy or takes_empty)))
        return function

    return register


def working_type(type: ElementType) -> ElementType:
    """Half-precision values are held as f32 from the inputs to the outputs."""
    return f32 if type is f16 or type is bf16 else type


def is_narrow(type: ElementType) -> bool:
    """Is it an 8-bit float, or a number of less than a byte?"""
    return (type.is_float or type.is_integer) and type.bitwidth < (16 if type.is_float else 8)


def is_light(term: Term) -> bool:
    """Is it cheaper to compute again than to store?"""
    return term.weight <= _LIGHT_WEIGHT and not any(part.op in COSTLY for part in ordered([term]))


@define
class Unit:
    """What a Function and its bodies share."""

    options: Options
    sources: Iterator[int] = Factory(itertools.count)
    """Numbers for the sources of measures."""
    constants: dict[int, tuple[Array, Buffer]] = Factory(dict)


class Lowerer:
    """Collects the steps of one Function."""

    def __init__(self, unit: Unit, symbols: dict[Symbol, Size]) -> None:
        self.unit, self.symbols = unit, symbols
        self.steps: list[Step] = []
        self.labels: tuple[Label, ...] = ()
        """The node at hand, after those that are fused into it."""
        self.tensors: dict[Output, Tensor] = {}
        self.fused: dict[Tensor, tuple[Label, ...]] = {}
        """For each lazy value, the nodes whose work it holds."""
        self.arrays: dict[Output, Buffer] = {}
        self.users: dict[Output, list[Node]] = {}
        self.wanted: set[Output] = set()
        """The results of decompositions, whose users are not in `users`."""
        self.fixed: set[Output] = set()
        """Values that depend on constants alone but were not folded, such as dequantized weights."""
        self.deferred: set[Output] = set()
        """Fixed values that loops cannot compute, as from 4-bit codes. They are expanded only on demand."""
        self._sizes: dict[SymInt, Size] = {}
        self._read: dict[Term, list[Size]] = {}
        self._checked: set[Hashable] = set()
        self._made: dict[Hashable, Tensor] = {}
        self._owned: set[Buffer] = set()

    def add(self, step: Step) -> None:
        step.labels = self.labels
        self.steps.append(step)

    def once(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """For work that several nodes may ask for."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    # Sizes.

    def knows(self, size: SymInt) -> bool:
        return size.expression is not None and size.symbols <= self.symbols.keys()

    def size(self, size: SymInt) -> Size:
        if size.is_static:
            return int(size)
        if size not in self._sizes:
            if size.expression is None or not self.knows(size):
                raise Declined("a size depends on data")
            self._sizes[size] = substituted(size.expression, self.symbols)
        return self._sizes[size]

    def shape(self, value: Output) -> Shape:
        return tuple(map(self.size, value.partial_shape))

    def is_settled(self, node: Node) -> bool:
        """Has inference a formula for each size of the results? What later nodes need is none."""
        facts = node.function.facts.values if node.function else {}
        if any(size.as_symbol in facts for size in (node.own_sizes or {}).values()):
            return False
        return all(self.knows(size) for output in node.outputs for size in output.partial_shape)

    def settled(self, value: Output, derive: Callable[[], Sequence[Size]]) -> Shape:
        """The shape of a result: inference's formulas, and the derived sizes where it has none."""
        if self.is_settled(value.node):
            return self.shape(value)
        shape = []
        for axis, (claimed, derived) in enumerate(zip(value.partial_shape, derive(), strict=True)):
            self.require(0, "at_most", derived, "a size must be at least {}, not {}")
            is_open = (value.index, axis) in (value.node.own_sizes or {}) or not self.knows(claimed)
            shape.append(abbreviated(apply("max", derived, 0)) if is_open else self.size(claimed))
        return tuple(shape)

    def integers(self, value: Output, count: int | None = None) -> list[Size]:
        """The elements of a few integers, as formulas where inference has them and else as measures."""
        if (elements := value.elements()) is None or count not in (None, elements.size):
            if count is None:
                raise Declined("the length of a list of sizes is not static")
            return self._measures(self.array(value), count)
        if all(item.is_static or self.knows(item) for item in elements.flat):
            return [self.size(item) for item in elements.flat]
        pairs = zip(elements.flat, self.read(self.tensor(value), elements.size), strict=True)
        return [int(item) if item.is_static else found for item, found in pairs]

    def scalar(self, value: Output) -> Tensor:
        return self.reshape(self.tensor(value), ())

    def listed(self, value: Output) -> list[Size]:
        """The integers of a list whose length is static."""
        count = value.partial_shape.size
        return self.integers(value, int(count) if count.is_static else None)

    def read(self, tensor: Tensor, count: int = 1) -> list[Size]:
        """Measures for the elements of a tensor. The steps before must end before any that use them start."""
        term = tensor.term
        if isinstance(term, Number):
            return [int(term.value)] * count
        if isinstance(term, Coordinate) and not any(stride != 0 for stride in term.place.strides):
            return [term.place.offset] * count
        if term not in self._read:
            self._read[term] = self._measures(self.exported(tensor), count)
        return self._read[term]

    def _measures(self, array: Buffer, count: int) -> list[Size]:
        source, (low, high) = next(self.unit.sources), array.type.range
        self.add(ReadSizes([array], [], source, count))
        return [measure(source, at, low, min(high, INT64_MAX)) for at in range(count)]

    def require(self, a: Size, relation: Relation, b: Size, message: str) -> None:
        """Refuse any run in which the relation does not hold."""
        is_sure = a == b or (relation == "at_most" and limits(a)[1] <= limits(b)[0])
        if not is_sure:
            self.check(Check(relation, a, b, message))

    def check(self, check: Check) -> None:
        if (key := (check.relation, check.a, check.b)) not in self._checked:
            self._checked.add(key)
            self.add(check)

    def same(self, a: Size, b: Size, what: str = "sizes") -> None:
        self.require(a, "equal", b, f"{what} differ, {{}} and {{}}")

    def conformed(self, tensor: Tensor, shape: Shape) -> Tensor:
        """`tensor` under other formulas for the same sizes."""
        for own, wanted in zip(tensor.shape, shape, strict=True):
            self.same(own, wanted)
        return tensor if shape == tensor.shape else tensor.moved(shape, lambda at: at)

    # Values.

    def is_known(self, value: Output) -> bool:
        """Do constants and sizes alone give its elements?"""
        if value.constant is not None:
            return True
        items = [value.envelope] if value.tracked is None else list(value.tracked.flat)
        is_sized = value.rank is not None and all(map(self.knows, value.partial_shape))
        return is_sized and bool(items) and all(item is not None and self.knows(item) for item in items)

    def tensor(self, value: Output) -> Tensor:
        """A value in its working type."""
        if value not in self.tensors:
            if (constant := self._constant(value)) is not None:
                self.tensors[value] = self.literal(constant, is_inner=value.node.function is None)
            elif self.is_known(value):
                self.tensors[value] = self._from_sizes(value)
            else:
                raise Declined("an input's rank or type is unknown")
        tensor = self.tensors[value]
        return tensor.holding(tensor.term.to(working_type(tensor.type)))

    def literal(self, array: Array, *, is_inner: bool = False) -> Tensor:
        """A constant. Only common numbers, and those within an op, go into code that layers could share."""
        type = ElementType.of(array.dtype)
        if _distinct(array).size == 1:
            value = float(array.flat[0]) if type.is_float else int(array.flat[0])
            if is_inner or not type.is_float or value * 2 in range(-12, 13):
                return Tensor(array.shape, Number(value, working_type(type)))
        is_widened = working_type(type) is not type and array.size <= _MOST_WIDENED
        return self.stored(array.astype(working_type(type).dtype) if is_widened else array)

    def stored(self, array: Array) -> Tensor:
        """A view of a constant, which has one buffer however many nodes and bodies use it."""
        if id(array) not in self.unit.constants:
            distinct = _distinct(array)
            self.unit.constants[id(array)] = (
                array,
                Buffer(ElementType.of(array.dtype), distinct.shape, distinct),
            )
        _, buffer = self.unit.constants[id(array)]
        return Tensor(array.shape, Tensor.dense(buffer, buffer.shape).term)

    def weights(self, value: Output) -> Array | None:
        """The value, if it is the same in every run."""
        if value.constant is None and value in self.fixed:
            nodes = post_order(
                [value.node], skip=lambda node: all(v.constant is not None for v in node.outputs)
            )
            known = {v: v.constant for node in nodes for v in node.inputs if v.constant is not None}
            return evaluate_outputs([value], known)[0]
        return value.constant

    def _constant(self, value: Output) -> Array | None:
        return self.weights(value) if value in self.deferred else value.constant

    def _from_sizes(self, value: Output) -> Tensor:
        shape = self.shape(value)
        items = [value.bounds()] if value.tracked is None else list(value.tracked.flat)
        term, *others = (size_term(self.size(item), len(shape)) for item in items)
        flat = Coordinate(0, dense_strides(shape)) if others else term
        for position, other in enumerate(others, 1):
            term = flat.equals(position).where(other, term)
        return Tensor(shape, term.to(value.element_type))

    def operand(self, value: Output, shape: Shape) -> Term:
        """A value, broadcast to `shape`."""
        return self.broadcast(self.tensor(value), shape).term

    def broadcast(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.shape == shape:
            return tensor
        return self.once(("broadcast", tensor, shape), lambda: self._stretched(tensor, shape))

    def _stretched(self, tensor: Tensor, shape: Shape) -> Tensor:
        if not is_light(tensor.term) and tensor.with_rank(len(shape)).shape.count(1) > shape.count(1):
            tensor = self.view(tensor)
        tensor = tensor.with_rank(len(shape))
        factors: list[Size] = []
        for own, wanted in zip(tensor.shape, shape, strict=True):
            may_stretch = own != wanted and limits(own)[0] <= 1 <= limits(own)[1]
            if own != 1:
                relation: Relation = "stretches" if may_stretch else "equal"
                self.require(own, relation, wanted, "the size {} does not broadcast to {}")
            factors.append(abbreviated(1 - is_equal(own, 1)) if may_stretch else 1)
        return tensor.moved(
            shape, lambda at: Affine(at.offset, tuple(map(operator.mul, at.strides, factors)))
        )

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        self.same(product(tensor.shape), product(shape), "element counts")
        if (reshaped := tensor.reshaped(shape)) is None:
            order = tensor.order_for(shape)
            if Tensor.dense(Buffer(tensor.type, ()), tensor.shape, order).reshaped(shape) is None:
                order = list(range(tensor.rank))
            stored = self.view(tensor, lambda view: view.reshaped(shape) is not None, order)
            reshaped = stored.reshaped(shape) or Tensor.dense(stored.buffer, shape)
        return reshaped

    # Memory.

    def allocate(self, type: ElementType, shape: Shape, order: Order | None = None) -> Tensor:
        buffer = Buffer(type, shape)
        self._owned.add(buffer)
        return Tensor.dense(buffer, shape, order)

    def store(self, target: Tensor, term: Term) -> Tensor:
        """Fill a view."""
        self.add(LoopNest(target.shape, target.natural_order(), (), [storing(target, term)]))
        return target

    def view(
        self, tensor: Tensor, accepts: Callable[[Tensor], bool] | None = None, order: Order | None = None
    ) -> Tensor:
        """`tensor` in memory: as it lies or would lie, if `accepts` takes that, and else dense in `order`."""
        if tensor.is_view and (accepts is None or accepts(tensor)):
            return tensor
        natural = tensor.natural_order()
        if accepts is None or accepts(Tensor.dense(Buffer(tensor.type, ()), tensor.shape, natural)):
            order = natural
        key = "copy", tensor, dense_strides(tensor.shape, order)
        return self.once(key, lambda: self._copy(tensor, order))

    def dense(self, tensor: Tensor) -> Tensor:
        """`tensor` in memory, in row-major order and without gaps."""
        return self.view(tensor, lambda view: view.strides == dense_strides(view.shape))

    def _copy(self, tensor: Tensor, order: Order | None = None) -> Tensor:
        """Store a tensor. If it is an earlier node's result, that node's work is then done."""
        copy = self.store(self.allocate(tensor.type, tensor.shape, order), tensor.term)
        if done := self.fused.get(tensor):
            self.steps[-1].labels = done
            self.labels = (*(label for label in self.labels[:-1] if label not in done), *self.labels[-1:])
        return copy

    def array(self, value: Output) -> Buffer:
        """A value as a whole array, in its own type."""
        if value not in self.arrays:
            if (constant := self._constant(value)) is not None:
                self.arrays[value] = Buffer(value.element_type, constant.shape, constant)
            else:
                tensor = self.tensor(value)
                self.arrays[value] = self.exported(tensor.holding(tensor.term.to(value.element_type)))
        return self.arrays[value]

    def exported(self, tensor: Tensor) -> Buffer:
        is_whole = (
            tensor.is_view
            and tensor.place == (0, dense_strides(tensor.shape))
            and product(tensor.shape) == product(tensor.buffer.shape)
        )
        if is_whole and tensor.buffer.number is not None and tensor.buffer.shape == tensor.shape:
            return tensor.buffer
        if not (is_whole and tensor.buffer in self._owned):
            tensor = self._copy(tensor)
        self._owned.remove(tensor.buffer)
        tensor.buffer.shape, tensor.buffer.number = tensor.shape, next(self.unit.sources)
        return tensor.buffer


def _distinct(array: Array) -> Array:
    """`array` without the repeats of a broadcast."""
    return array[(*(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides), ...)]


def storing(target: Tensor, term: Term, shift: Term | None = None, guard: Term | None = None) -> Access:
    """The term that writes `term` to a view."""
    return store(target.buffer, target.term.args[0], term, shift, guard)


def needed(value: Any, what: str) -> Any:
    """`value`, which a rule cannot do without."""
    if value is None:
        raise Declined(f"{what} not constant")
    return value
