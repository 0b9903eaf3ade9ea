"""What the commands print, and how they end: with a status and a message, not a traceback."""

import argparse
import errno
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TextIO

from irc.cli.plugins import blaming_plugins
from irc.core.errors import IrcError


def run_command(
    command: Callable[[argparse.Namespace], int], parser: argparse.ArgumentParser, argv: Sequence[str] | None
) -> int:
    def show_warning(message: Warning | str, *_: Any) -> None:
        note(f"{parser.prog}: warning: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected text must read back as a .irc file.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    args = parser.parse_args(argv)
    try:
        with warnings.catch_warnings(), blaming_plugins(args.plugin):
            warnings.showwarning = show_warning  # type: ignore[assignment]
            return command(args)
    except (IrcError, MemoryError) as error:
        note(f"{parser.prog}: error: {str(error) or 'out of memory'}")
        return 2
    except KeyboardInterrupt:
        return 130


def show(text: object) -> None:
    """Print a result."""
    _print(text, sys.stdout)


def note(text: object) -> None:
    """Print a report."""
    _print(text, sys.stderr)


def _print(text: object, stream: TextIO | None) -> None:
    """When the reader, such as `head`, has had enough, the work goes on: files and the status still count."""
    if stream is None:
        return
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second for a closed pipe.
            raise IrcError(f"cannot print: {error.strerror}") from None
