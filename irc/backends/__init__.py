"""Ways to run a Function."""

from typing import Any, Literal

from irc.backends.executable import Executable, Outputs
from irc.backends.interpreter import Interpreter
from irc.core.errors import IrcError, expect, unknown_name
from irc.core.function import Function

__all__ = ["Executable", "Outputs", "compile"]


def compile(
    function: Function,
    backend: Literal["cpu", "interpreter"] = "cpu",
    *,
    threads: int | None = None,
    **options: Any,
) -> Executable:
    """Make `function` ready to run. It stays unchanged.

    "cpu" optimizes a copy and generates native code; "interpreter" runs exactly the given graph.
    """
    expect(function, Function, "the first argument of compile")
    if backend == "cpu":
        from irc.backends.cpu import CpuExecutable

        return CpuExecutable(function, threads=threads, **options)
    if backend != "interpreter":
        raise unknown_name("backend", backend, ["cpu", "interpreter"])
    if options:
        raise IrcError(f"the interpreter has no option {next(iter(options))}")
    return Interpreter(function)
