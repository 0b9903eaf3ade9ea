from concurrent.futures import ThreadPoolExecutor

import pytest

from irc.backends.cpu.native.cache import cached, folder


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IRC_CACHE", str(tmp_path / "cache"))


def test_an_entry_is_built_once():
    assert cached("key", lambda: b"first") == cached("key", lambda: b"second") == b"first"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(damage):
    cached("key", lambda: b"first")
    (folder() / "key").write_bytes(damage((folder() / "key").read_bytes()))
    assert cached("key", lambda: b"second") == cached("key", lambda: b"third") == b"second"


def test_an_entry_under_another_name_is_not_used():
    cached("one", lambda: b"first")
    (folder() / "one").rename(folder() / "two")
    assert cached("two", lambda: b"second") == b"second"


def test_a_folder_that_cannot_be_made_only_costs_the_build(tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert [cached("key", lambda n=n: bytes([n])) for n in range(2)] == [b"\0", b"\1"]


def test_writers_may_race():
    content = bytes(range(256)) * 1000
    with ThreadPoolExecutor(4) as writers:
        assert all(writers.map(lambda n: cached(f"key{n // 4}", lambda: content) == content, range(40)))
    assert len(list(folder().iterdir())) == 10
