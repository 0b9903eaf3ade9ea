"""No model loses its weights to the saving of another, to a kill, or to an export over its file."""

import itertools
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import irc
import irc.formats.onnx.reader
from irc import ops
from irc._system.files import replacing

SUFFIXES = {".onnx": ".onnx.data", ".xml": ".bin", ".irc": ".irc.bin"}
formats = pytest.mark.parametrize("suffix", SUFFIXES)
posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has links only for some users")
unlocked = pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody write to a mapped file")
pytestmark = pytest.mark.filterwarnings("ignore:.* needs ")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("weights", "onnx.reader", "onnx.tensors"):
        monkeypatch.setattr(f"irc.formats.{module}.READ_BYTES", 0)


def adding(value, size=20_000):
    x = ops.Parameter(irc.f32, [1], name="x")
    return irc.Function({"y": x + np.full(size, value, np.float32)}, [x])


def save(value, path):
    Path(path).parent.mkdir(exist_ok=True)
    irc.save(adding(value), path, **({"external_data": True} if Path(path).suffix == ".onnx" else {}))


def export(value, path, location):
    """As another tool would."""
    irc.save(adding(value), path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=location)


def run(function):
    return irc.compile(function, "interpreter")([np.zeros(1, np.float32)])[0][-1]


def value_of(path):
    return run(irc.load(path))


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
def test_an_earlier_version_keeps_its_data(keep):
    export(1, "m.onnx", "m.onnx.data")
    keep("m.onnx", "kept.onnx")
    for value in (2, 3):
        with pytest.warns(match=r"kept\.onnx needs m\.onnx\.data"):
            save(value, "m.onnx")
        assert (value_of("kept.onnx"), value_of("m.onnx")) == (1, value)
    assert sorted(Path().glob("*.data")) == [Path("m.onnx.1.data"), Path("m.onnx.data")]


def test_a_source_in_another_folder_keeps_its_data():
    Path("sub").mkdir()
    export(1, "m.onnx", "sub/out.onnx.data")
    assert value_of("m.onnx") == 1
    save(2, "sub/out.onnx")
    assert (value_of("m.onnx"), value_of("sub/out.onnx")) == (1, 2)


@pytest.mark.parametrize(
    ("location", "target"),
    [("m.bin", "m.xml"), ("m.irc.bin", "m.irc"), ("w.onnx", "w.onnx"), ("w.dot", "w.dot")],
)
def test_a_fixed_name_that_another_model_needs_is_refused(location, target):
    export(1, "m.onnx", location)
    with pytest.raises(irc.IrcError, match=rf"would replace {location}, which .*m\.onnx needs"):
        irc.save(irc.load("m.onnx"), target)
    assert value_of("m.onnx") == 1


@pytest.mark.parametrize(("first", "second"), [("m.irc", "m.irc.xml"), ("m.irc.xml", "m.irc")])
def test_two_formats_do_not_share_a_file(first, second):
    save(1, first)
    with pytest.raises(irc.IrcError, match="would replace"):
        save(2, second)


@formats
def test_a_model_replaces_itself_by_any_spelling(suffix):
    save(1, f"a/m{suffix}")
    function = irc.load(Path(f"a/m{suffix}").absolute())
    save(2, f"a/../a/m{suffix}")
    assert (run(function), value_of(f"a/m{suffix}")) == (1, 2)
    assert len(list(Path("a").glob("[!.]*"))) == 2


@formats
@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=posix)])
def test_weights_that_two_models_share_stay(link, suffix):
    save(1, f"a/m{suffix}")
    Path("b").mkdir()
    link(Path(f"a/m{SUFFIXES[suffix]}").absolute(), f"b/m{SUFFIXES[suffix]}")
    shutil.copy(f"a/m{suffix}", "b")
    save(2, f"b/m{suffix}")
    assert (value_of(f"a/m{suffix}"), value_of(f"b/m{suffix}")) == (1, 2)


@posix
@formats
@pytest.mark.parametrize("linked", [1, 2])
def test_saving_through_links_leaves_a_whole_model_at_both_ends(linked, suffix):
    save(1, f"a/m{suffix}")
    for ending in (suffix, SUFFIXES[suffix])[:linked]:
        os.symlink(f"a/m{ending}", f"m{ending}")
    assert value_of(f"m{suffix}") == 1
    save(2, f"m{suffix}")
    assert value_of(f"m{suffix}") == 2
    assert value_of(f"a/m{suffix}") == (2 if Path(f"m{suffix}").is_symlink() else 1)
    assert Path(f"m{suffix}").is_symlink() or (linked, suffix) == (1, ".onnx")


@posix
@formats
@pytest.mark.parametrize("has_weights", [False, True])
def test_a_download_cache_is_read_and_never_written(has_weights, suffix):
    save(1, f"snapshot/m{suffix}")
    for index, file in enumerate(sorted(Path("snapshot").iterdir())):
        (blob := Path(f"blobs/{index}/{index:064x}").absolute()).parent.mkdir(parents=True)
        file.rename(blob)
        file.symlink_to(blob)
    before = {blob: blob.read_bytes() for blob in Path("blobs").glob("*/*")}
    function = irc.load(f"snapshot/m{suffix}")
    assert run(function) == 1
    irc.save(function if has_weights else adding(1, size=1), f"snapshot/m{suffix}")
    assert value_of(f"snapshot/m{suffix}") == 1
    assert before == {blob: blob.read_bytes() for blob in Path("blobs").glob("*/*")}


def strip_digest(path):
    text = Path(path).read_text()
    start = text.index(" irc", text.index("<net "))
    Path(path).write_text(text[:start] + text[text.index(">", start) :])
    Path(path).with_suffix(".bin").write_bytes(Path(path).with_suffix(".bin").read_bytes()[:80_000])


def foreign(value, path):
    if Path(path).suffix == ".onnx":
        return export(value, path, f"{Path(path).name}.data")
    save(value, path)
    if Path(path).suffix == ".xml":
        strip_digest(path)


@formats
def test_a_kill_at_any_rename_leaves_the_old_model_or_the_new_one(suffix, monkeypatch):
    Path("live").mkdir()
    foreign(1, f"live/m{suffix}")
    replace, numbers, states = os.replace, itertools.count(), []

    def watched(source, target):
        replace(source, target)
        states.append(
            Path(shutil.copytree("live", f"state{next(numbers)}", ignore=shutil.ignore_patterns(".*")))
        )

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", watched)
        save(2, f"live/m{suffix}")
    assert len(states) >= 4
    for state in states:
        model = state / f"m{suffix}"
        again = Path(shutil.copytree(state, f"again{state}"))
        if model.exists():
            assert value_of(model) == 2
        else:
            with replacing(state / "other"), pytest.raises(irc.IrcError, match="under way"):
                irc.load(model)
            with pytest.warns(match="the old model is back"):
                assert value_of(model) == 1
            assert not list(state.glob("*.irc-old"))
        save(3, again / model.name)
        assert len(list(again.iterdir())) == 2 and value_of(again / model.name) == 3


@formats
def test_our_weights_beside_a_model_of_another_tool_are_refused(suffix):
    Path("a").mkdir()
    foreign(1, f"a/m{suffix}")
    save(2, f"m{suffix}")
    os.replace(f"m{SUFFIXES[suffix]}", f"a/m{SUFFIXES[suffix]}")
    with pytest.raises(irc.IrcError, match="belongs to another model"):
        irc.load(f"a/m{suffix}")


@formats
def test_weights_that_were_never_downloaded_are_named_as_such(suffix):
    save(1, f"m{suffix}")
    Path(f"m{SUFFIXES[suffix]}").write_text("version https://git-lfs.example/spec/v1\n")
    with pytest.raises(irc.IrcError, match="Git LFS pointer"):
        irc.load(f"m{suffix}")


@unlocked
@formats
@pytest.mark.parametrize("is_cut", [False, True])
def test_nothing_reads_weights_that_were_overwritten(is_cut, suffix):
    save(1, f"m{suffix}")
    os.utime(weights := Path(f"m{SUFFIXES[suffix]}"), (0, 0))
    function, other = irc.load(f"m{suffix}"), adding(5)
    interpreter = irc.compile(function, "interpreter")
    moved = weights.rename("moved")
    moved.write_bytes(b"" if is_cut else bytes(moved.stat().st_size))
    uses = [
        lambda: interpreter([np.zeros(1, np.float32)]),
        lambda: run(function.clone()),
        lambda: irc.compile(function),
        lambda: irc.optimize(function),
        lambda: irc.save(function, "out.onnx"),
        lambda: pickle.dumps(function),
        lambda: function.reshape({"x": [1]}),
        lambda: function.cut(),
        lambda: other.join(function, {}),
    ]
    for use in uses:
        with pytest.raises(irc.IrcError, match="was overwritten"):
            use()
    assert "Add" in str(function) and run(other) == 5


@posix
@formats
def test_the_longest_names_can_be_replaced(suffix):
    for value in (1, 2):
        save(value, path := "m" * 245 + suffix)
        assert value_of(path) == value


@formats
def test_a_small_model_does_not_depend_on_its_file(suffix, monkeypatch, tmp_path):
    monkeypatch.undo()
    save(1, tmp_path / f"m{suffix}")
    function = irc.load(tmp_path / f"m{suffix}")
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    assert run(function) == 1
