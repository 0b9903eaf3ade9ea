"""The CPU backend: native code, generated once for all input shapes.

A Function becomes a `program` of plain data by `lowering`. `scheduling` fits that to a `target`, with kernels
from `loops` and `kernels`, whose code `codegen` writes. `machine` turns the result into a table of commands,
and holds the native code that walks one. `compiler` runs these stages for each of a model's `variants`, and
gives an image, which `runtime` loads and calls. `executable` keeps images in the `cache`, and `saving` writes
one as a file or a C library.
"""

from typing import Any

__all__ = ["CpuExecutable"]


def __getattr__(name: str) -> Any:
    """Loading a saved program passes through this package, and must not import the graph."""
    if name != "CpuExecutable":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from irc.backends.cpu.executable import CpuExecutable

    return CpuExecutable
