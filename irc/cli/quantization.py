"""What irc-opt does for --quantize."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import irc
from irc.cli.common import amount, check_side_file, listed, load_feed
from irc.cli.console import note
from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.core.function import Function

_DEPENDENT = ("calibrate", "max_error", "keep", "narrow_ports", "block_size", "plot")


def add_quantization_flags(add: Callable[..., object]) -> None:
    add("--quantize", choices=("f16", "bf16", "int8", "int4"), help="store and compute in this type")
    add("--calibrate", metavar="FOLDER", help="of .npz files, each with one feed of real inputs")
    add(
        "--max-error",
        type=_share,
        metavar="E",
        help="keep layers wide until the error is within 0.02, or 2%%",
    )
    add("--keep", action="append", metavar="NAME,OP", help="leave these wide; a * stands for any text")
    add("--narrow-ports", action="store_true", default=None, help="make inputs and outputs f16 or bf16 too")
    add("--block-size", type=int, metavar="N", help="of int4 weights that share a scale; by default 32")
    add("--plot", metavar="FILE.svg", help="draw each layer's error and range")


def _share(text: str) -> float:
    return amount(float)(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def check_quantization_flags(args: argparse.Namespace) -> None:
    for name in _DEPENDENT:
        if getattr(args, name) is not None and not args.quantize:
            raise IrcError(f"--{name.replace('_', '-')} needs --quantize")
    check_side_file("--plot", args.plot, ".svg", args.output)
    if args.calibrate is not None:
        _Folder(args.calibrate)
    elif args.plot or args.max_error is not None:
        raise IrcError("errors are measured on real inputs; name a folder of them with --calibrate")


class _Folder(Sequence[dict[str, Array]]):
    """The feeds in a folder, each read when it is needed."""

    def __init__(self, folder: str) -> None:
        self._paths = sorted(p for p in Path(folder).glob("[!.]*") if p.suffix.lower() == ".npz")
        if not self._paths:
            fault = "it holds no .npz file" if Path(folder).is_dir() else "there is no such folder"
            raise IrcError(f"--calibrate {folder}: {fault}; save each feed with numpy.savez")

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        return load_feed(str(self._paths[index]))


def quantized(function: Function, args: argparse.Namespace) -> Function:
    result = irc.quantize(
        function,
        args.quantize,
        calibration=_Folder(args.calibrate) if args.calibrate else (),
        max_error=args.max_error,
        keep=listed(",".join(args.keep or ())),
        narrow_ports=bool(args.narrow_ports),
        block_size=args.block_size,
        level=0,
    )
    if args.plot:
        result.plot(args.plot)
    if not args.quiet:
        note(result)
    return result.function
