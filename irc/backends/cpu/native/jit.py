"""Turn kernels into machine code in this process."""

import ctypes
import hashlib
import itertools
import os
import threading
from functools import cache
from typing import Any, Protocol
from weakref import WeakValueDictionary

from llvmlite import binding

from irc.backends.cpu.native.builder import Builder
from irc.backends.cpu.native.cache import cached
from irc.backends.cpu.native.target import Target
from irc.core.errors import UnsupportedError


class Kernel(Protocol):
    """A hashable description of a function. Equal kernels must emit the same code."""

    def emit(self, b: Builder) -> None: ...


class Code:
    """A linked kernel. Its `address` is valid for as long as this object lives."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self.address: int = library["entry"]


_linked: WeakValueDictionary[tuple[Kernel, Target], Code] = WeakValueDictionary()
_library_numbers = itertools.count()

# A child must not inherit a compiler that another thread was in the middle of using.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def compile_kernel(kernel: Kernel, target: Target) -> Code:
    """The code of `kernel`: already linked, or from the cache on disk, or compiled now."""
    with _lock:
        code = _linked.get((kernel, target))
        if code is None:
            if not target.runs_here:
                raise UnsupportedError(f"this machine cannot run code for the target {target!r}")
            text = llvm_text(kernel, target)
            key = hashlib.sha256(f"{binding.llvm_version_info}{tuple(target)}{text}".encode()).hexdigest()
            image = cached(key, lambda: _machine(target).emit_object(_parse(text, target)))
            code = _linked[kernel, target] = _link(image)
        return code


def llvm_text(kernel: Kernel, target: Target) -> str:
    b = Builder(target)
    kernel.emit(b)
    return b.text()


def assembly(kernel: Kernel, target: Target) -> str:
    """The kernel's instructions for any target, also one that cannot run here."""
    with _lock:
        return str(_machine(target).emit_assembly(_parse(llvm_text(kernel, target), target)))


def _parse(text: str, target: Target) -> Any:
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = target.triple, str(_machine(target).target_data)
    module.verify()  # The code generator aborts the process on what this reports as an exception.
    return module


@cache
def _machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The default linker cannot place the small code model's sections within reach of one another.
    linker = binding.create_lljit_compiler(use_jit_link=True)
    # A daemon thread may still be in generated code while the interpreter tears its modules down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    return linker


def _link(image: bytes) -> Code:
    library = binding.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol("entry")
    return Code(library.link(_linker(), f"kernel{next(_library_numbers)}"))
