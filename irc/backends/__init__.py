"""Ways to run a Function: the `interpreter`, and native code for the `cpu`.

`executable` has what a caller sees of both, `demands` what a Function asks of its feeds, and `variables` what
it says of its state. `plugins` is the base of other people's backends. `splitting` divides a Function among
several, and `together` runs the parts.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from irc._system.collector import collecting_rarely
from irc._system.forks import holding_off_forks
from irc.backends.executable import Executable, Outputs
from irc.backends.plugins import Backend
from irc.core.errors import IrcError, expect

if TYPE_CHECKING:
    from irc.core.function import Function

__all__ = ["Backend", "Executable", "Outputs", "compile", "load_compiled"]


@holding_off_forks()
@collecting_rarely()
def compile(
    function: Function,
    backend: str | Backend | Sequence[str | Backend] = "cpu",
    *,
    threads: int | None = None,
    carry: Mapping[str, str] | None = None,
    **options: Any,
) -> Executable:
    """Make `function` ready to run. It stays unchanged.

    "cpu" optimizes a copy and generates native code; "interpreter" runs exactly the given graph.
    With a list of backends, each node goes to the first that accepts it, unless its `device` names one.
    `carry` maps outputs to the inputs that they feed at the next call, and makes variables of them.
    """
    from irc.core.function import Function

    expect(function, Function, "the first argument of compile")
    if carry is not None:
        from irc.passes.carry import carried

        function = carried(function, carry)
    if backend == "cpu":
        from irc.backends.cpu.executable import CpuExecutable

        return CpuExecutable(function, threads=threads, **options)
    if backend != "interpreter":
        from irc.backends.together import SplitExecutable

        listed = list(backend) if isinstance(backend, list | tuple) else [backend]
        return SplitExecutable(function, listed, options | ({} if threads is None else {"threads": threads}))
    if options:
        raise IrcError(f"the interpreter has no option {next(iter(options))}")
    from irc.backends.interpreter import Interpreter

    return Interpreter(function)


@holding_off_forks()
def load_compiled(path: str | os.PathLike[str], *, threads: int | None = None) -> Executable:
    """Open a `.ircx` file. It holds machine code, so trust it as you would a library."""
    from irc.backends.cpu.runtime.saved import SavedModel

    return SavedModel(path, threads)
