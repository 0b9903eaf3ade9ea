"""Run one kernel with every array against a page that faults."""

import ctypes
import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from irc.backends.cpu.native import (
    Plan,
    Table,
    Target,
    address_of,
    aligned,
    compile_kernel,
    encode_step,
    named_target,
    stored_as,
)

LIBC = ctypes.CDLL(None)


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
        assert LIBC.mprotect(ctypes.c_void_p(address_of(memory) + offset), ctypes.c_size_t(page), 0) == 0
    start = page + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run(kernel, plan, *arrays, threads=2):
    """Run on guarded copies of the arrays, once against each end, and return the copies."""
    code = compile_kernel(kernel, kernel.target)
    words = encode_step(code.address, plan.tasks, [(slot, 0) for slot in range(len(arrays))], plan.integers)
    outcomes = []
    for at_end, count in ((False, threads), (True, 1)):
        copies = [guarded(array, at_end) for array in arrays]
        stride = aligned(plan.scratch)
        scratch = guarded(np.full(stride * count, 0xFF, np.uint8), at_end)  # NaN until written.
        bases = np.array([address_of(copy) for copy in copies])
        assert Table(words, 1, count, address_of(scratch), stride).run(address_of(bases)) is None
        outcomes.append(copies)
    for first, second in zip(*outcomes, strict=True):
        assert first.tobytes() == second.tobytes(), "the result depends on the threads"
    return outcomes[0]


def packed(kernel, *weights, **options):
    out = np.zeros(kernel.packed_bytes, np.uint8)
    kernel.pack(*weights, out=out, **options)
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
