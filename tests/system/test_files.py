"""Replacing files: whole or not at all, whenever the writer is stopped."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from irc._system import files
from irc._system.files import backup_of, replacing

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write(content, *paths):
    with replacing(*paths) as streams:
        for stream in streams:
            stream.write(content)


def stopped_writer(folder, stop):
    """Runs the statement `stop` with a draft open. The module is run by path, which spares importing irc."""
    code = f"import os, runpy, pathlib, signal\nreplacing = runpy.run_path({files.__file__!r})['replacing']\n"
    code += f"with replacing(pathlib.Path('a')): {stop}"
    return subprocess.run([sys.executable, "-B", "-c", code], cwd=folder).returncode


@pytest.fixture
def pair(tmp_path):
    write(b"old", *(paths := [tmp_path / "data", tmp_path / "model"]))
    return paths


def test_an_error_leaves_the_old_files_and_no_draft(pair, tmp_path):
    with pytest.raises(KeyError), replacing(*pair) as streams:
        streams[0].write(b"new")
        raise KeyError
    assert contents(tmp_path) == {"data": b"old", "model": b"old"}


def test_between_any_two_renames_a_set_is_whole_or_absent_with_backups(pair, tmp_path, monkeypatch):
    states, replace = [], os.replace

    def watched(source, target):
        replace(source, target)
        states.append({p.name: p.read_bytes() for p in tmp_path.glob("[!.]*")})

    monkeypatch.setattr(os, "replace", watched)
    write(b"new", *pair)
    assert len(states) >= 4
    for state in states:
        if "model" in state:
            assert state["model"] == state["data"]
        else:
            assert [state.get(backup_of(p).name, state.get(p.name)) for p in pair] == [b"old", b"old"]
    assert contents(tmp_path) == {"data": b"new", "model": b"new"}


@pytest.mark.parametrize("is_done", [False, True])
@pytest.mark.parametrize("failing", range(4))
def test_an_interrupted_commit_is_undone(failing, is_done, pair, tmp_path, monkeypatch):
    calls, replace = iter(range(100)), os.replace

    def flaky(source, target):
        fails = next(calls) == failing
        if is_done or not fails:
            replace(source, target)
        if fails:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", flaky)
    with pytest.raises(KeyboardInterrupt):
        write(b"new", *pair)
    assert contents(tmp_path) == {"data": b"old", "model": b"old"}


def test_the_next_writer_removes_abandoned_drafts_but_not_live_ones(tmp_path):
    stopped_writer(tmp_path, "os._exit(9)")
    assert len(contents(tmp_path)) == 1
    with replacing(tmp_path / "b") as [stream]:
        write(b"c", tmp_path / "c")
        stream.write(b"b")
    assert contents(tmp_path) == {"b": b"b", "c": b"c"}


@posix
def test_termination_leaves_no_draft_and_still_ends_the_process(tmp_path):
    assert stopped_writer(tmp_path, "signal.raise_signal(signal.SIGTERM)") == -signal.SIGTERM
    assert contents(tmp_path) == {}


@posix
def test_links_and_permissions_stay(tmp_path):
    write(b"old", real := tmp_path / "real")
    real.chmod(0o600)
    (link := tmp_path / "link").symlink_to(real)
    write(b"new", link)
    assert link.is_symlink() and real.read_bytes() == b"new" and real.stat().st_mode & 0o777 == 0o600


def test_a_folder_is_not_replaced(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(OSError, match="data is a folder"):
        write(b"new", tmp_path / "data", tmp_path / "model")
    assert list(map(Path.is_dir, tmp_path.iterdir())) == [True]
