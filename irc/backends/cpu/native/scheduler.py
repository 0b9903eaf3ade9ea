"""The generated code that walks a table of steps and shares their tasks among threads.

Each thread owns a contiguous share of a step's tasks and takes them from the front, so that it meets the
same data in one step as in the last. A thread with nothing left steals from the back of the others' shares.
A step therefore never waits for a thread that has not started, as happens on an oversubscribed machine.
"""

import time
from dataclasses import dataclass
from enum import IntEnum

from irc.backends.cpu.native.builder import Builder
from irc.backends.cpu.native.types import address, i1, i32, i64, u8
from irc.backends.cpu.native.values import Index, Pointer, Value

SPINS = 1024
"""How often a waiting thread polls before it starts to yield its core."""
YIELDS = 4096
"""How often an idle worker yields before it sleeps."""
MAX_ARGUMENTS = 4096


class Shared(IntEnum):
    """The words of a pool's state. Those that are written at different times lie on different lines."""

    THREADS, ACQUIRE_LOCK, RELEASE_LOCK, STOP = range(4)
    BUSY = 16
    EPOCH, FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_STRIDE = range(32, 37)
    UNFINISHED, ERROR = 48, 49
    SEATS = 64


class Seat(IntEnum):
    """The words that each thread has, after the shared ones. Seat 0 is the caller's."""

    SHARE = 0  # The next task in the low half, and the end of the share in the high half.
    ASLEEP, LOCK = 16, 17
    SIZE = 32


@dataclass(frozen=True)
class Runner:
    """Runs the steps of a call. Returns 0, or the failing step's number times 2^32 plus its code.

    Its three parameters are the call's words, the pool's state as an integer, and the base addresses.
    """

    def emit(self, b: Builder) -> None:
        table = b.variable(b.pointer(i64))
        steps, scratch, scratch_stride, times = b.integers(4)
        pool, bases = b.task.as_pointer(i64), b.scratch.cast(i64)
        arguments = b.stack(i64, MAX_ARGUMENTS)
        for step in b.range(steps):
            function, tasks, pointers, integers = (table.value[field] for field in range(4))
            fields = table.value + 4
            for i in b.range(pointers):
                arguments[i] = bases[fields[2 * i]] + fields[2 * i + 1]
            for i in b.range(integers):
                arguments[pointers + i] = fields[2 * pointers + i]
            table.value = fields + (2 * pointers + integers)

            started = b.variable(b.value(0))
            with b.when(times.ne(0)):
                started.value = _nanoseconds(b)
            error, in_parallel = b.variable(b.value(0)), b.variable(b.value(0, i1))
            with b.when((tasks > 1) & (pool[Shared.THREADS] > 1)):
                in_parallel.value = _swap_if(pool + Shared.BUSY, 0, 1)
            for parallel in b.either(in_parallel.value):
                if parallel:
                    pool[Shared.FUNCTION], pool[Shared.ARGUMENTS] = function, arguments.as_integer()
                    pool[Shared.SCRATCH], pool[Shared.SCRATCH_STRIDE] = scratch, scratch_stride
                    error.value = _run_in_parallel(b, pool, tasks)
                    _store(pool + Shared.BUSY, 0)
                else:  # Also when another caller has the pool.
                    for task in b.range(tasks):
                        code = _call(function, arguments.as_integer(), task, scratch)
                        error.value = error.value.at_least(code)
            with b.when(error.value.ne(0)):
                b.leave((step << 32) + error.value)
            with b.when(times.ne(0)):
                times.as_pointer(i64)[step] += _nanoseconds(b) - started.value


@dataclass(frozen=True)
class Worker:
    """Serves a pool until it stops. Its parameters are the pool's state and the worker's seat."""

    def emit(self, b: Builder) -> None:
        pool, seat = b.arguments, _seat(b.arguments, b.task)
        seen = b.variable(_load(pool + Shared.EPOCH))
        with b.repeat(lambda: _load(pool + Shared.STOP).eq(0)):
            _work(b, pool, b.task)
            polls = b.variable(b.value(0))

            def idle() -> Value:
                return _load(pool + Shared.EPOCH).eq(seen.value) & _load(pool + Shared.STOP).eq(0)

            with b.repeat(idle):
                polls.value += 1
                _back_off(b, polls.value)
                with b.when(polls.value > SPINS + YIELDS):
                    _update("xchg", seat + Seat.ASLEEP, 1)
                    # Whoever clears the flag decides: if a waker did, its release has to be consumed.
                    sleeps = b.variable(idle())
                    with b.when(~sleeps.value):
                        sleeps.value = _update("xchg", seat + Seat.ASLEEP, 0).eq(0)
                    with b.when(sleeps.value):
                        acquire = pool[Shared.ACQUIRE_LOCK].as_pointer(u8)
                        b.instruction(i32, f"call i32 {acquire.name}({seat[Seat.LOCK]}, i32 1)")
            seen.value = _load(pool + Shared.EPOCH)


@dataclass(frozen=True)
class Stopper:
    """Makes the workers of a pool return. Its parameter is the pool's state."""

    def emit(self, b: Builder) -> None:
        _update("xchg", b.arguments + Shared.STOP, 1)
        _wake(b, b.arguments)


def _run_in_parallel(b: Builder, pool: Pointer, tasks: Value) -> Value:
    threads = pool[Shared.THREADS]
    pool[Shared.UNFINISHED], pool[Shared.ERROR] = tasks, 0
    for thread in b.range(threads):
        first, end = ((tasks * edge + threads - 1) // threads for edge in (thread, thread + 1))
        _store(_seat(pool, thread) + Seat.SHARE, (end << 32) + first)
    _update("add", pool + Shared.EPOCH, 1)
    _wake(b, pool)
    _work(b, pool, b.value(0))
    polls = b.variable(b.value(0))
    with b.repeat(lambda: _load(pool + Shared.UNFINISHED).ne(0)):
        polls.value += 1
        _back_off(b, polls.value)
    return pool[Shared.ERROR]


def _work(b: Builder, pool: Pointer, me: Value) -> None:
    """Run tasks until none is left to claim. The step is read after a claim, which keeps it from ending."""
    threads, finished, word = pool[Shared.THREADS], b.variable(b.value(0)), b.variable(b.value(0))
    for distance in b.range(threads):
        share, own = _seat(pool, (me + distance) % threads) + Seat.SHARE, distance.eq(0)
        word.value = _load(share)
        with b.repeat(lambda: (word.value & 0xFFFFFFFF) < (word.value >> 32)):
            with b.when(_swap_if(share, word.value, word.value + own.select(1, -1 << 32))):
                task = own.select(word.value & 0xFFFFFFFF, (word.value >> 32) - 1)
                scratch = pool[Shared.SCRATCH] + me * pool[Shared.SCRATCH_STRIDE]
                code = _call(pool[Shared.FUNCTION], pool[Shared.ARGUMENTS], task, scratch)
                with b.when(code.ne(0)):
                    _update("max", pool + Shared.ERROR, code)
                finished.value += 1
            word.value = _load(share)
    with b.when(finished.value > 0):
        _update("sub", pool + Shared.UNFINISHED, finished.value)


def _wake(b: Builder, pool: Pointer) -> None:
    for thread in b.range(1, pool[Shared.THREADS]):
        seat = _seat(pool, thread)
        with b.when(_load(seat + Seat.ASLEEP).ne(0)), b.when(_update("xchg", seat + Seat.ASLEEP, 0).ne(0)):
            b.statement(f"call void {pool[Shared.RELEASE_LOCK].as_pointer(u8).name}({seat[Seat.LOCK]})")


def _back_off(b: Builder, polls: Value) -> None:
    for spins in b.either(polls < SPINS):
        if not spins:
            b.call("sched_yield", i32)
        elif b.target.is_x86:
            b.call_void("llvm.x86.sse2.pause")
        elif b.target.has("neon"):
            b.call_void("llvm.aarch64.isb", b.value(15, i32))


def _nanoseconds(b: Builder) -> Value:
    clock = b.stack(i64, 2)
    b.call("clock_gettime", i32, b.value(time.CLOCK_MONOTONIC, i32), clock)
    return clock[0] * 10**9 + clock[1]


def _seat(pool: Pointer, thread: Value) -> Pointer:
    return pool + Shared.SEATS + thread * Seat.SIZE


def _call(function: Value, arguments: Value, task: Value, scratch: Value) -> Value:
    callee, words, memory = (integer.as_pointer(address) for integer in (function, arguments, scratch))
    return task.b.instruction(i64, f"call i64 {callee.name}({words}, {task}, {memory})")


def _load(word: Pointer) -> Value:
    return word.b.instruction(i64, f"load atomic i64, {word} seq_cst, align 8")


def _store(word: Pointer, value: Index) -> None:
    word.b.statement(f"store atomic {word.b.value(value)}, {word} release, align 8")


def _update(operation: str, word: Pointer, value: Index) -> Value:
    """Change a word atomically, and return what it held."""
    return word.b.instruction(i64, f"atomicrmw {operation} {word}, {word.b.value(value)} seq_cst")


def _swap_if(word: Pointer, expected: Index, value: Index) -> Value:
    b = word.b
    outcome = b.instruction(i64, f"cmpxchg {word}, {b.value(expected)}, {b.value(value)} seq_cst seq_cst")
    return b.instruction(i1, f"extractvalue {{i64, i1}} {outcome.name}, 1")
