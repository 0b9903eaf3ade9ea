"""Compiles kernels, packs weights, and writes the Python that fills a segment's table for given sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from irc.backends.cpu.native import Arena, Code, Kernel, Plan, address_of, compile_kernel, encode_step
from irc.backends.cpu.native.memory import CACHE_LINE
from irc.backends.cpu.options import Options
from irc.backends.cpu.schedule import Segment
from irc.backends.cpu.sizes import SizeCode, apply
from irc.backends.cpu.steps import Check, Launch, Pointer
from irc.backends.cpu.terms import Buffer
from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.core.memory import release_pages

ABSOLUTE, ARENA, FIRST_ARRAY = range(3)
"""The base addresses that a table's pointers count from."""
_LARGEST_COPIED_CONSTANT = 1 << 20
_IDLE = Plan((), 0)
_RELATIONS = {"equal": "{0} != {1}", "at_most": "{0} > {1}", "stretches": "{0} != {1} and {0} != 1"}


class Filled(NamedTuple):
    """A segment at certain sizes."""

    words: list[int]
    arena_bytes: int
    scratch_bytes: int
    output_shapes: tuple[tuple[int, ...], ...]


@dataclass
class Linked:
    segment: Segment
    fill: Callable[..., Filled]
    """Takes the frame. It raises an IrcError if a check fails."""
    slots: list[int]
    """The slots of the frame that `fill` reads."""


class Linker:
    """Owns the code and the weights of one compiled program."""

    def __init__(self, options: Options) -> None:
        self.options, self.weights = options, Arena()
        self.code: dict[Kernel, Code] = {}
        self._placed: dict[Buffer, Array] = {}

    def link(self, segment: Segment) -> Linked:
        code = SizeCode()
        for buffer in segment.inputs:
            if buffer.origin and buffer.slot is not None:
                actual, shape = f"frame[{buffer.slot + 1}]", code.source(buffer.shape)
                code.slots[buffer.slot + 1] = None
                code.lines.append(f"if {actual} != {shape}: {code.refer(_misfit(buffer))}({actual}, {shape})")
        for check in segment.checks:
            a, b = code.name(check.a), code.name(check.b)
            code.lines.append(
                f"if {_RELATIONS[check.relation].format(a, b)}: {code.refer(_failed(check))}({a}, {b})"
            )
        bases = {
            buffer: (str(at), "0") for at, buffer in enumerate(segment.inputs + segment.outputs, FIRST_ARRAY)
        }
        end = "0"
        for region in segment.layout:
            bases |= dict.fromkeys(region, (str(ARENA), end))
            largest = code.name(apply("max", *dict.fromkeys(buffer.bytes for buffer in region), 0))
            code.lines.append(f"end{len(bases)} = ({end} + {largest} + {CACHE_LINE - 1}) & -{CACHE_LINE}")
            end = f"end{len(bases)}"
        plans = [self._plan(launch, code) for launch in segment.launches]
        words = []
        for launch, plan in zip(segment.launches, plans, strict=True):
            pairs = "".join(f"({self._pointer(pointer, bases, code)}), " for pointer in launch.pointers)
            words.append(f"*encode({self._address(launch.kernel)}, {plan}[1], ({pairs}), {plan}[0])")
        scratch = f"max([0, {', '.join(f'{plan}[2]' for plan in dict.fromkeys(plans))}])"
        shapes = code.source([buffer.shape for buffer in segment.outputs])
        code.lines.append(f"encode = {code.refer(encode_step)}")
        fill: Any = code.function(f"{code.refer(Filled)}([{', '.join(words)}], {end}, {scratch}, {shapes})")
        return Linked(segment, fill, list(code.slots))

    def _plan(self, launch: Launch, code: SizeCode) -> str:
        named = (f"{name}={code.source(value)}" for name, value in launch.keywords.items())
        arguments = ", ".join([str(self.options.threads), *map(code.source, launch.arguments), *named])
        elements = code.name(launch.elements)

        def call() -> str:
            plan = lru_cache(maxsize=2)(launch.plan)  # From token to token, few of a decoder's sizes change.
            return f"{code.refer(plan)}({arguments}) if {elements} else {code.refer(_IDLE)}"

        return code.assign((launch.kernel, arguments, elements), call)

    def _pointer(self, pointer: Pointer, bases: dict[Buffer, tuple[str, str]], code: SizeCode) -> str:
        buffer, offset = pointer
        base, start = bases.get(buffer) or (str(ABSOLUTE), str(address_of(self._place(buffer))))
        return f"{base}, {start}" + (
            f" + {code.name(offset * buffer.type.dtype.itemsize)}" if offset != 0 else ""
        )

    def _address(self, kernel: Kernel) -> int:
        if kernel not in self.code:
            self.code[kernel] = compile_kernel(kernel, self.options.target)
        return self.code[kernel].address

    def _place(self, buffer: Buffer) -> Array:
        """A constant where native code can read it. The buffer lets go of the original."""
        if buffer not in self._placed:
            source = placed = np.asarray(buffer.constant)
            if buffer.pack is not None:
                placed = buffer.pack(source, self.weights)
            elif source.nbytes <= _LARGEST_COPIED_CONSTANT or not source.flags.c_contiguous:
                placed = self.weights.take(source.nbytes).view(source.dtype).reshape(source.shape)
                placed[...] = source
            self._placed[buffer] = buffer.constant = placed
            buffer.pack = None
            if source.nbytes > _LARGEST_COPIED_CONSTANT // 4:
                release_pages(source)
        return self._placed[buffer]


def _failed(check: Check) -> Callable[[int, int], None]:
    def fail(a: int, b: int) -> None:
        raise IrcError(f"{check.labels[-1].text}: {check.message.format(a, b)}")

    return fail


def _misfit(buffer: Buffer) -> Callable[[tuple[int, ...], tuple[int, ...]], None]:
    def fail(actual: tuple[int, ...], needed: tuple[int, ...]) -> None:
        raise IrcError(f"{buffer.origin} has the shape {list(actual)}, but the model needs {list(needed)}")

    return fail
