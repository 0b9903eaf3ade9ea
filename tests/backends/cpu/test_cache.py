import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irc
from irc import ops
from irc.backends.cpu import cache, executable
from irc.backends.cpu.compiler import Compiler
from irc.backends.cpu.runtime.container import Encoded
from tests.backends.cpu.checking import graph, weights

ONE, TWO = cache.key(1), cache.key(2)


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("IRC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_an_object_is_kept_until_it_is_damaged(empty, damage):
    cache.store_object(ONE, b"first")
    assert cache.stored_object(ONE) == b"first"
    [path] = empty.glob("objects/*")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.stored_object(ONE) is None
    cache.store_object(ONE, b"second")
    assert cache.stored_object(ONE) == b"second"


def test_an_object_under_another_name_is_not_used(empty):
    cache.store_object(ONE, b"first")
    (empty / f"objects/{ONE}.o").rename(empty / f"objects/{TWO}.o")
    assert cache.stored_object(TWO) is None


def test_a_folder_that_cannot_be_made_keeps_nothing(empty):
    empty.write_text("a file is in the way")
    cache.store_object(ONE, b"first")
    assert cache.stored_object(ONE) is None


def test_writers_may_race(empty):
    content = bytes(range(256)) * 1000

    def stored_and_read(n):
        cache.store_object(cache.key(n // 4), content)
        return cache.stored_object(cache.key(n // 4))

    misses = {None} if sys.platform == "win32" else set()  # There an open file is replaced in two steps.
    with ThreadPoolExecutor(4) as writers:
        assert set(writers.map(stored_and_read, range(40))) - misses == {content}
    assert len(list(empty.glob("objects/*.o"))) == 10


def test_the_least_recently_used_go_and_other_files_stay(empty, monkeypatch):
    monkeypatch.setenv("IRC_CACHE_MB", "1")
    paths = [empty / f"objects/{cache.key(n)}.o" for n in range(6)]
    for n, path in enumerate(paths):
        cache.store_object(cache.key(n), bytes(300_000))
        os.utime(path, (n, n))
        (empty / "objects/notes.txt").write_text("mine")
        cache.mark_used(paths[0])
    assert [path.exists() for path in paths] == [True, False, False, False, True, True]
    assert (empty / "objects/notes.txt").exists()


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Whole programs go to an empty cache, and each compilation is counted."""
    counted, image = [], Compiler.image
    monkeypatch.setattr(cache, "program_path", lambda *parts: tmp_path / f"{cache.key(*parts)}.ircx")
    monkeypatch.setattr(Compiler, "image", lambda *arguments: counted.append(1) or image(*arguments))
    return counted


def test_a_program_is_compiled_again_only_after_a_change(compilations, tmp_path):
    x, changed = weights(3, 8), weights(8, 8)
    changed[5, 5] += 1

    def count(matrix, op=ops.Relu, **options):
        function = graph(lambda x="f32[n, 8]": op(x @ matrix))
        expected = irc.compile(function, "interpreter")([x])[0]
        np.testing.assert_allclose(irc.compile(function, **options)([x])[0], expected, atol=1e-6)
        return len(compilations)

    assert [count(weights(8, 8)), count(weights(8, 8), threads=1)] == [1, 1]
    assert [count(changed), count(changed, ops.Abs), count(changed, level=1), count(changed)] == [2, 3, 4, 4]
    for path in tmp_path.glob("*.ircx"):
        path.unlink()
        path.write_bytes(b"damaged")
    assert [count(changed), count(changed)] == [5, 5]


def full_disk(*_):
    raise OSError(errno.ENOSPC, "no space left")


@pytest.mark.parametrize(
    ("fault", "files", "count"),
    [(None, 1, 1), ((cache, "replacing"), 0, 1), ((Encoded, "write"), 0, 2)],
    ids=["none", "before the write", "in the write"],
)
def test_weights_that_move_to_the_cache_outlast_its_faults(
    compilations, monkeypatch, tmp_path, fault, files, count
):
    monkeypatch.setattr(executable, "_WORTH_MOVING", 0)
    if fault:
        monkeypatch.setattr(*fault, full_disk)
    run, x = irc.compile(graph(lambda x="f32[n, 8]": x @ weights(8, 8))), weights(3, 8)
    assert (len(list(tmp_path.glob("*.ircx"))), len(compilations)) == (files, count)
    np.testing.assert_allclose(run([x])[0], x @ weights(8, 8), atol=1e-6)


def test_variants_share_their_weights(compilations):
    def build(x="f32[n, m, 64]", y="f32[k, 64]"):
        target = ops.Concat([ops.Gather(ops.ShapeOf(x), [1, 0], 0), [64]], axis=0)
        matrix = ops.Constant(weights(64, 64))
        return [ops.Reshape(ops.Relu(x @ matrix), target, special_zero=True), y @ matrix]

    for _ in range(2):
        run = irc.compile(graph(build))
        run([np.zeros((0, 0, 64), np.float32), weights(2, 64)])
        first, *others = ({id(blob) for blob in entry.blobs.values() if blob} for entry in run._entries)
        assert others and all(blobs == first for blobs in others)
    assert len(compilations) == 2
