"""Values of generated code, whose operators emit instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self, TypeAlias

from irc.backends.cpu.codegen.types import Type, address, i1, i32, i64

if TYPE_CHECKING:
    from irc.backends.cpu.codegen.builder import Builder


def _operator(
    signed: str, unsigned: str, real: str, *, reflected: bool = False
) -> Callable[[Value, Operand], Value]:
    compares = signed.startswith("icmp")

    def emit(self: Value, other: Operand) -> Value:
        x, y = self.b.unify(other, self) if reflected else self.b.unify(self, other)
        opcode = real if x.type.is_float else signed if x.type.kind == "i" else unsigned
        if not opcode:
            raise TypeError(f"{signed or real} does not apply to {x.type}")
        return self.b.instruction(i1.vector(x.lanes) if compares else x.type, f"{opcode} {x}, {y.name}")

    return emit


class Value:
    """An SSA value. A Python number takes the type of the other operand, and a scalar its lanes.

    As in C, `//` and `%` round towards zero, and trap on a zero divisor or on overflow.
    """

    __slots__ = ("b", "name", "type")
    __array_ufunc__ = None

    def __init__(self, b: Builder, type: Type, name: str) -> None:
        self.b, self.type, self.name = b, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth until it runs: use `when` or `select`")

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def renamed(self, name: str) -> Self:
        return type(self)(self.b, self.type, name)

    __add__ = __radd__ = _operator("add", "add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "mul", "fmul")
    __sub__ = _operator("sub", "sub", "fsub")
    __rsub__ = _operator("sub", "sub", "fsub", reflected=True)
    __truediv__ = _operator("", "", "fdiv")
    __rtruediv__ = _operator("", "", "fdiv", reflected=True)
    __floordiv__ = _operator("sdiv", "udiv", "")
    __rfloordiv__ = _operator("sdiv", "udiv", "", reflected=True)
    __mod__ = _operator("srem", "urem", "frem")
    __rmod__ = _operator("srem", "urem", "frem", reflected=True)
    __and__ = __rand__ = _operator("and", "and", "")
    __or__ = __ror__ = _operator("or", "or", "")
    __xor__ = __rxor__ = _operator("xor", "xor", "")
    __lshift__ = _operator("shl", "shl", "")
    __rshift__ = _operator("ashr", "lshr", "")
    __lt__ = _operator("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _operator("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _operator("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _operator("icmp sge", "icmp uge", "fcmp oge")
    eq = _operator("icmp eq", "icmp eq", "fcmp oeq")
    ne = _operator("icmp ne", "icmp ne", "fcmp une")

    def __neg__(self) -> Value:
        return self.b.instruction(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.b.intrinsic("fabs", self) if self.type.is_float else (self < 0).select(-self, self)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        x, y = self.b.unify(if_true, if_false, lanes=self.lanes)
        return self.b.instruction(x.type, f"select {self}, {x}, {y}")

    def at_least(self, bound: Operand) -> Value:
        """The larger of the two in one instruction. A NaN in `self` stays; one in `bound` is ignored."""
        return (bound > self).select(bound, self)

    def at_most(self, bound: Operand) -> Value:
        return (bound < self).select(bound, self)

    def maximum(self, other: Operand) -> Value:
        """The larger of the two, or NaN if either is."""
        larger = self.at_least(other)
        return _keeping_nan(other, larger)

    def minimum(self, other: Operand) -> Value:
        return _keeping_nan(other, self.at_most(other))

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """self * factor + addend, with one rounding where the target can."""
        if not self.type.is_float:
            return self * factor + addend
        return self.b.intrinsic("fmuladd", self, factor, addend)

    def cast(self, element: Type) -> Value:
        """Convert each lane as C does. A float that the integer type cannot hold gives any value."""
        old, new = self.type, element.vector(self.lanes)
        if old == new:
            return self
        if new.kind == "b":
            return self.ne(0)
        if old.is_float and new.is_float:
            opcode = "fpext" if new.bits > old.bits else "fptrunc"
        elif old.is_float:
            loose = self.b.instruction(new, f"{'fptosi' if new.kind == 'i' else 'fptoui'} {self} to {new}")
            return self.b.instruction(new, f"freeze {loose}")
        elif new.is_float:
            opcode = "sitofp" if old.kind == "i" else "uitofp"
        elif new.bits == old.bits:
            return Value(self.b, new, self.name)
        else:
            opcode = "trunc" if new.bits < old.bits else "sext" if old.kind == "i" else "zext"
        return self.b.instruction(new, f"{opcode} {self} to {new}")

    def bitcast(self, element: Type) -> Value:
        """The same bits, as however many lanes of `element` they fill."""
        new = element.vector(self.type.bits * self.lanes // element.bits)
        return self.b.instruction(new, f"bitcast {self} to {new}")

    def as_pointer(self, element: Type) -> Pointer:
        return Pointer(self.b, element, self.b.instruction(address, f"inttoptr {self} to ptr").name)

    def splat(self, lanes: int) -> Value:
        """A scalar in every lane. A vector of that many lanes stays as it is."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"{self.type} does not have {lanes} lanes")
        wide = self.type.vector(lanes)
        first = self.b.instruction(wide, f"insertelement {wide} poison, {self}, i64 0")
        everywhere = f"{i32.vector(lanes)} zeroinitializer"
        return self.b.instruction(wide, f"shufflevector {first}, {wide} poison, {everywhere}")

    def lane(self, index: Index) -> Value:
        if self.lanes == 1:
            return self
        return self.b.instruction(self.type.scalar, f"extractelement {self}, {self.b.value(index)}")

    def with_lane(self, index: Index, element: Operand) -> Value:
        element = self.b.value(element, self.type.scalar)
        if self.lanes == 1:
            return element
        return self.b.instruction(self.type, f"insertelement {self}, {element}, {self.b.value(index)}")

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes from `self` followed by `other`."""
        if len(indices) == 1:
            source = self if other is None or indices[0] < self.lanes else other
            return source.lane(indices[0] % self.lanes)
        operands = f"{self}, {self if other is None else other}, {self.b.constants(i32, indices)}"
        return self.b.instruction(self.type.vector(len(indices)), f"shufflevector {operands}")

    def split(self, lanes: int) -> list[Value]:
        """Vectors of that many lanes each."""
        if lanes == self.lanes:
            return [self]
        return [self.shuffle(range(first, first + lanes)) for first in range(0, self.lanes, lanes)]

    def reduce(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Fold a power of two of lanes into a scalar, half against half."""
        value = self
        while (half := value.lanes // 2) > 0:
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value

    def sum(self) -> Value:
        return self.reduce(lambda x, y: x + y)

    def any(self) -> Value:
        """Whether any lane of a mask is set."""
        return self.bitcast(Type("u", self.lanes)).ne(0)


Operand: TypeAlias = Value | float
Index: TypeAlias = Value | int


def joined(vectors: Sequence[Value]) -> Value:
    """The lanes of a power of two of like vectors, one after another."""
    while len(vectors) > 1:
        vectors = [x.shuffle(range(2 * x.lanes), y) for x, y in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def _keeping_nan(source: Operand, result: Value) -> Value:
    if isinstance(source, Value):
        return source.ne(source).select(source, result) if source.type.is_float else result
    return result if source == source else result.b.value(source, result.type)


class Pointer:
    """The address of an `element`. Offsets count elements, and lanes that a mask clears are never touched."""

    __slots__ = ("b", "element", "name")
    type = address

    def __init__(self, b: Builder, element: Type, name: str) -> None:
        self.b, self.element, self.name = b, element, name

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def renamed(self, name: str) -> Self:
        return type(self)(self.b, self.element, name)

    def cast(self, element: Type) -> Pointer:
        return Pointer(self.b, element, self.name)

    def as_integer(self) -> Value:
        return self.b.instruction(i64, f"ptrtoint {self} to i64")

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        return self.renamed(self._addresses(self.b.value(offset)).name)

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Operand) -> None:
        (self + offset).store(value)

    def load(self, lanes: int = 1, mask: Value | None = None, fill: Operand = 0) -> Value:
        b, type = self.b, self.element.vector(lanes)
        if mask is None:
            return b.instruction(type, f"load {type}, {self}, align {self._alignment}")
        if lanes == 1:
            result = b.variable(b.value(fill, type))
            with b.when(mask):
                result.value = self.load()
            return result.value
        name = f"llvm.masked.load.{type.suffix}.p0"
        return b.call(name, type, self, mask.splat(lanes), b.value(fill, type))

    def store(self, value: Operand, mask: Value | None = None) -> None:
        b, value = self.b, self._checked(value)
        if mask is None:
            b.statement(f"store {value}, {self}, align {self._alignment}")
        elif value.lanes == 1:
            with b.when(mask):
                self.store(value)
        else:
            b.call_void(f"llvm.masked.store.{value.type.suffix}.p0", value, self, mask.splat(value.lanes))

    def gather(self, offsets: Value, mask: Value | None = None, fill: Operand = 0) -> Value:
        if offsets.lanes == 1:
            return (self + offsets).load(1, mask, fill)
        b, type, sources = self.b, self.element.vector(offsets.lanes), self._addresses(offsets)
        mask = b.value(1 if mask is None else mask, i1.vector(offsets.lanes))
        name = f"llvm.masked.gather.{type.suffix}.{sources.type.suffix}"
        return b.call(name, type, sources, mask, b.value(fill, type))

    def scatter(self, offsets: Value, value: Value, mask: Value | None = None) -> None:
        if offsets.lanes == 1:
            return (self + offsets).store(value, mask)
        value, targets = self._checked(value).splat(offsets.lanes), self._addresses(offsets)
        mask = self.b.value(1 if mask is None else mask, i1.vector(offsets.lanes))
        self.b.call_void(
            f"llvm.masked.scatter.{value.type.suffix}.{targets.type.suffix}", value, targets, mask
        )

    def prefetch(self, level: int = 1) -> None:
        """Ask for this line in the cache of that level. Any address is safe."""
        read, locality, data = (self.b.value(flag, i32) for flag in (0, 4 - level, 1))
        self.b.call_void("llvm.prefetch.p0", self, read, locality, data)

    @property
    def _alignment(self) -> int:
        return self.element.bits // 8

    def _addresses(self, offsets: Value) -> Value:
        offsets = offsets.cast(i64) if offsets.type.kind != "i" else offsets
        return self.b.instruction(
            address.vector(offsets.lanes), f"getelementptr {self.element}, {self}, {offsets}"
        )

    def _checked(self, value: Operand) -> Value:
        return self.b.value(value, self.element.vector(value.lanes if isinstance(value, Value) else 1))
