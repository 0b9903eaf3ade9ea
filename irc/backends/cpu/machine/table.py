"""Writes the table that the machine walks: calculations, jumps, services and the messages of failures."""

import array
from collections.abc import Iterator
from contextlib import contextmanager

from irc.backends.cpu.codegen.registers import GREATEST, LEAST, Amount, Calculation, Commands, Register, equal
from irc.backends.cpu.machine import services
from irc.backends.cpu.machine.layout import SHOW_NUMBER, SHOW_SHAPE, Command, Given, Table
from irc.backends.cpu.options import MAX_THREADS
from irc.backends.cpu.runtime.tensors import Status

_MARKS = dict.fromkeys(map(ord, ("\0", SHOW_NUMBER, SHOW_SHAPE)), "\ufffd")


def literally(text: object) -> str:
    """Users' text, fit to stand in a message."""
    return str(text).translate(_MARKS)


class TableWriter(Commands):
    def __init__(self) -> None:
        super().__init__()
        self.given = [self.register(1, MAX_THREADS if kind is Given.THREADS else GREATEST) for kind in Given]
        self._discarded = self.register()
        self._holders: list[int] = []
        self._messages, self._places = bytearray(), dict[str, int]()
        self._most_operands = 1

    def holder(self) -> Register:
        """A register for a reference to an array, which is released if a call ends while it is not 0."""
        self._holders.append(self.registers)
        return self.register()

    def move(self, target: Register, source: Amount) -> None:
        """Nothing may have been calculated from `target` in a scope that is still open."""
        self.words += (Calculation.ADD, target.number, self.number(source), self.number(0))

    def load(self, address: Amount, index: int, low: int = LEAST) -> Register:
        operands, result = (self.number(address), self.number(index)), self.register(low)
        self.words += (Command.LOAD, result.number, *operands)
        return result

    def serve(self, service: int, *operands: Amount, into: Register | None = None) -> Register:
        numbers, result = list(map(self.number, operands)), self._discarded if into is None else into
        self.words += (Command.SERVE, result.number, service, len(numbers), *numbers)
        self._most_operands = max(self._most_operands, len(numbers))
        return result

    def ask(self, service: int, *operands: Amount, low: int = LEAST, high: int = GREATEST) -> Register:
        return self.serve(service, *operands, into=self.register(low, high))

    def message(self, template: str) -> int:
        if template not in self._places:
            self._places[template] = len(self._messages)
            self._messages += template.encode(errors="replace") + b"\0"
        return self._places[template]

    def jump_if(self, condition: Amount, position: int) -> None:
        self.words += (Command.JUMP_IF, 0, self.number(condition), position)

    @contextmanager
    def unless(self, condition: Amount) -> Iterator[None]:
        """The commands of the block are skipped if the condition is not 0."""
        self.jump_if(condition, 0)
        gap = len(self.words) - 1
        with self.scope():
            yield
        self.words[gap] = len(self.words)

    def require(self, holds: Amount, template: str, *values: Amount, status: Status = Status.FAILED) -> None:
        if (isinstance(holds, Register) or not holds) and ("holds", holds) not in self.known:
            with self.unless(holds):
                self.serve(services.STOP, status, self.message(template), *values)
            self.known["holds", holds] = True

    def forbid(self, fails: Amount, template: str) -> None:
        self.require(equal(fails, 0), template)

    def finish(self) -> bytes:
        numbers = array.array("q", [*[0] * Table.SIZE, *self.constants, *self._holders])
        commands = array.array("i", self.words).tobytes()
        numbers[Table.REGISTERS], numbers[Table.CONSTANTS] = self.registers, len(self.constants)
        numbers[Table.ARRAYS], numbers[Table.MOST_OPERANDS] = len(self._holders), self._most_operands
        numbers[Table.MESSAGES] = 8 * len(numbers) + len(commands)
        return numbers.tobytes() + commands + self._messages
