"""Turns LLVM text into object code, on all cores."""

import ctypes
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any

from irc.backends.cpu.cache import cached_object, key
from irc.backends.cpu.codegen.builder import Definition
from irc.backends.cpu.target import Target

_VENDORS = {"linux": "unknown-linux-gnu", "windows": "pc-windows-msvc", "macos": "apple-macosx11"}


def module_text(definitions: Iterable[Definition], exports: Mapping[str, str] | None = None) -> str:
    """One module. With `exports`, which maps functions to their public names, all others are private."""
    own = {definition.name: definition for definition in definitions}
    declarations = {line: None for definition in own.values() for line in definition.declarations}
    for callee in (callee for definition in own.values() for callee in definition.callees):
        if callee.name not in own:
            declarations[f"declare hidden i64 @{callee.name}{callee.text.partition(')')[0]})"] = None
    heads = {name: f"{'hidden' if exports is None else 'internal'} i64 @{name}" for name in own}
    heads |= {name: f"dllexport i64 @{public}" for name, public in (exports or {}).items()}
    return "\n".join([*(f"define {heads[name]}{own[name].text}" for name in own), *declarations, ""])


def linkable_object(text: str, target: Target) -> bytes:
    """ELF on every system, for irc's own linker. Only Windows on x86 has a calling convention of its own."""
    is_win64 = target.system == "windows" and target.is_x86
    triple = "x86_64-pc-windows-msvc-elf" if is_win64 else _triple(target._replace(system="linux"))
    return cached_object(key(triple, text), lambda: _emit(text, triple, as_object=True))


def system_object(text: str, target: Target) -> bytes:
    """ELF, COFF or Mach-O, for the linker of the target's system."""
    return _emit(text, _triple(target), as_object=True)


def assembly(text: str, target: Target) -> str:
    return _emit(text, _triple(target), as_object=False).decode()


def _triple(target: Target) -> str:
    return f"{target.architecture}-{_VENDORS[target.system]}"


def _emit(text: str, triple: str, *, as_object: bool) -> bytes:
    """Each call has its own context and machine, and disposes of them, so none waits for a finalizer."""
    with ExitStack() as stack:
        binding = _binding()
        machine = binding.Target.from_triple(triple).create_target_machine(
            opt=2, reloc="pic", codemodel="small"
        )
        stack.enter_context(machine)
        layout = str(stack.enter_context(machine.target_data))
        context = stack.enter_context(binding.create_context())
        header = f'target triple = "{triple}"\ntarget datalayout = "{layout}"\n'
        module = stack.enter_context(binding.parse_assembly(header + text, context))
        module.verify()  # The code generator aborts the process on what this reports as an exception.
        return _generate(binding.ffi, machine, module, as_object)


def _generate(ffi: Any, machine: Any, module: Any, as_object: bool) -> bytes:
    """llvmlite takes one lock around all its calls, which LLVM does not need for separate contexts."""
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, int(as_object), error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


_starting = threading.Lock()


def _binding() -> Any:
    with _starting:
        return _started()


@cache
def _started() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding
