"""Mapped files: what they outlast, and what they notice."""

import os
import sys

import pytest

from irc._system.files import replacing
from irc._system.mapping import mapped


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "data").write_bytes(b"old" * 3000)
    os.utime(path, (0, 0))
    return path


def test_a_mapping_outlasts_the_replacement_of_its_file(path):
    views = []
    for content in (b"new", b"newer"):
        views.append(mapped(path))
        with replacing(path) as [stream]:
            stream.write(content)
    assert [bytes(view) for view in views] == [b"old" * 3000, b"new"] and path.read_bytes() == b"newer"
    assert all(view.readonly and not view.obj.has_changed() for view in views)


def test_an_empty_file_has_no_bytes(path):
    path.write_bytes(b"")
    assert len(mapped(path)) == 0


@pytest.mark.parametrize("content", [b"new" * 3000, b""], ids=["same size", "emptied"])
def test_writing_in_place_is_noticed_or_kept_out(content, path):
    view = mapped(path)
    if sys.platform == "win32":
        with pytest.raises(OSError):
            path.write_bytes(content)
    else:
        path.write_bytes(content)
        assert view.obj.has_changed()


@pytest.mark.skipif(not os.path.isdir("/dev/fd") or sys.platform == "win32", reason="counts descriptors")
def test_many_mappings_take_few_descriptors_and_give_them_back(path):
    before = len(os.listdir("/dev/fd"))
    views = [mapped(path) for _ in range(300)]
    assert len(os.listdir("/dev/fd")) <= before + 32
    path.write_bytes(b"")
    assert all(view.obj.has_changed() for view in views)
    del views
    assert len(os.listdir("/dev/fd")) <= before
