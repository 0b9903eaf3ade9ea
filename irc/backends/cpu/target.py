"""The processors and systems that code is generated for."""

import os
from typing import NamedTuple

from irc._system.processor import ARCHITECTURE, SYSTEM, has_feature
from irc.core.errors import UnsupportedError, unknown_name

_SYSTEMS = ("linux", "windows", "macos")
_AVX2 = ("sse2", "avx", "avx2", "bmi", "bmi2", "f16c", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
PROCESSORS = {
    "sse2": ("x86-64", ("sse2",)),
    "avx2": ("x86-64-v3", _AVX2),
    "avxvnni": ("x86-64-v3", (*_AVX2, "avxvnni")),
    "avx512": ("x86-64-v4", _AVX512),
    "avx512vnni": ("x86-64-v4", (*_AVX512, "avx512vnni")),
    "avx512bf16": ("x86-64-v4", (*_AVX512, "avx512vnni", "avx512bf16")),
    "amx": ("x86-64-v4", (*_AVX512, "avx512vnni", "avx512bf16", "amx-tile", "amx-int8")),
    "aarch64": ("generic", ("neon",)),
    "aarch64dot": ("generic", ("neon", "dotprod")),
}
"""LLVM's name and the features of each. Later ones are better. Saved programs hold these names."""


class Target(NamedTuple):
    processor: str
    system: str = SYSTEM

    def __repr__(self) -> str:
        return f"{self.processor}-{self.system}"

    @property
    def cpu(self) -> str:
        return PROCESSORS[self.processor][0]

    @property
    def features(self) -> tuple[str, ...]:
        return PROCESSORS[self.processor][1]

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def is_x86(self) -> bool:
        return self.has("sse2")

    @property
    def architecture(self) -> str:
        return "x86_64" if self.is_x86 else "aarch64"

    @property
    def baseline(self) -> "Target":
        """What every processor of the architecture can run."""
        return Target("sse2" if self.is_x86 else "aarch64", self.system)

    @property
    def merit(self) -> int:
        return list(PROCESSORS).index(self.processor)

    @property
    def lanes(self) -> int:
        """The number of f32 in a vector register."""
        return 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.lanes < 16 else 32

    @property
    def runs_here(self) -> bool:
        return self.system == SYSTEM and self.processor in PROCESSORS and all(map(has_feature, self.features))


def named_target(name: str) -> Target:
    """A target such as "avx2" or "avx2-windows". Any of them compiles anywhere."""
    processor, _, system = name.partition("-")
    if processor not in PROCESSORS:
        raise unknown_name("target", processor, PROCESSORS)
    if system and system not in _SYSTEMS:
        raise unknown_name("system", system, _SYSTEMS)
    return Target(processor, system or SYSTEM)


def host() -> Target:
    """The best target for this machine, or the narrower one that the variable IRC_TARGET names."""
    if name := os.environ.get("IRC_TARGET"):
        if not (target := named_target(name)).runs_here:
            raise UnsupportedError(f"this machine cannot run code for {target!r}, which IRC_TARGET names")
        return target
    fitting = [target for target in map(Target, PROCESSORS) if target.runs_here]
    if not fitting or SYSTEM not in _SYSTEMS:
        raise UnsupportedError(f"irc has no code for {ARCHITECTURE} on {SYSTEM}; use the interpreter")
    return fitting[-1]
