"""Joins ELF objects into one stretch of machine code that runs at the start of any page.

The code has no writable data. It reaches each function of the system through a stub, whose address the
loader fills in, so running it needs neither LLVM nor the system's linker.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from irc.backends.cpu.runtime.image import Code
from irc.backends.cpu.target import Target

_SYMBOLS, _RELOCATIONS, _ALLOCATED, _GLOBAL = 2, 4, 2, 1
_X86_STUB = bytes.fromhex("ff2502000000 cccc")  # jmp [rip + 2]
_ARM_STUB = bytes.fromhex("50000058 00021fd6")  # ldr x16, [pc + 8]; br x16
_RELATIVE_WORDS = (2, 4, 261)  # R_X86_64_PC32, R_X86_64_PLT32, R_AARCH64_PREL32
_ARM_BRANCHES = (282, 283)  # JUMP26, CALL26
_ARM_PAGE = 275  # ADR_PREL_PG_HI21
_ARM_PAGE_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
"""ADD_ABS_LO12_NC and LDST*_ABS_LO12_NC, each with the shift by which the instruction scales."""


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Relocation(NamedTuple):
    kind: int
    place: int
    symbol: int | str
    """An offset in the code, or the name of a function that lies outside the object."""
    addend: int


def link(objects: Iterable[bytes], target: Target) -> Code:
    text, exports, imports = bytearray(), dict[str, int](), dict[str, int]()
    relocations = [found for content in objects for found in _place(content, text, exports)]
    stubs: dict[str, int] = {}
    for name in (r.symbol for r in relocations if isinstance(r.symbol, str) and r.symbol not in exports):
        if name not in stubs:
            stubs[name] = _append(text, (_X86_STUB if target.is_x86 else _ARM_STUB) + bytes(8), 16)
            imports[name] = len(text) - 8
    offsets = exports | stubs
    for kind, place, symbol, addend in relocations:
        destination = (offsets[symbol] if isinstance(symbol, str) else symbol) + addend
        word = _relocated(kind, int.from_bytes(text[place : place + 4], "little"), place, destination)
        text[place : place + 4] = (word & 0xFFFFFFFF).to_bytes(4, "little")
    return Code(memoryview(bytes(text)), exports, imports)


def _append(text: bytearray, content: bytes, alignment: int) -> int:
    text += bytes(-len(text) % max(alignment, 1)) + content
    return len(text) - len(content)


def _place(content: bytes, text: bytearray, exports: dict[str, int]) -> list[_Relocation]:
    """Add an object's sections to `text` and its functions to `exports`."""
    table, count = struct.unpack_from("<40xQ12xH", content)
    sections = [_Section(*struct.unpack_from("<IIQQQQIIQQ", content, table + 64 * n)) for n in range(count)]
    bodies = [content[section.offset : section.offset + section.size] for section in sections]
    starts = {
        number: _append(text, bodies[number], section.alignment)
        for number, section in enumerate(sections)
        if section.flags & _ALLOCATED
    }
    [listing] = [number for number, section in enumerate(sections) if section.kind == _SYMBOLS]
    names, symbols = bodies[sections[listing].link], list[int | str]()
    for at, info, home, value in struct.iter_unpack("<IBxHQ8x", bodies[listing]):
        name = names[at : names.index(0, at)].decode()
        symbols.append(starts[home] + value if home in starts else name)
        if home in starts and info >> 4 == _GLOBAL:
            exports[name] = starts[home] + value
    return [
        _Relocation(kind, starts[section.info] + offset, symbols[symbol], addend)
        for section, body in zip(sections, bodies, strict=True)
        if section.kind == _RELOCATIONS and section.info in starts
        for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", body)
    ]


def _relocated(kind: int, word: int, place: int, destination: int) -> int:
    if kind in _RELATIVE_WORDS:
        return destination - place
    if kind in _ARM_BRANCHES:
        return word | ((destination - place) >> 2) & 0x3FFFFFF
    if kind == _ARM_PAGE:
        pages = (destination >> 12) - (place >> 12)
        return word | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    if kind in _ARM_PAGE_OFFSETS:
        return word | ((destination & 0xFFF) >> _ARM_PAGE_OFFSETS[kind]) << 10
    raise NotImplementedError(f"the ELF relocation {kind}")
