import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from irc.backends.cpu.native import Failure, Table, address_of, compile_kernel, encode_step, host, i64


@dataclass(frozen=True)
class Shift:
    """after[task] = before[task + 1, wrapped] + 1, by way of scratch memory. Fails on a negative value."""

    def emit(self, b):
        before, after, count = b.pointer(i64), b.pointer(i64), b.integer()
        slots = b.scratch.cast(i64)
        for slot in b.range(8):
            slots[slot] = before[(b.task + 1) % count]
        b.fail_if(slots[7] < 0, 5)
        after[b.task] = slots[0] + 1


def shifted(values, steps, threads, times=None):
    """Each step reads what all of the last one's tasks wrote, so any overlap of steps shows."""
    code, count = compile_kernel(Shift(), host()), len(values)
    arrays, scratch = np.array([values, values]), np.zeros((threads, 8), np.int64)
    words = []
    for step in range(steps):
        words += encode_step(
            code.address, count, [(0, 8 * count * (side % 2)) for side in (step, step + 1)], [count]
        )
    bases = np.array([address_of(arrays)])
    return (
        Table(words, steps, threads, address_of(scratch), 64, times).run(address_of(bases))
        or arrays[steps % 2]
    )


def check(threads, count=50, steps=300):
    values = np.arange(count) * 1000
    np.testing.assert_array_equal(shifted(values, steps, threads), np.roll(values, -steps) + steps)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("count", [0, 1, 3, 500])
def test_every_task_runs_before_the_next_step(threads, count):
    check(threads, count)


def test_several_callers_share_a_pool():
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(check, [2] * 20))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_failure_stops_the_run_and_names_its_step(threads):
    assert shifted([0, 0, 0, -9], 5, threads) == Failure(step=0, code=5)
    assert shifted([0, 2**63 - 2, 0, 0], 5, threads) == Failure(step=2, code=5)
    check(threads)


def test_steps_are_timed_on_request():
    times = np.zeros(3, np.int64)
    shifted(range(5000), 3, 2, times)
    assert (times > 0).all()


def test_sleep_fork_interrupt_and_exit():
    script = """if True:
        import os, signal, sys, threading, time
        from tests.backends.cpu.native.test_steps import check
        check(2)
        time.sleep(0.1)
        check(2)
        if (child := os.fork()) == 0:
            check(2)
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        def forever():
            while True:
                check(2)
        threading.Thread(target=forever, daemon=True).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            forever()
        except KeyboardInterrupt:
            check(2)
            print("interrupted")
    """
    root = Path(__file__).parents[4]
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=root, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout.split()) == (0, ["7", "interrupted"]), done.stderr
