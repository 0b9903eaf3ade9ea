"""What this machine's processor can do, and how much of it the process may use."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from irc._system.pages import ExecutablePages, system_function

SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)
_MACHINE = ("aarch64" if "ARM64" in sys.version else "x86_64") if sys.platform == "win32" else os.uname()[4]
ARCHITECTURE = "aarch64" if _MACHINE == "arm64" else _MACHINE

CPUID = bytes.fromhex("53 4989c8 418b00 418b4808 0fa2 418900 41895804 41894808 4189500c 5b c3")
"""Runs `cpuid` on the four words at rcx, which stand for eax, ebx, ecx and edx.

rcx is the first argument on Windows and the fourth elsewhere, so pass the address as both.
"""
XGETBV = bytes.fromhex("31c9 0f01d0 c3")
"""Returns the mask of the registers that the system saves. It faults unless `OSXSAVE` is set."""


class X86Flag(NamedTuple):
    leaf: int
    subleaf: int
    word: int
    bit: int
    registers: int = 0
    """What `XGETBV` must include."""
    linux_request: tuple[int, ...] = ()
    """A system call that must succeed before a process uses the feature."""


class ArmFlag(NamedTuple):
    """A feature as each system names it."""

    linux_bit: int
    windows_number: int
    macos_name: str


_YMM, _ZMM, _TILES = 0x06, 0xE6, 0x60000
_REQUEST_TILES = (158, 0x1023, 18)  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
OSXSAVE = X86Flag(1, 0, 2, 27)
HWCAP = 16
FLAGS: dict[str, X86Flag | ArmFlag] = {
    "sse2": X86Flag(1, 0, 3, 26),
    "avx": X86Flag(1, 0, 2, 28, _YMM),
    "fma": X86Flag(1, 0, 2, 12, _YMM),
    "f16c": X86Flag(1, 0, 2, 29, _YMM),
    "avx2": X86Flag(7, 0, 1, 5, _YMM),
    "bmi": X86Flag(7, 0, 1, 3),
    "bmi2": X86Flag(7, 0, 1, 8),
    "avxvnni": X86Flag(7, 1, 0, 4, _YMM),
    "avx512f": X86Flag(7, 0, 1, 16, _ZMM),
    "avx512dq": X86Flag(7, 0, 1, 17, _ZMM),
    "avx512bw": X86Flag(7, 0, 1, 30, _ZMM),
    "avx512vl": X86Flag(7, 0, 1, 31, _ZMM),
    "avx512vnni": X86Flag(7, 0, 2, 11, _ZMM),
    "avx512bf16": X86Flag(7, 1, 0, 5, _ZMM),
    "amx-tile": X86Flag(7, 0, 3, 24, _TILES, _REQUEST_TILES),
    "amx-int8": X86Flag(7, 0, 3, 25, _TILES),
    "neon": ArmFlag(1, 19, "hw.optional.neon"),
    "dotprod": ArmFlag(20, 43, "hw.optional.arm.FEAT_DotProd"),
}
"""By LLVM's names."""


@cache
def has_feature(name: str) -> bool:
    flag = FLAGS[name]
    if isinstance(flag, ArmFlag):
        return ARCHITECTURE == "aarch64" and _has_arm_flag(flag)
    is_there = ARCHITECTURE == "x86_64" and _is_set(flag) and flag.registers & ~_saved_registers() == 0
    if is_there and flag.linux_request and SYSTEM == "linux":
        return bool(system_function("syscall", *[ctypes.c_long] * 4)(*flag.linux_request) == 0)
    return is_there


def _is_set(flag: X86Flag) -> bool:
    return bool(_cpuid(flag.leaf, flag.subleaf)[flag.word] >> flag.bit & 1)


@cache
def _cpuid(leaf: int, subleaf: int) -> list[int]:
    code, words = ExecutablePages(CPUID), (ctypes.c_uint32 * 4)(leaf, 0, subleaf, 0)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(code.address)(*[words] * 4)
    return list(words)


@cache
def _saved_registers() -> int:
    code = ExecutablePages(XGETBV)
    return int(ctypes.CFUNCTYPE(ctypes.c_uint32)(code.address)()) if _is_set(OSXSAVE) else 0


def _has_arm_flag(flag: ArmFlag) -> bool:
    if SYSTEM == "windows":
        is_present = system_function("IsProcessorFeaturePresent", ctypes.c_int, ctypes.c_uint32)
        return bool(is_present(flag.windows_number))
    if SYSTEM == "macos":
        answer, size = ctypes.c_int(0), ctypes.c_size_t(4)
        ask = system_function("sysctlbyname", ctypes.c_int, *[ctypes.c_void_p] * 5)
        ask(flag.macos_name.encode(), ctypes.byref(answer), ctypes.byref(size), None, None)
        return bool(answer.value)
    return bool(system_function("getauxval", ctypes.c_ulong, ctypes.c_ulong)(HWCAP) >> flag.linux_bit & 1)


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that the process may run on, or fewer if a container's quota pays for fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([allowed, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for the process's control groups and those above them, in either version of cgroups."""
    try:
        memberships = (root / "proc/self/cgroup").read_text("utf-8", "replace").splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if not controllers:
            mount, names = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # A group that is not mounted here, or the quota "max".
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    yield quota / period
