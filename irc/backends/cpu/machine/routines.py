"""Functions of the machine, written as Python that emits them."""

import inspect
from collections.abc import Callable

from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, i1, i64


class Routine:
    """A decorator. The function takes and returns words; a parameter annotated as a Pointer points at words.

    Calling the decorated function emits a call.
    """

    def __init__(self, body: Callable[..., Index | Pointer | None]) -> None:
        _, *parameters = inspect.signature(body).parameters.values()
        self._body, self._are_pointers = body, [parameter.annotation is Pointer for parameter in parameters]

    def emit(self, b: Builder) -> None:
        given = zip(b.parameters(len(self._are_pointers)), self._are_pointers, strict=True)
        result = self._body(b, *(word.as_pointer(i64) if is_pointer else word for word, is_pointer in given))
        if result is not None:
            b.leave(b.word(result))

    def __call__(self, b: Builder, *arguments: Index | Pointer) -> Value:
        return b.call_address(b.function(self), *map(b.word, arguments))


def load_atomic(word: Pointer) -> Value:
    return word.b.instruction(i64, f"load atomic i64, {word} seq_cst, align 8")


def store_atomic(word: Pointer, value: Index) -> None:
    word.b.statement(f"store atomic {word.b.value(value)}, {word} release, align 8")


def update_atomic(operation: str, word: Pointer, value: Index) -> Value:
    """Change a word, and return what it held."""
    return word.b.instruction(i64, f"atomicrmw {operation} {word}, {word.b.value(value)} seq_cst")


def swap_if(word: Pointer, expected: Index, value: Index) -> Value:
    b = word.b
    outcome = b.instruction(i64, f"cmpxchg {word}, {b.value(expected)}, {b.value(value)} seq_cst seq_cst")
    return b.instruction(i1, f"extractvalue {{i64, i1}} {outcome.name}, 1")


def try_lock(word: Pointer, process: Value) -> Value:
    """A lock holds its owner's process, so that a forked child finds its parent's locks open."""
    return update_atomic("xchg", word, process).ne(process)


def with_overflow(operation: str, x: Value, y: Value) -> tuple[Value, Value]:
    """The result of "sadd", "ssub" or "smul", and whether it is wrong."""
    pair = x.b.call_raw(f"llvm.{operation}.with.overflow.i64", "{i64, i1}", x, y)
    result, is_wrong = (x.b.instruction(t, f"extractvalue {pair}, {at}") for at, t in enumerate((i64, i1)))
    return result, is_wrong
