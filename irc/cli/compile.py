"""Compile a model ahead of time, to a saved program or a C library."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from irc.backends.cpu.compiler import Compiler
from irc.backends.cpu.options import checked_options
from irc.backends.cpu.saving import save, written_files
from irc.backends.cpu.target import PROCESSORS, named_target
from irc.cli.common import add_rounding_flags, check_side_file, load_model, new_parser, rounding_options
from irc.cli.console import note, run_command
from irc.cli.plugins import load_plugins
from irc.core.errors import located
from irc.passes import Manager, pipeline


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("irc-compile", __doc__)
    parser.add_argument("model", help="a .onnx, .xml, .irc or .pt2 file")
    add = parser.add_argument_group("compiling").add_argument
    add("-o", "--output", required=True, help="a .ircx file for irc.load_compiled, or a .so or .o file for C")
    add(
        "--target",
        action="append",
        default=[],
        metavar="NAME[-SYSTEM]",
        help=f"one of {', '.join(PROCESSORS)}, for linux, windows or macos; by default this machine",
    )
    add_rounding_flags(add)
    add("-q", "--quiet", action="store_true", help="do not list the files written")
    return parser


def _compile(args: argparse.Namespace) -> int:
    files = written_files(Path(args.output))
    for path in files:
        check_side_file("-o", str(path), path.suffix.lower(), args.model)
    for name in args.target:
        named_target(name)
    plugins = load_plugins(args.plugin)
    function = load_model(args.model, args)
    with located(args.model):
        if plugins:
            Manager(pipeline(extra=plugins)).run(function)
        compiler = Compiler(function, checked_options(**rounding_options(args)))
    save(compiler, args.output, args.target)
    if compiler.slowness:
        warnings.warn(compiler.slowness, RuntimeWarning, stacklevel=1)
    if not args.quiet:
        note("wrote " + ", ".join(f"{path} ({path.stat().st_size / 1e6:.1f} MB)" for path in reversed(files)))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_compile, _parser(), argv)


if __name__ == "__main__":
    sys.exit(main())
