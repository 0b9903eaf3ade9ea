"""Memory straight from the system, for data and for machine code, and the C functions that code calls."""

import ctypes
import mmap
import sys
import weakref
from contextlib import suppress
from ctypes import c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

_LIBRARIES: list[Any] = (
    [ctypes.CDLL(name) for name in ("ucrtbase", "kernel32", "ntdll")]
    if sys.platform == "win32"
    else [ctypes.CDLL(None)]
)


def address_of_function(name: str) -> int:
    """A function of the C library or of the system."""
    for library in _LIBRARIES:
        with suppress(AttributeError):
            return ctypes.cast(library[name], c_void_p).value or 0
    raise OSError(f"this system has no function {name}")


def system_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)(address_of_function(name))


def huge_pages(size: int) -> mmap.mmap:
    """Zeroed bytes that take memory only where they are touched, in huge pages where the system has them."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if sys.platform == "linux":
        with suppress(OSError):  # The kernel may have been built without them.
            pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


class ExecutablePages:
    """A copy of machine code that can run, at an `address` that is valid while this object lives."""

    def __init__(self, code: bytes) -> None:
        size = max(len(code), 1)
        self.address = _reserve(size)
        # A daemon thread may still be in the code when the interpreter exits.
        weakref.finalize(self, _release, self.address, size).atexit = False
        ctypes.memmove(self.address, code, len(code))
        _make_executable(self.address, size)


if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _EXECUTE_READ, _THIS_PROCESS = 0x3000, 0x8000, 4, 0x20, -1

    def _reserve(size: int) -> int:
        allocate = system_function("VirtualAlloc", c_void_p, c_void_p, c_size_t, c_uint32, c_uint32)
        if not (address := allocate(None, size, _COMMIT_AND_RESERVE, _READ_WRITE)):
            raise MemoryError
        return int(address)

    def _make_executable(address: int, size: int) -> None:
        protect = system_function("VirtualProtect", c_int, c_void_p, c_size_t, c_uint32, c_void_p)
        if not protect(address, size, _EXECUTE_READ, ctypes.byref(c_uint32())):
            raise OSError("this process may not make memory executable")
        flush = system_function("FlushInstructionCache", c_int, c_int64, c_void_p, c_size_t)
        flush(_THIS_PROCESS, address, size)

    def _release(address: int, size: int) -> None:
        system_function("VirtualFree", c_int, c_void_p, c_size_t, c_uint32)(address, 0, _RELEASE)

else:

    def _reserve(size: int) -> int:
        allocate = system_function("mmap", c_int64, c_void_p, c_size_t, c_int, c_int, c_int, c_int64)
        rights, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        if (address := allocate(None, size, rights, kind, -1, 0)) == -1:
            raise MemoryError
        return int(address)

    def _make_executable(address: int, size: int) -> None:
        """Linux brings the instruction cache up to date when it first maps a page for execution."""
        protect = system_function("mprotect", c_int, c_void_p, c_size_t, c_int)
        if protect(address, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError("this process may not make memory executable")
        if sys.platform == "darwin":
            system_function("sys_icache_invalidate", None, c_void_p, c_size_t)(address, size)

    def _release(address: int, size: int) -> None:
        system_function("munmap", c_int, c_void_p, c_size_t)(address, size)
