"""The flags that the commands share, and reading a model and feeds as they say."""

import argparse
import math
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import irc
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError, located
from irc.core.function import Function
from irc.core.spans.analysis import declare_ranges
from irc.formats.companions import replacing_model
from irc.formats.files import check_target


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
        "--range",
        action="append",
        default=[],
        metavar="'NAME=LOW..HIGH'",
        help="promise that an input's elements lie in this range",
    )
    add(
        "--freeze-initializers", action="store_true", help="treat ONNX inputs that have defaults as constants"
    )
    add("--independent-dims", action="store_true", help="do not assume that equal names mean equal sizes")
    add("--from", action="append", default=[], dest="starts", metavar="TENSOR", help="make this an input")
    add("--to", action="append", default=[], dest="ends", metavar="TENSOR", help="make this an output")
    add(
        "--carry",
        action="append",
        default=[],
        metavar="'OUTPUT=INPUT'",
        help="keep an output as state that feeds the input; a * in both stands for any text",
    )
    add(
        "--plugin", action="append", default=[], metavar="FILE.py", help="load your own ops, rules and passes"
    )
    return parser


def add_rounding_flags(add: Callable[..., object]) -> None:
    add("--precision", choices=("f32", "bf16"), help="of matrix products and convolutions")
    add(
        "--round-activations",
        action=argparse.BooleanOptionalAction,
        help="to 8 bits, in products with quantized weights; by default as the file allows",
    )


def rounding_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options of the CPU backend that those flags have set."""
    options = {"precision": args.precision, "round_activations": args.round_activations}
    return {name: value for name, value in options.items() if value is not None}


def amount(kind: type[float]) -> Callable[[str], float]:
    """The type of a flag that takes a finite number from 0 up."""

    def number(text: str) -> float:
        if not 0 <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a finite number from 0 up")
        return value

    return number


def check_side_file(flag: str, path: str | None, suffix: str, *kept: str | None) -> None:
    """Refuse, before the work, a file that cannot be written or would replace one of `kept`."""
    if path is None:
        return
    if Path(path).suffix.lower() != suffix:
        raise IrcError(f"{flag} {path}: the name must end in {suffix}")
    if any(other and Path(other).resolve() == Path(path).resolve() for other in kept):
        raise IrcError(f"{flag} {path}: the command also reads or writes this file; choose another name")
    check_target(Path(path))


def load_model(path: str, args: argparse.Namespace) -> Function:
    options = {"freeze_initializers": True} if args.freeze_initializers else {}
    function = irc.load(path, **options, **({"share_dimensions": False} if args.independent_dims else {}))
    with located(path):
        if args.starts or args.ends:
            function = function.cut(args.starts, args.ends)
        if args.shape:
            reshape_inputs(function, args.shape)
        if args.range:
            declare_ranges(function, dict(map(_named_range, args.range)))
        if args.carry:
            from irc.passes.carry import carried, parse_carry

            function = carried(function, parse_carry(args.carry))
    return function


def reshape_inputs(function: Function, texts: list[str]) -> None:
    """As the `--shape` flags say."""
    shapes: dict[str, str] = {}
    for name, shape in (_named_shape(text, function) for text in texts):
        if shapes.setdefault(name, shape) != shape:
            raise IrcError(f"--shape gives {name} both {shapes[name]} and {shape}")
    function.reshape(shapes)


def _named_shape(text: str, function: Function) -> tuple[str, str]:
    """`x[1,3]` as a name and a shape. Either may hold brackets, so the model's own names come first."""
    text = text.strip()
    names = [p.name for p in function.parameters if text.startswith(f"{p.name}[")]
    name = max(names, key=len, default=text.partition("[")[0])
    if name == text:
        raise IrcError(f"--shape {text} has no brackets; write it like 'x[1..8,seq:1..512]'")
    if re.search(r"\]\s*[,; ].*\[", text[len(name) :]) and '"' not in text:
        raise IrcError(f"--shape {text} has several shapes; give --shape once for each input")
    only = function.parameters[0].name if len(function.parameters) == 1 else ""
    return (name if names else name.rstrip(" :=") or only), text[len(name) :]


def _named_range(text: str) -> tuple[str, tuple[float, float]]:
    """`x=0..1` as a name and two ends. An end that is left out is infinite."""
    name, _, ends = text.rpartition("=")
    try:
        low, high = ends.split("..")
        if not name.strip() or "..." in ends:
            raise ValueError
        return name.strip(), (float(low.strip() or "-inf"), float(high.strip() or "inf"))
    except ValueError:
        raise IrcError(f"--range {text} is not a name and two ends; write it like 'image=0..1'") from None


def load_feed(path: str) -> dict[str, Array]:
    try:
        with open(path, "rb") as stream:
            if not zipfile.is_zipfile(stream):
                raise IrcError(f"{path}: it is not a .npz file; save the inputs by name with numpy.savez")
            stream.seek(0)
            return dict(np.load(stream))
    except OSError as error:
        raise IrcError(f"{path}: {error.strerror or error}") from None
    except IrcError:
        raise
    except Exception as error:  # numpy lets the errors of zipfile, zlib and its own parser through.
        raise IrcError(f"{path}: it is not a .npz file of plain arrays ({error})") from None


def save_arrays(arrays: Mapping[str, Array], function: Function, path: Path) -> None:
    """As numpy.savez does, but for any names: it takes `file` and `allow_pickle` as its own."""
    try:
        with replacing_model(function, path) as [stream], zipfile.ZipFile(stream, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, _storable(array), allow_pickle=False)
    except OSError as error:
        raise IrcError(f"{path}: cannot write: {error.strerror}") from None


def _storable(array: Array) -> Array:
    """.npz has no objects and no types narrower than numpy's own, so those are widened."""
    if array.dtype == object:
        return array.astype(str)
    is_float = ElementType.of(array.dtype).is_float
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32 if is_float else np.int8)


def listed(names: str) -> list[str]:
    """The items of NAME,NAME."""
    return [name.strip() for name in names.split(",") if name.strip()]
