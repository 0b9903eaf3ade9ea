"""Warnings that point at the user's code, however deep in irc they arise."""

import sys
import warnings


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    level, frame = 1, sys._getframe()
    # contextlib's frames are those of irc's decorators.
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("irc", "contextlib"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
