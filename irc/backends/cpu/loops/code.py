"""Terms as a flat, hashable list of instructions, which is what tells one generated loop from another."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from irc.backends.cpu.terms import Term
from irc.core.element_type import ElementType


class Instruction(NamedTuple):
    """A Term whose arguments are the positions of earlier instructions."""

    op: str
    type: ElementType
    args: tuple[int, ...] = ()
    detail: Any = None

    def __repr__(self) -> str:
        parts = [f"%{arg}" for arg in self.args] + [str(self.detail)] * (self.detail is not None)
        return f"{self.op}({', '.join(parts)}): {self.type}"


def flattened(
    roots: Iterable[Term], leaf: Callable[[Term], Instruction | None] = lambda term: None
) -> list[Instruction]:
    """Instructions for `roots`, with equal ones merged. `leaf` may stand in for a whole term."""
    code: dict[Instruction, int] = {}
    places: dict[Term, int] = {}

    def visit(term: Term) -> int:
        if term not in places:
            made = leaf(term) or Instruction(term.op, term.type, tuple(map(visit, term.args)), term.detail)
            places[term] = code.setdefault(made, len(code))
        return places[term]

    for root in roots:
        visit(root)
    return list(code)
