"""What the commands share: reading a model and feeds as the flags say, and ending without a traceback."""

import argparse
import os
import runpy
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import irc
from irc.core.element_type import Array
from irc.core.errors import IrcError, located
from irc.core.function import Function
from irc.passes import Pass, rule_pass
from irc.passes.base import PASSES
from irc.rewrite import Rule

_PROGRESS_DELAY = 1.0


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(command, description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"irc {irc.__version__}")
    group = parser.add_argument_group("reading the model")
    add = group.add_argument
    add(
        "--shape",
        action="append",
        default=[],
        metavar="'NAME[1..8,seq:1..512]'",
        help="fix or bound an input",
    )
    add(
        "--freeze-initializers", action="store_true", help="treat ONNX inputs that have defaults as constants"
    )
    add("--independent-dims", action="store_true", help="do not assume that equal names mean equal sizes")
    add("--from", action="append", default=[], dest="starts", metavar="TENSOR", help="make this an input")
    add("--to", action="append", default=[], dest="ends", metavar="TENSOR", help="make this an output")
    add(
        "--plugin", action="append", default=[], metavar="FILE.py", help="load your own ops, rules and passes"
    )
    return parser


def run_command(
    command: Callable[[argparse.Namespace], int], parser: argparse.ArgumentParser, argv: Any
) -> int:
    def show_warning(message: Warning | str, *_: Any) -> None:
        note(f"{parser.prog}: warning: {message}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning  # type: ignore[assignment]
            status = command(parser.parse_args(argv))
        sys.stdout.flush()
        return status
    except (IrcError, MemoryError) as error:
        note(f"{parser.prog}: error: {str(error) or 'out of memory'}")
        return 2
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130


def note(text: object) -> None:
    print(text, file=sys.stderr)


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[str], None]]:
    """Gives a function to call after each step. A bar appears on a terminal, if the work is long."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=" steps", delay=_PROGRESS_DELAY, leave=False) as bar:

        def advance(step: str) -> None:
            bar.set_postfix_str(step, refresh=False)
            bar.update()

        yield advance


def load_plugins(paths: Sequence[str]) -> list[Pass]:
    """Run each file. Its rules become a pass named after it; that and its own passes are returned."""
    found: list[Pass] = []
    for path in map(Path, paths):
        if not path.is_file():
            raise IrcError(f"{path}: there is no such plugin file")
        known = dict(PASSES)
        with located(path):
            defined = runpy.run_path(str(path), run_name=path.stem)
        added = [kind for name, kind in PASSES.items() if known.get(name) is not kind]
        taken = {rule for kind in PASSES.values() for rule in kind.rules}
        found += [kind() for kind in added]
        if rules := [value for value in defined.values() if isinstance(value, Rule) and value not in taken]:
            found.append(rule_pass(path.stem, rules, f"The rules of {path.name}."))
    return found


def load_model(path: str, args: argparse.Namespace) -> Function:
    options = {"freeze_initializers": True} if args.freeze_initializers else {}
    function = irc.load(path, **options, **({"share_dimensions": False} if args.independent_dims else {}))
    with located(path):
        if args.starts or args.ends:
            function = function.cut(args.starts, args.ends)
        if args.shape:
            function.reshape(dict(_named_shape(text, function) for text in args.shape))
    return function


def _named_shape(text: str, function: Function) -> tuple[str, str]:
    """`x[1,3]` as a name and a shape. Either may hold brackets, so the model's own names come first."""
    text = text.strip()
    names = [p.name for p in function.parameters if text.startswith(f"{p.name}[")]
    name = max(names, key=len, default=text.partition("[")[0])
    if name == text:
        raise IrcError(f"--shape {text} has no brackets; write it like 'x[1..8,seq:1..512]'")
    only = function.parameters[0].name if len(function.parameters) == 1 else ""
    return (name if names else name.rstrip(" :=") or only), text[len(name) :]


def load_feed(path: str) -> dict[str, Array]:
    try:
        with open(path, "rb") as stream:
            stored = np.load(stream)
            if isinstance(stored, np.ndarray):
                raise IrcError(f"{path}: it holds one unnamed array; save the inputs with numpy.savez")
            return dict(stored)
    except OSError as error:
        raise IrcError(f"{path}: {error.strerror or error}") from None
    except IrcError:
        raise
    except Exception as error:  # numpy lets the errors of zipfile, zlib and its own parser through.
        raise IrcError(f"{path}: it is not a .npz file of plain arrays ({error})") from None
