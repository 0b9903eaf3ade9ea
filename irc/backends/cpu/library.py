"""Writes a model as a C library: object code or a shared library, a header, and a file of weights."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np
import xxhash

from irc._system.crew import Crew
from irc._system.files import replacing
from irc._system.processor import ARCHITECTURE, SYSTEM
from irc.backends.cpu.codegen.builder import closure
from irc.backends.cpu.codegen.llvm import module_text, system_object
from irc.backends.cpu.compiler import Compiler
from irc.backends.cpu.machine.assembler import Assembly
from irc.backends.cpu.machine.door import Door, Part, WeightsFile
from irc.backends.cpu.runtime.tensors import is_dlpack
from irc.backends.cpu.target import Target
from irc.backends.cpu.variants import for_saving
from irc.backends.executable import Interface, Port
from irc.core.errors import IrcError, UnsupportedError

OBJECT_SUFFIXES, SHARED_SUFFIXES = (".o", ".obj"), (".so", ".dylib", ".dll")
_MAGIC, _LINE = b"irc weights\0", 64


def files_of(path: Path) -> tuple[Path, Path, Path]:
    return path.with_suffix(".weights"), path.with_suffix(".h"), path


def write_library(compiler: Compiler, path: Path, targets: Sequence[Target]) -> None:
    prefix, interface = re.sub(r"\W", "_", path.stem, flags=re.ASCII), compiler.interface
    is_shared = path.suffix.lower() in SHARED_SUFFIXES
    _check_request(prefix, interface, targets, is_shared)
    with closing(Crew()) as crew, compiler.showing_progress():
        found = _without_callbacks(
            compiler.assemblies(for_saving(compiler.source, takes_defaults=False), targets)
        )
        names = compiler.packed([assembly for _, assembly in found], crew)
    chunks, offsets = _laid_out(compiler.weights.blobs, [name for own in names for name in own])
    parts: dict[Target, list[Part]] = {}
    for (target, assembly), own in zip(found, names, strict=True):
        parts.setdefault(target, []).append(Part(assembly, [offsets[name] for name in own]))
    functions = Door(interface, parts, WeightsFile(sum(map(len, chunks)), _checksum(chunks))).functions()
    exports = {definition.name: f"{prefix}_{name}" for name, definition in functions.items()}
    code = system_object(module_text(closure(functions.values()), exports), targets[0])
    code = _linked(code, path.name) if is_shared else code
    with replacing(*files_of(path)) as [weights, header, library]:
        weights.writelines(chunks)
        header.write(_header(prefix, interface).encode())
        library.write(code)


def _check_request(prefix: str, interface: Interface, targets: Sequence[Target], is_shared: bool) -> None:
    if not prefix.isidentifier():
        raise IrcError("the name of a library starts its functions' names, so it cannot start with a digit")
    if len({target.baseline for target in targets}) > 1:
        raise IrcError("one library is for one architecture and one system")
    if is_shared and (targets[0].architecture, targets[0].system) != (ARCHITECTURE, SYSTEM):
        raise IrcError(
            f"irc cannot link for {targets[0]!r} here; write a .o file, and link that on the other side"
        )
    for port in (*interface.inputs, *interface.outputs):
        if not is_dlpack(port.element_type):
            raise UnsupportedError(f"a C library cannot pass {port}")


def _without_callbacks(found: Sequence[tuple[Target, Assembly]]) -> list[tuple[Target, Assembly]]:
    """The first variant must do without. A later one, for rare feeds, is left out if it cannot."""
    reasons = {f"\n  {step.labels[-1].text}: {step.reason}": None for step in found[0][1].fallbacks}
    if reasons:
        raise UnsupportedError(f"a C library cannot call Python, in which these ops run:{''.join(reasons)}")
    return [(target, assembly) for target, assembly in found if not assembly.fallbacks]


def _laid_out(
    blobs: Mapping[str, memoryview], names: Sequence[str]
) -> tuple[list[bytes | memoryview], dict[str, int]]:
    """The file's contents, and where each blob is. A digest in front tells it from any other such file."""
    head = _MAGIC + xxhash.xxh3_128_digest("".join(names).encode())
    chunks: list[bytes | memoryview] = [head.ljust(_LINE, b"\0")]
    offsets, end = {}, _LINE
    for name in dict.fromkeys(names):
        blob, whole = blobs[name], len(blobs[name]) // _LINE * _LINE
        chunks += blob[:whole], bytes(blob[whole:]) + bytes(-len(blob) % _LINE)
        offsets[name], end = end, end + whole + len(chunks[-1])
    return chunks, offsets


def _checksum(chunks: Sequence[bytes | memoryview]) -> int:
    return sum(int(np.frombuffer(chunk, "<u8").sum()) for chunk in chunks) % 2**64


def _linked(code: bytes, name: str) -> bytes:
    linker = shlex.split(os.environ.get("CC") or "cc", posix=SYSTEM != "windows")
    libraries = [] if SYSTEM == "windows" else ["-lm", "-lpthread"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.o").write_bytes(code)
        command = [*linker, "-shared", "-o", os.path.join(os.curdir, name), "code.o", *libraries]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError:
            raise IrcError(
                f"linking needs {linker[0]}; name a C compiler in CC, or write a .o file"
            ) from None
        if done.returncode:
            raise IrcError(f"{linker[0]} could not link the library: {done.stderr.strip()}")
        return Path(folder, name).read_bytes()


def _header(prefix: str, interface: Interface) -> str:
    def listed(ports: Sequence[Port]) -> str:
        texts = (json.dumps(str(port))[1:-1].replace("*", "\\u002a") for port in ports)
        return "".join(f"\n *   {at}: {text}" for at, text in enumerate(texts))

    inputs = [port for at, port in enumerate(interface.inputs) if at not in interface.defaults]
    template = Template(resources.files(__package__).joinpath("library.h").read_text("ascii"))
    sides = {"input": inputs, "output": interface.outputs, "variable": [v.port for v in interface.variables]}
    counts = {f"{side}_count": len(ports) for side, ports in sides.items()}
    lists = {f"{side}s": listed(ports) for side, ports in sides.items()}
    return template.substitute(counts | lists, net=prefix, NET=prefix.upper())
