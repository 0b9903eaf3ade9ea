"""The CPU backend: native code, generated once for all input shapes."""

from irc.backends.cpu.executable import CpuExecutable

__all__ = ["CpuExecutable"]
