"""Turns LLVM text into object code."""

import ctypes
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from functools import cache
from typing import Any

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


def linkable_triple(target: Target) -> str:
    """ELF on every system, for irc's own linker. Only Windows on x86 has a calling convention of its own."""
    is_win64 = target.system == "windows" and target.is_x86
    return "x86_64-pc-windows-msvc-elf" if is_win64 else _triple(target._replace(system="linux"))


def system_object(text: str, target: Target) -> bytes:
    """ELF, COFF or Mach-O, for the linker of the target's system."""
    return _emit(text, _triple(target), as_object=True)


def assembly(text: str, target: Target) -> str:
    return _emit(text, _triple(target), as_object=False).decode()


def _triple(target: Target) -> str:
    return f"{target.architecture}-{_VENDORS[target.system]}"


def _emit(text: str, triple: str, *, as_object: bool) -> bytes:
    with closing(Module(text, triple)) as module, closing(Generator()) as generator:
        generator.run(module, as_object=as_object)
        return module.code()


class Module:
    """Parsed text in a context of its own. Close it: a finalizer would take llvmlite's lock anywhere."""

    def __init__(self, text: str, triple: str) -> None:
        self.triple, self.buffer, self.error = triple, None, "it was not compiled"
        header = f'target triple = "{triple}"\ntarget datalayout = "{_layout(triple)}"\n'
        with ExitStack() as stack:
            context = stack.enter_context(_binding().create_context())
            self.parsed = stack.enter_context(_binding().parse_assembly(header + text, context))
            self.parsed.verify()  # The code generator aborts the process on what this raises.
            self._owned = stack.pop_all()

    def code(self) -> bytes:
        if not self.buffer:
            raise RuntimeError(self.error)
        llvm = _binding().ffi.lib
        return ctypes.string_at(
            llvm.LLVMPY_GetBufferStart(self.buffer), llvm.LLVMPY_GetBufferSize(self.buffer)
        )

    def close(self) -> None:
        buffer, self.buffer = self.buffer, None
        if buffer:
            _binding().ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        self._owned.close()


class Generator:
    """LLVM's code generator, for one thread at a time. Setting it up costs as much as a small kernel."""

    def __init__(self) -> None:
        self._machines: dict[str, Any] = {}

    def run(self, module: Module, *, as_object: bool = True) -> None:
        """llvmlite takes one lock around all its calls, which LLVM does not need for separate contexts."""
        if module.triple not in self._machines:
            self._machines[module.triple] = _machine(module.triple)
        ffi = _binding().ffi
        emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        with ffi.OutputString() as error:
            module.buffer = emit(self._machines[module.triple], module.parsed, int(as_object), error)
            if error:
                module.error = str(error)

    def close(self) -> None:
        for machine in self._machines.values():
            machine.close()


def _machine(triple: str) -> Any:
    return _binding().Target.from_triple(triple).create_target_machine(opt=2, reloc="pic", codemodel="small")


@cache
def _layout(triple: str) -> str:
    with _machine(triple) as machine, machine.target_data as layout:
        return str(layout)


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
