"""The system's threads, which share the tasks of one kernel at a time.

Each thread owns a contiguous share of a step's tasks and takes them from the front, so that it meets the
same data in one step as in the last. A thread with nothing left steals from the back of the others' shares.
A step therefore never waits for a thread that has not started, as happens on an oversubscribed machine.
Workers start when a process first needs them, which also gives a forked child its own.
"""

from enum import IntEnum

from irc.backends.cpu.codegen import Builder, Pointer, Value, i1, i32, i64, u8
from irc.backends.cpu.machine import system
from irc.backends.cpu.machine.routines import (
    Routine,
    load_atomic,
    store_atomic,
    swap_if,
    try_lock,
    update_atomic,
)

SPINS = 1024
"""How often a waiting thread polls before it starts to yield its core."""
YIELDS = 4096
"""How often an idle worker yields before it sleeps."""
MAX_TASKS = (1 << 31) - 1
_LINE_PAIR = 128


class Shared(IntEnum):
    """The words of a pool. Those that are written at different times lie on different lines."""

    THREADS, STOP, ALLOCATION, STARTED_IN = range(4)
    LOCK = 16
    EPOCH, FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_STRIDE = range(32, 37)
    UNFINISHED, ERROR = 48, 49
    SEATS = 64


class Seat(IntEnum):
    """The words that each thread has, after the shared ones. Seat 0 is the caller's."""

    SHARE = 0  # The next task in the low half, and the end of the share in the high half.
    ASLEEP, POOL, NUMBER, THREAD, SEMAPHORE = range(16, 21)
    SIZE = 32


@Routine
def open_pool(b: Builder, threads: Value) -> Pointer:
    """A pool of which each caller is one of the threads, or 0."""
    allocation = system.allocate_words(b, threads * Seat.SIZE + (Shared.SEATS + _LINE_PAIR // 8))
    with b.when(allocation.eq(0)):
        b.leave(0)
    pool = ((allocation + (_LINE_PAIR - 1)) & -_LINE_PAIR).as_pointer(i64)
    pool[Shared.THREADS], pool[Shared.ALLOCATION] = threads, allocation
    return pool


@Routine
def close_pool(b: Builder, pool: Pointer) -> None:
    with b.when(pool[Shared.STARTED_IN].eq(system.process_id(b))):
        update_atomic("xchg", pool + Shared.STOP, 1)
        _wake(b, pool)
        for number in b.range(1, pool[Shared.THREADS]):
            seat = _seat(pool, number)
            with b.when(seat[Seat.THREAD].ne(0)):
                system.join_thread(b, seat[Seat.THREAD])
            system.close_semaphore(b, seat + Seat.SEMAPHORE)
    system.free(b, pool[Shared.ALLOCATION])


def run_tasks(
    pool: Pointer,
    process: Value,
    function: Value,
    arguments: Pointer,
    tasks: Value,
    scratch: Value,
    stride: Value,
) -> Value:
    """Run a kernel, and give the highest code of its tasks. Thread t has `scratch + t * stride`."""
    b = pool.b
    error, in_parallel = b.variable(b.value(0)), b.variable(b.value(0, i1))
    with b.when((tasks > 1) & (pool[Shared.THREADS] > 1)):
        in_parallel.value = try_lock(pool + Shared.LOCK, process)
    for parallel in b.either(in_parallel.value):
        if parallel:
            with b.when(pool[Shared.STARTED_IN].ne(process)):
                _start_workers(b, pool)
                pool[Shared.STARTED_IN] = process
            pool[Shared.FUNCTION], pool[Shared.ARGUMENTS] = function, arguments.as_integer()
            pool[Shared.SCRATCH], pool[Shared.SCRATCH_STRIDE] = scratch, stride
            error.value = _run_in_parallel(b, pool, tasks)
            store_atomic(pool + Shared.LOCK, 0)
        else:  # Also when another caller has the pool.
            for task in b.range(tasks):
                code = b.call_address(function.as_pointer(u8), arguments, task, scratch)
                error.value = error.value.at_least(code)
    return error.value


def _start_workers(b: Builder, pool: Pointer) -> None:
    """As many as the system allows. The share of a missing one is stolen."""
    for number in b.range(pool[Shared.THREADS]):
        seat = _seat(pool, number)
        seat[Seat.SHARE], seat[Seat.ASLEEP] = 0, 0  # A parent may have forked in the middle of a step.
        seat[Seat.POOL], seat[Seat.NUMBER] = pool.as_integer(), number
    for number in b.range(1, pool[Shared.THREADS]):
        seat = _seat(pool, number)
        system.open_semaphore(b, seat + Seat.SEMAPHORE)
        seat[Seat.THREAD] = system.start_thread(b, b.function(_serve), seat)


@Routine
def _serve(b: Builder, seat: Pointer) -> None:
    pool = seat[Seat.POOL].as_pointer(i64)
    seen = b.variable(load_atomic(pool + Shared.EPOCH))

    def idle() -> Value:
        return load_atomic(pool + Shared.EPOCH).eq(seen.value) & load_atomic(pool + Shared.STOP).eq(0)

    with b.repeat(lambda: load_atomic(pool + Shared.STOP).eq(0)):
        _work(b, pool, seat[Seat.NUMBER])
        polls = b.variable(b.value(0))
        with b.repeat(idle):
            polls.value += 1
            _back_off(b, polls.value)
            with b.when(polls.value > SPINS + YIELDS):
                update_atomic("xchg", seat + Seat.ASLEEP, 1)
                # Whoever clears the flag decides: if a waker did, its post has to be consumed.
                sleeps = b.variable(idle())
                with b.when(~sleeps.value):
                    sleeps.value = update_atomic("xchg", seat + Seat.ASLEEP, 0).eq(0)
                with b.when(sleeps.value):
                    system.wait(b, seat + Seat.SEMAPHORE)
        seen.value = load_atomic(pool + Shared.EPOCH)


def _run_in_parallel(b: Builder, pool: Pointer, tasks: Value) -> Value:
    threads = pool[Shared.THREADS]
    pool[Shared.UNFINISHED], pool[Shared.ERROR] = tasks, 0
    for thread in b.range(threads):
        first, end = ((tasks * edge + threads - 1) // threads for edge in (thread, thread + 1))
        store_atomic(_seat(pool, thread) + Seat.SHARE, (end << 32) + first)
    update_atomic("add", pool + Shared.EPOCH, 1)
    _wake(b, pool)
    _work(b, pool, 0)
    polls = b.variable(b.value(0))
    with b.repeat(lambda: load_atomic(pool + Shared.UNFINISHED).ne(0)):
        polls.value += 1
        _back_off(b, polls.value)
    return pool[Shared.ERROR]


@Routine
def _work(b: Builder, pool: Pointer, me: Value) -> None:
    """Run tasks until none is left to claim. The step is read after a claim, which keeps it from ending."""
    threads, finished, word = pool[Shared.THREADS], b.variable(b.value(0)), b.variable(b.value(0))
    for distance in b.range(threads):
        share, own = _seat(pool, (me + distance) % threads) + Seat.SHARE, distance.eq(0)
        word.value = load_atomic(share)
        with b.repeat(lambda: (word.value & 0xFFFFFFFF) < (word.value >> 32)):
            with b.when(swap_if(share, word.value, word.value + own.select(1, -1 << 32))):
                task = own.select(word.value & 0xFFFFFFFF, (word.value >> 32) - 1)
                scratch = pool[Shared.SCRATCH] + me * pool[Shared.SCRATCH_STRIDE]
                kernel = pool[Shared.FUNCTION].as_pointer(u8)
                code = b.call_address(kernel, pool[Shared.ARGUMENTS], task, scratch)
                with b.when(code.ne(0)):
                    update_atomic("max", pool + Shared.ERROR, code)
                finished.value += 1
            word.value = load_atomic(share)
    with b.when(finished.value > 0):
        update_atomic("sub", pool + Shared.UNFINISHED, finished.value)


def _wake(b: Builder, pool: Pointer) -> None:
    for thread in b.range(1, pool[Shared.THREADS]):
        asleep = _seat(pool, thread) + Seat.ASLEEP
        with b.when(load_atomic(asleep).ne(0)), b.when(update_atomic("xchg", asleep, 0).ne(0)):
            system.post(b, _seat(pool, thread) + Seat.SEMAPHORE)


def _back_off(b: Builder, polls: Value) -> None:
    for spins in b.either(polls < SPINS):
        if not spins:
            system.yield_core(b)
        elif b.target.is_x86:
            b.call_void("llvm.x86.sse2.pause")
        else:
            b.call_void("llvm.aarch64.isb", b.value(15, i32))


def _seat(pool: Pointer, thread: Value) -> Pointer:
    return pool + Shared.SEATS + thread * Seat.SIZE
