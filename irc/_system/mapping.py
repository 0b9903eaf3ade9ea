"""Mapping files read-only, and noticing when one is then written in place.

A mapping outlasts the renaming, removal and `replacing` of its file. Windows lets nobody write to the
file meanwhile. Elsewhere a writer changes the mapped bytes, and reading past a new end kills the process,
so ask `has_changed` first.
"""

import errno
import mmap
import os
import sys
import weakref
from pathlib import Path

from irc._system.files import open_replaceable

_MOST_DESCRIPTORS = 32
"""Of 256 that a process gets on macOS. Further files are watched by name, and so not after a rename."""

_live: "set[weakref.ref[Mapping]]" = set()  # A WeakSet cannot be listed while another thread adds to it.


class Mapping(mmap.mmap):
    """A whole file. It is unmapped when the last view of it is gone."""

    path: Path
    _status: os.stat_result
    _descriptor: int | None = None

    def has_changed(self) -> bool:
        try:
            now = os.stat(self.path if self._descriptor is None else self._descriptor)
        except OSError:
            return False
        was = self._status
        return os.path.samestat(now, was) and (now.st_size, now.st_mtime_ns) != (was.st_size, was.st_mtime_ns)


def mapped(path: str | os.PathLike[str], *, read_below: int = 1) -> memoryview:
    """The bytes of a file, read-only. One of less than `read_below` bytes is copied into memory."""
    with open_replaceable(Path(path)) as stream:
        status = os.fstat(stream.fileno())
        if status.st_size < max(read_below, 1):
            return memoryview(stream.read())
        try:
            mapping = _map(stream.fileno(), status.st_size)
        except OSError as error:
            if error.errno != errno.ENODEV:  # Some file systems cannot map.
                raise
            return memoryview(stream.read())
        mapping.path, mapping._status = Path(path).absolute(), status
        if sys.platform != "win32" and len(_live) < _MOST_DESCRIPTORS:
            mapping._descriptor = os.dup(stream.fileno())
            weakref.finalize(mapping, os.close, mapping._descriptor)
    _live.add(weakref.ref(mapping, _live.discard))
    return memoryview(mapping)


def live_mappings() -> list[Mapping]:
    return [mapping for reference in list(_live) if (mapping := reference()) is not None]


def _map(descriptor: int, size: int) -> Mapping:
    if sys.platform == "win32":
        return Mapping(descriptor, size, access=mmap.ACCESS_READ)
    # Before Python 3.13 an `mmap` of a file keeps a descriptor, so the file is laid over one of no file.
    import ctypes
    from ctypes import c_int, c_int64, c_size_t, c_void_p

    mapping = Mapping(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    view = (c_void_p * 16)()  # Room for a Py_buffer, which starts with the address.
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(mapping), view, 0)
    address, fixed = view[0], 0x10
    ctypes.pythonapi.PyBuffer_Release(view)
    system_map = ctypes.CDLL(None, use_errno=True).mmap
    system_map.argtypes, system_map.restype = (c_void_p, c_size_t, c_int, c_int, c_int, c_int64), c_void_p
    if system_map(address, size, mmap.PROT_READ, mmap.MAP_SHARED | fixed, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapping
