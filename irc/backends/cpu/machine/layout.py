"""The words of a table and of a context. A saved program carries its own machine, so these may change."""

from enum import IntEnum, auto

from irc.backends.cpu.codegen.registers import Calculation
from irc.backends.cpu.runtime.tensors import TensorWord

MESSAGE_WORDS = 512
MOST_AXES = 64
SHOW_NUMBER, SHOW_SHAPE = "\x01", "\x02"
"""In a message: where the next value goes, as a number or as the shape of the array that it is."""


class Table(IntEnum):
    """A table's first i64s. The constants follow, then the registers that hold arrays, then the commands."""

    REGISTERS, CONSTANTS, ARRAYS, MOST_OPERANDS, MESSAGES, SIZE = range(6)


class Given(IntEnum):
    """The registers that a call starts with. The last three are the addresses of lists."""

    THREADS, KERNELS, WEIGHTS, TENSORS = range(4)


class Command(IntEnum):
    """The commands beside a `Calculation`, as i32s."""

    LOAD = len(Calculation)
    """(code, result, address, index): an i64 from memory."""
    JUMP_IF = auto()
    """(code, unused, condition, position)."""
    SERVE = auto()
    """(code, result, service, count), and then that many operands."""


class Context(IntEnum):
    """What one call at a time works with. The registers and the operands of a service follow it."""

    TABLE, POOL, STATE, MEASURES, REGISTERS, OPERANDS, POSITION, STATUS, PROCESS, RESUMED = range(10)
    ARENA, SCRATCH, SCRATCH_STRIDE = 10, 13, 16
    """Each of the first two is a `Region`."""
    MESSAGE = 17
    SIZE = MESSAGE + MESSAGE_WORDS


class Region(IntEnum):
    ALLOCATION, START, BYTES = range(3)


class Header(IntEnum):
    """The words of an array after the DLTensor that it starts with. Its sizes and its elements follow."""

    REFERENCES = TensorWord.SIZE
    RANK, TYPE, COUNT = auto(), auto(), auto()
    CAPACITY = auto()
    """In bytes, or `BORROWED` if the elements are someone else's."""
    OWNER, AXIS, SPARE = auto(), auto(), auto()
    """For a view, the array whose front it is, and how much more that has along which axis. Else 0."""
    SIZES = auto()


BORROWED = -1
