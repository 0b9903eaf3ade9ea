"""Run one kernel with every array against a page that faults."""

import ctypes
import math
import mmap
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from irc._system.pages import system_function
from irc.backends.cpu.codegen import Plan, Target, define, f32, stored_as
from irc.backends.cpu.codegen.builder import closure
from irc.backends.cpu.codegen.llvm import assembly, module_text
from irc.backends.cpu.codegen.objects import Objects
from irc.backends.cpu.kernels.tasks import aligned
from irc.backends.cpu.runtime.loading import loaded, words
from irc.backends.cpu.runtime.tensors import address_of
from irc.backends.cpu.target import named_target


def assembly_of(kernel, target):
    return assembly(module_text(closure([define(kernel, target)])), target)


@cache
def native(kernel, target):
    """The kernel as a function of (arguments, task, scratch)."""
    definition = define(kernel, target)
    with closing(Objects()) as objects:
        for part in closure([definition]):
            objects.request([part], target)
        code = objects.linked(closure([definition]), target)
    pages = loaded(code)
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(pages.address + code.exports[definition.name])
    function.pages = pages
    return function


def forbid(address, size):
    if sys.platform == "win32":
        protect = system_function("VirtualProtect", ctypes.c_int, *[ctypes.c_void_p] * 4)
        assert protect(address, size, 1, ctypes.byref(ctypes.c_int()))
    else:
        assert system_function("mprotect", ctypes.c_int, *[ctypes.c_void_p] * 3)(address, size, 0) == 0


def runnable(*names):
    targets = [pytest.param(named_target(name), id=name) for name in names if named_target(name).runs_here]
    return pytest.mark.parametrize("target", targets)


every_width = runnable("avx512", "avx2", "aarch64")


def guarded(array, at_end=True):
    """A copy of `array` that touches an inaccessible page at its end, or else at its start."""
    array = np.asarray(array)
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        forbid(address_of(memory) + offset, page)
    start = page + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run(kernel, plan, *arrays):
    """Run on guarded copies of the arrays, once against each end, and return the copies."""
    outcomes = []
    for at_end in (False, True):
        copies = [guarded(array, at_end) for array in arrays]
        scratch = guarded(np.full(aligned(plan.scratch), 0xFF, np.uint8), at_end)  # NaN until written.
        arguments = words([*map(address_of, copies), *plan.integers])
        for task in range(plan.tasks)[:: -1 if at_end else 1]:
            assert native(kernel, kernel.target)(ctypes.addressof(arguments), task, address_of(scratch)) == 0
        outcomes.append(copies)
    for first, second in zip(*outcomes, strict=True):
        assert first.tobytes() == second.tobytes(), "the result depends on the order of the tasks"
    return outcomes[0]


def packed(kernel, *weights):
    out = np.zeros(kernel.packed_bytes, np.uint8)
    kernel.pack(*weights, out)
    return out


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def blank(*shape):
    return np.full(shape, np.nan, np.float32)


def widened(array, extra):
    """`array` with NaN after each row, for a kernel that is given strides."""
    return np.concatenate([array, blank(*array.shape[:-1], extra)], axis=-1)


def leading_strides(array):
    """The strides, in elements, of a dense array's axes but the last. An axis of one entry broadcasts."""
    return tuple(
        math.prod(array.shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(array.shape[:-1])
    )


def assert_close(actual, expected, tolerance=5e-6):
    """Against the largest value: an f32 sum of n terms is off by about sqrt(n) 2^-24 of that."""
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


@dataclass(frozen=True)
class Residual:
    """An epilogue with an operand of each kind."""

    operands = ("full", "column", "scalar")
    types = (f32,) * 4

    def __call__(self, b, result, operands):
        full, column, scalar = operands
        return (result + full).at_least(0.0) * column + scalar

    @staticmethod
    def sample(rng, result):
        """Operands for `result`, and what they make of it."""
        full, column, scalar = floats(rng, *result.shape), floats(rng, result.shape[-1]), floats(rng, 1)
        return (full, column, scalar), np.maximum(result + full, 0) * column + scalar


class Map(NamedTuple):
    """Applies a function to arrays, `lanes` elements at a time under a mask."""

    target: Target
    function: Callable
    dtypes: tuple
    lanes: int

    def emit(self, b):
        *sources, output = (b.pointer(stored_as(dtype)) for dtype in self.dtypes)
        count = b.integer()
        for i in b.range(0, count, self.lanes):
            mask = b.first_lanes(count - i, self.lanes)
            result = self.function(*[(source + i).load(self.lanes, mask, 1) for source in sources])
            (output + i).store(result.cast(output.element), mask)


def mapped(target, function, dtype, *arrays, lanes=None):
    kernel = Map(target, function, (*[array.dtype for array in arrays], dtype), lanes or target.lanes)
    return run(kernel, Plan([len(arrays[0])], 1), *arrays, np.zeros(len(arrays[0]), dtype))[-1]
