"""What a user chooses about a compilation."""

import operator
from typing import Any, NamedTuple

from irc._system.processor import usable_cores
from irc.core.errors import IrcError, unknown_name

MAX_THREADS = 1024
_PRECISIONS = ("f32", "bf16")


class Options(NamedTuple):
    """What the code depends on, beside the model and the target. Threads are chosen when it is loaded."""

    precision: str = "f32"
    winograd: bool = True
    level: int = 2
    round_activations: bool | None = None


def checked_options(
    precision: str = "f32",
    winograd: bool = True,
    level: int = 2,
    round_activations: bool | None = None,
    **unknown: Any,
) -> Options:
    if unknown:
        raise unknown_name("option", next(iter(unknown)), ["threads", "carry", *Options._fields])
    if precision not in _PRECISIONS:
        raise unknown_name("precision", str(precision), _PRECISIONS)
    if level not in (0, 1, 2):
        raise IrcError(f"level must be the number 0, 1 or 2, not {level!r}")
    if round_activations not in (None, True, False):
        raise IrcError(f"round_activations must be None, True or False, not {round_activations!r}")
    rounds = None if round_activations is None else bool(round_activations)
    return Options(precision, bool(winograd), int(level), rounds)


def checked_threads(threads: Any) -> int:
    if threads is None:
        return min(usable_cores(), MAX_THREADS)
    if not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise IrcError(f"threads must be a number in 1..{MAX_THREADS}, not {threads!r}")
    return operator.index(threads)
