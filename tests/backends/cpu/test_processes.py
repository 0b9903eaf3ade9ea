"""Threads, forks, signals and quotas."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import irc
from irc import ops
from irc._system.processor import usable_cores
from tests.backends.cpu.checking import graph


def rotation(x="i64[n]", steps="i64[]"):
    """Each step reads what all of the last one's tasks wrote, so any overlap of steps shows."""

    def step(i="i64[]", go="boolean[]", x="i64[?]"):
        return [go, ops.Slice(x, [-1], [-(2**62)], [-1]) + 1]

    return ops.Loop(steps, True, [x], graph(step), 1).outputs


def check(threads, count=60_000):
    values = np.arange(count)
    assert_array_equal(irc.compile(graph(rotation), threads=threads)([values, 101])[0], values[::-1] + 101)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("count", [0, 3, 200_000])
def test_every_task_runs_before_the_next_step(threads, count):
    check(threads, count)


def printed_by(script):
    start = (
        "import os, signal, sys, threading, time\nfrom tests.backends.cpu.test_processes import *\nif True:"
    )
    command = [sys.executable, "-c", start + script]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_fork_during_another_threads_compilation():
    assert printed_by("""
        threading.Thread(target=check, args=[2]).start()
        time.sleep(0.01)
        if (child := os.fork()) == 0:
            check(2)
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """) == ["7"]


def test_an_endless_loop_is_interrupted_and_the_process_exits_beside_a_busy_thread():
    assert printed_by("""
        run = irc.compile(graph(rotation), threads=2)
        threading.Thread(target=run, args=[[np.arange(60_000), -1]], daemon=True).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            run([np.arange(3), -1])
        except KeyboardInterrupt:
            print(*run([np.arange(3), 1])[0])
    """) == ["3", "2", "1"]


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("4:cpu,cpuacct:/gone", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_default_threads_follow_a_quota(membership, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    texts = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
