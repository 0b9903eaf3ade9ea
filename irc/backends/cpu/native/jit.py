"""Turn kernels into machine code in this process."""

import ctypes
import hashlib
import itertools
import os
import threading
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from llvmlite import binding

from irc.backends.cpu.native.builder import Builder, Kernel
from irc.backends.cpu.native.cache import cached
from irc.backends.cpu.native.target import Target
from irc.core.errors import UnsupportedError


class Code:
    """A linked kernel. Its `address` is valid for as long as this object lives."""

    def __init__(self, library: Any, callees: "list[Code]") -> None:
        self._library, self._callees = library, callees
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
            b = _built(kernel, target)
            text, callees = (
                b.text(),
                {name: compile_kernel(callee, target) for callee, name in b.callees.items()},
            )
            key = hashlib.sha256(f"{binding.llvm_version_info}{tuple(target)}{text}".encode()).hexdigest()
            image = cached(key, lambda: _machine(target).emit_object(_parse(text, target)))
            code = _linked[kernel, target] = _link(image, callees)
        return code


def llvm_text(kernel: Kernel, target: Target) -> str:
    return _built(kernel, target).text()


def assembly(kernel: Kernel, target: Target) -> str:
    """The instructions of a kernel and of those it calls, for any target, also one that cannot run here."""
    b = _built(kernel, target)
    with _lock:
        own = _machine(target).emit_assembly(_parse(b.text(), target))
    return "".join([own, *[assembly(callee, target) for callee in b.callees]])


def _built(kernel: Kernel, target: Target) -> Builder:
    b = Builder(target)
    kernel.emit(b)
    return b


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


def _link(image: bytes, callees: dict[str, Code]) -> Code:
    library = binding.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol("entry")
    for name, callee in callees.items():
        library.import_symbol(name, callee.address)
    return Code(library.link(_linker(), f"kernel{next(_library_numbers)}"), list(callees.values()))
