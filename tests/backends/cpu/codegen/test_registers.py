"""The machine's arithmetic, and the simplifications made while writing it, against Python's integers."""

import ctypes
import operator
import random

from irc.backends.cpu.codegen import ceil_div, equal, least, most, select
from irc.backends.cpu.compiler import Compiler
from irc.backends.cpu.machine import services
from irc.backends.cpu.machine.layout import SHOW_NUMBER, Given
from irc.backends.cpu.machine.table import TableWriter
from irc.backends.cpu.options import Options
from irc.backends.cpu.runtime.loading import machine_for, start_of, words
from irc.backends.cpu.runtime.tensors import Status
from irc.backends.cpu.target import host
from tests.backends.cpu.checking import graph

OPERATIONS = [
    operator.add, operator.sub, operator.mul, operator.lt, operator.le, operator.gt, operator.ge,
    least, most, equal,
    lambda a, b: a // most(b, 1), lambda a, b: a % least(b, -1), lambda a, b: a // least(b, -1), ceil_div,
    lambda a, b: a % most(b, 1), lambda a, b: select(a, b, 7),
]  # fmt: skip


def printed(write, given):
    """The message in which the machine shows the values that `write` works out from `given`."""
    image = Compiler(graph(lambda x="f32[]": x), Options()).image([], [host()])
    machine, table, numbers = machine_for(image.machines[host().baseline]), TableWriter(), words(given)
    values = write([table.load(table.given[Given.TENSORS], at) for at in range(len(given))])
    table.serve(services.STOP, Status.FAILED, table.message(" ".join(SHOW_NUMBER * len(values))), *values)
    content = memoryview(table.finish())
    context = machine.open_context(start_of(content), 0, 0, machine.pool(1), 0)
    assert machine.run(context, 0, ctypes.addressof(numbers)) == Status.FAILED
    message = ctypes.string_at(machine.message(context)).decode()
    machine.close_context(context)
    return message


def test_random_formulas():
    def write(given):
        rng, values = random.Random(seed), [*given, 0, 1, -1, 5]
        for _ in range(200):
            values.append(least(most(rng.choice(OPERATIONS)(*rng.choices(values, k=2)), -999), 999))
        return values

    for seed in range(20):
        given = random.Random(seed).choices(range(-9, 10), k=12)
        assert list(map(int, printed(write, given).split())) == write(given)


def test_the_ends_of_the_range_print_and_an_overflow_fails():
    assert printed(list, [-(2**63), 2**63 - 1]) == f"{-(2**63)} {2**63 - 1}"
    assert "too large" in printed(lambda given: [given[0] * given[0]], [2**32])
