"""What generated code asks of Linux, Windows and macOS: memory, threads, time, files and features."""

from collections.abc import Iterable

from irc._system.processor import CPUID, FLAGS, HWCAP, OSXSAVE, XGETBV, ArmFlag, X86Flag
from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, f64, i1, i32, i64, u8, u16, u32
from irc.backends.cpu.machine.routines import Routine

HUGE_PAGE = 2 << 20
_LONGEST_WINDOWS_PATH = 1 << 15


def _call(b: Builder, name: str, *arguments: Index | Pointer) -> Value:
    """Each of the three systems passes any integer or address as a word. A C `int` must be cast to i32."""
    return b.call(name, i64, *map(b.word, arguments))


def _by_system(b: Builder, *, linux: str, windows: str, macos: str) -> str:
    return {"linux": linux, "windows": windows, "macos": macos}[b.target.system]


# Memory


@Routine
def allocate(b: Builder, size: Value) -> Value:
    """0 if there is none."""
    start = _call(b, "malloc", size)
    if b.target.system == "linux":
        with b.when(start.ne(0) & (size >= 2 * HUGE_PAGE)):
            first, use_huge_pages = (start + (HUGE_PAGE - 1)) & -HUGE_PAGE, 14
            _call(b, "madvise", first, (start + size - first) & -HUGE_PAGE, use_huge_pages)
    return start


def allocate_words(b: Builder, count: Index) -> Value:
    """Zeroed, or 0 if there are none."""
    return _call(b, "calloc", count, 8)


def free(b: Builder, start: Value | Pointer) -> None:
    _call(b, "free", start)


def copy(b: Builder, target: Value | Pointer, source: Value | Pointer, size: Index) -> None:
    _call(b, "memmove", target, source, size)


def clear(b: Builder, start: Value, size: Index) -> None:
    _call(b, "memset", start, 0, size)


# Threads


def process_id(b: Builder) -> Value:
    name = _by_system(b, linux="getpid", windows="GetCurrentProcessId", macos="getpid")
    return _call(b, name) & 0xFFFFFFFF


def start_thread(b: Builder, function: Pointer, argument: Pointer) -> Value:
    """Its handle, or 0 if the system has no more threads."""
    if b.target.system == "windows":
        return _call(b, "CreateThread", 0, 0, function, argument, 0, 0)
    handle = b.stack(i64, 1)
    return _call(b, "pthread_create", handle, 0, function, argument).cast(i32).eq(0).select(handle[0], 0)


def join_thread(b: Builder, handle: Value) -> None:
    if b.target.system == "windows":
        _call(b, "WaitForSingleObject", handle, 0xFFFFFFFF)
        _call(b, "CloseHandle", handle)
    else:
        _call(b, "pthread_join", handle, 0)


def yield_core(b: Builder) -> None:
    _call(b, _by_system(b, linux="sched_yield", windows="SwitchToThread", macos="sched_yield"))


def count_cores(b: Builder) -> Value:
    if b.target.system == "windows":
        every_group = 0xFFFF
        return _call(b, "GetActiveProcessorCount", every_group).cast(i32).cast(i64)
    if b.target.system == "macos":
        online_processors = 58
        return _call(b, "sysconf", online_processors)
    mask, count = b.stack(i64, 16), b.variable(b.value(0))
    with b.when(_call(b, "sched_getaffinity", 0, 8 * 16, mask).cast(i32).eq(0)):
        for word in b.range(16):
            count.value += b.intrinsic("ctpop", mask[word])
    return count.value


def open_semaphore(b: Builder, semaphore: Pointer) -> None:
    if b.target.system == "windows":
        semaphore[0] = _call(b, "CreateSemaphoreW", 0, 0, 1, 0)
    elif b.target.system == "macos":
        semaphore[0] = _call(b, "dispatch_semaphore_create", 0)
    else:
        _call(b, "sem_init", semaphore, 0, 0)


def close_semaphore(b: Builder, semaphore: Pointer) -> None:
    name = _by_system(b, linux="sem_destroy", windows="CloseHandle", macos="dispatch_release")
    _call(b, name, semaphore if b.target.system == "linux" else semaphore[0])


def wait(b: Builder, semaphore: Pointer) -> None:
    if b.target.system == "windows":
        _call(b, "WaitForSingleObject", semaphore[0], 0xFFFFFFFF)
    elif b.target.system == "macos":
        _call(b, "dispatch_semaphore_wait", semaphore[0], -1)
    else:
        with b.repeat(lambda: _call(b, "sem_wait", semaphore).cast(i32).ne(0)):
            pass  # A signal has interrupted it.


def post(b: Builder, semaphore: Pointer) -> None:
    if b.target.system == "windows":
        _call(b, "ReleaseSemaphore", semaphore[0], 1, 0)
    elif b.target.system == "macos":
        _call(b, "dispatch_semaphore_signal", semaphore[0])
    else:
        _call(b, "sem_post", semaphore)


# Time and chance


@Routine
def nanoseconds(b: Builder) -> Value:
    clock = b.stack(i64, 2)
    if b.target.system == "windows":
        _call(b, "QueryPerformanceCounter", clock)
        _call(b, "QueryPerformanceFrequency", clock + 1)
        return (clock[0].cast(f64) * 1e9 / clock[1].cast(f64)).cast(i64)
    monotonic = 6 if b.target.system == "macos" else 1
    _call(b, "clock_gettime", monotonic, clock)
    return clock[0] * 10**9 + clock[1]


def fill_with_entropy(b: Builder, word: Pointer) -> None:
    if b.target.system == "windows":
        _call(b, "rand_s", word)
        _call(b, "rand_s", word.cast(u32) + 1)
    else:
        _call(b, "getentropy", word, 8)


# Files


def map_file(b: Builder, path: Value, size: int) -> Value:
    """The address of a file's bytes, read-only, or 0 unless it has `size` of them. The path is UTF-8."""
    start = b.variable(b.value(0))
    if b.target.system == "windows":
        utf8, read, share_read_and_delete, existing, read_only, view_to_read = 65001, 1 << 31, 5, 3, 2, 4
        wide, actual = b.stack(u16, _LONGEST_WINDOWS_PATH), b.stack(i64, 1)
        wide[0], actual[0] = 0, -1
        _call(b, "MultiByteToWideChar", utf8, 0, path, -1, wide, _LONGEST_WINDOWS_PATH)
        file = _call(b, "CreateFileW", wide, read, share_read_and_delete, 0, existing, 0, 0)
        with b.when(file.ne(-1)):
            _call(b, "GetFileSizeEx", file, actual)
            with b.when(actual[0].eq(size)):
                section = _call(b, "CreateFileMappingW", file, 0, read_only, 0, 0, 0)
                start.value = _call(b, "MapViewOfFile", section, view_to_read, 0, 0, 0)
                _call(b, "CloseHandle", section)
            _call(b, "CloseHandle", file)
    else:
        for_reading, from_end, readable, shared = 0, 2, 1, 1
        descriptor = _call(b, "open", path, for_reading).cast(i32).cast(i64)
        with b.when(descriptor >= 0):
            with b.when(_call(b, "lseek", descriptor, 0, from_end).eq(size)):
                start.value = _call(b, "mmap", 0, size, readable, shared, descriptor, 0).at_least(0)
            _call(b, "close", descriptor)
    return start.value


def unmap_file(b: Builder, start: Value, size: int) -> None:
    if b.target.system == "windows":
        _call(b, "UnmapViewOfFile", start)
    else:
        _call(b, "munmap", start, size)


# The processor


def has_features(b: Builder, names: Iterable[str]) -> Value:
    """What `irc._system.processor.has_feature` says of them all."""
    present = b.value(1, i1)
    for flag in (FLAGS[name] for name in names):
        if isinstance(flag, ArmFlag):
            present &= _has_arm_flag(b, flag)
        else:
            present &= _is_set(b, flag) & (_saved_registers(b) & flag.registers).eq(flag.registers)
            if flag.linux_request and b.target.system == "linux":
                is_granted = b.variable(present)
                with b.when(present):
                    is_granted.value = _call(b, "syscall", *flag.linux_request).eq(0)
                present = is_granted.value
    return present


def _machine_code(b: Builder, code: bytes) -> Pointer:
    return b.data(code, _by_system(b, linux=".text.probe", windows=".text", macos="__TEXT,__text"))


def _is_set(b: Builder, flag: X86Flag) -> Value:
    words = b.stack(u32, 4)
    words[0], words[2] = flag.leaf, flag.subleaf
    b.call_address(_machine_code(b, CPUID), *[words] * 4)
    return (words[flag.word] & 1 << flag.bit).ne(0)


@Routine
def _saved_registers(b: Builder) -> Value:
    with b.when(~_is_set(b, OSXSAVE)):
        b.leave(0)
    return b.call_address(_machine_code(b, XGETBV))


def _has_arm_flag(b: Builder, flag: ArmFlag) -> Value:
    if b.target.system == "windows":
        return _call(b, "IsProcessorFeaturePresent", flag.windows_number).cast(u8).ne(0)
    if b.target.system == "macos":
        answer, size = b.stack(i32, 1), b.stack(i64, 1)
        answer[0], size[0] = 0, 4
        _call(b, "sysctlbyname", b.data(f"{flag.macos_name}\0".encode()), answer, size, 0, 0)
        return answer[0].ne(0)
    return (_call(b, "getauxval", HWCAP) & 1 << flag.linux_bit).ne(0)
