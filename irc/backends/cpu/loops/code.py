"""Terms as a flat, hashable list of instructions, which is what tells one generated loop from another."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from attrs import frozen

from irc.backends.cpu.program.levels import spelled_out
from irc.backends.cpu.program.terms import Number, Op, Term
from irc.core.element_type import ElementType


@frozen(repr=False)
class Argument:
    """The run-time integer of this number, after the extents."""

    number: int
    is_flag: bool = False
    """Whether it is 0 or 1, as the stride of an axis that may broadcast is."""

    def __repr__(self) -> str:
        return f"n{self.number}"


class Instruction(NamedTuple):
    """A Term whose arguments are the positions of earlier instructions."""

    op: Op
    type: ElementType
    args: tuple[int, ...] = ()
    digits: str = ""
    """A number. As text it tells 0.0 from -0.0, and equals itself when NaN."""
    pointer: int = 0
    """Which of the kernel's buffers an access or an operand is in."""
    offset: int | Argument = 0
    strides: tuple[int | Argument, ...] = ()
    """Those of a coordinate."""

    def __repr__(self) -> str:
        details: dict[Op, list[object]] = {
            Op.NUMBER: [self.digits],
            Op.COORDINATE: [self.offset, self.strides],
            **{op: [f"p{self.pointer}"] for op in (Op.LOAD, Op.STORE, Op.KEPT, Op.OPERAND)},
        }
        parts = [*details.get(self.op, []), *(f"%{arg}" for arg in self.args)]
        return f"{self.op!r}({', '.join(map(str, parts))}): {self.type}"


def flattened(roots: Iterable[Term], spell: Callable[[Term], Instruction | None]) -> list[Instruction]:
    """Instructions for `roots`, with equal ones merged.

    `spell` gives those of coordinates and accesses. Only one that keeps the term's op gets its arguments.
    """
    code: dict[Instruction, int] = {}
    places: dict[Term, int] = {}

    def visit(term: Term) -> int:
        if term not in places and term.op is Op.DEQUANTIZE:
            places[term] = visit(spelled_out(term))
        elif term not in places:
            digits = repr(term.value) if isinstance(term, Number) else ""
            made = spell(term) or Instruction(term.op, term.type, digits=digits)
            if made.op is term.op and term.args:
                made = made._replace(args=tuple(map(visit, term.args)))
            places[term] = code.setdefault(made, len(code))
        return places[term]

    for root in roots:
        visit(root)
    return list(code)
