"""Python's operators on nodes and outputs, with numpy's meaning."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from irc.core.errors import IrcError
from irc.core.indexing import indexed
from irc.core.registry import build

if TYPE_CHECKING:
    from irc.core.output import Output, Value


def _binary(name: str, *, reflected: bool = False) -> Callable[[Operators, Value], Output]:
    def apply(self: Operators, other: Value) -> Output:
        return build(name, *((other, self) if reflected else (self, other))).output()

    return apply


def _bitwise(name: str) -> Callable[[Operators, Value], Output]:
    def apply(self: Operators, other: Value) -> Output:
        return build(_family(self) + name, self, other).output()

    return apply


def _family(value: Operators) -> str:
    return "Logical" if value.output().element_type.kind == "boolean" else "Bitwise"


class Operators:
    """Arithmetic that builds nodes. `==` stays identity; use `ops.Equal` to compare elements."""

    __slots__ = ()
    __array_ufunc__ = None

    def output(self, index: int | None = None) -> Output:
        raise NotImplementedError

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Subtract"), _binary("Subtract", reflected=True)
    __mul__, __rmul__ = _binary("Multiply"), _binary("Multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("Divide"), _binary("Divide", reflected=True)
    __mod__, __rmod__ = _binary("FloorMod"), _binary("FloorMod", reflected=True)
    __pow__, __rpow__ = _binary("Power"), _binary("Power", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __lt__, __le__ = _binary("Less"), _binary("LessEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterEqual")
    __and__ = __rand__ = _bitwise("And")
    __or__ = __ror__ = _bitwise("Or")
    __xor__ = __rxor__ = _bitwise("Xor")

    def __floordiv__(self, other: Value) -> Output:
        return _floored(build("Divide", self, other).output())

    def __rfloordiv__(self, other: Value) -> Output:
        return _floored(build("Divide", other, self).output())

    def __neg__(self) -> Output:
        return build("Negative", self).output()

    def __pos__(self) -> Output:
        return self.output()

    def __abs__(self) -> Output:
        return build("Abs", self).output()

    def __invert__(self) -> Output:
        return build(_family(self) + "Not", self).output()

    def __getitem__(self, key: Any) -> Output:
        return indexed(self.output(), key)

    __iter__ = None  # Else Python would iterate by indexing, without end on a dynamic size.

    def __bool__(self) -> Any:
        raise IrcError("a value in a graph has no truth value; compare with `is None`, or use ops.If")


def _floored(quotient: Output) -> Output:
    return build("Floor", quotient).output() if quotient.element_type.is_float else quotient
