"""The processor that code is generated for."""

import os
from functools import cache
from typing import NamedTuple

from llvmlite import binding

from irc.core.errors import unknown_name


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    """LLVM's list, such as "+avx2,+fma,-avx512f"."""

    def __repr__(self) -> str:
        return f"<{self.cpu}, {self.lanes} lanes>"

    def has(self, feature: str) -> bool:
        return feature in _enabled(self.features)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def lanes(self) -> int:
        """The number of f32 in a vector register."""
        return 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.lanes < 16 else 32

    @property
    def runs_here(self) -> bool:
        here = _detect()
        return self.triple == here.triple and _enabled(self.features) <= _enabled(here.features)


@cache
def _enabled(features: str) -> frozenset[str]:
    return frozenset(feature[1:] for feature in features.split(",") if feature.startswith("+"))


@cache
def _detect() -> Target:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # Some systems do not tell, and the processor's name then implies them.
        features = ""
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def host() -> Target:
    """This machine, or the narrower target that the environment variable IRC_TARGET names."""
    name = os.environ.get("IRC_TARGET")
    return named_target(name) if name else _detect()


_AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
_NAMED = {
    "sse2": ("x86_64", "x86-64", "+sse2"),
    "avx2": ("x86_64", "x86-64-v3", _AVX2),
    "avxvnni": ("x86_64", "x86-64-v3", f"{_AVX2},+avxvnni"),
    "avx512": ("x86_64", "x86-64-v4", _AVX512),
    "avx512vnni": ("x86_64", "x86-64-v4", f"{_AVX512},+avx512vnni"),
    "avx512bf16": ("x86_64", "x86-64-v4", f"{_AVX512},+avx512vnni,+avx512bf16"),
    "aarch64": ("aarch64", "generic", "+neon"),
}


def named_target(name: str) -> Target:
    """A standard target. Any of them compiles anywhere; `runs_here` says whether its code can also run."""
    if name not in _NAMED:
        raise unknown_name("target", name, _NAMED)
    architecture, cpu, features = _NAMED[name]
    triple = _detect().triple
    if not triple.replace("arm64", "aarch64").startswith(architecture):
        triple = f"{architecture}-unknown-linux-gnu"
    return Target(triple, cpu, features)
