"""Picks columns of coded weights, so that an embedding shares its memory with a product tied to it."""

from functools import cached_property

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Target, f32, i64, u8
from irc.backends.cpu.kernels.coded.exact import Exact
from irc.backends.cpu.kernels.coded.method import Unpacking
from irc.backends.cpu.kernels.coded.strips import STRIP, Strips
from irc.backends.cpu.kernels.tasks import share, task_count
from irc.backends.cpu.program.coding import CodedMatrix


@frozen
class CodedLookup:
    """Its pointers are (indices, strips, output)."""

    target: Target
    matrix: CodedMatrix

    @cached_property
    def packer(self) -> Strips:
        return Strips(self.matrix)

    @property
    def _method(self) -> Exact:
        return Exact(self.target, self.matrix.coding)

    def plan(self, threads: Amount, count: Amount) -> Plan:
        tasks = task_count(threads, count, 8 * self.matrix.depth)
        return Plan((tasks, count), tasks, self._method.panel_span_bytes)

    def emit(self, b: Builder) -> None:
        indices, packed, output, (tasks, count) = b.pointer(i64), b.pointer(u8), b.pointer(f32), b.integers(2)
        depth, span = self.matrix.depth, self.matrix.coding.span
        for row in b.range(*share(b.task, tasks, count)):
            strip = packed + indices[row] // STRIP * self.packer.strip_bytes
            column = b.scratch.cast(f32) + indices[row] % STRIP
            for number in b.range(self.matrix.spans):
                b.run(Unpacking(self._method), 0, strip, b.scratch, number, number + 1)
                target = output + row * depth + number * span
                for position in b.range((depth - number * span).at_most(span)):
                    target[position] = column[position * self._method.width]
