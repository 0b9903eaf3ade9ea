"""Reading and writing models. The file's suffix chooses the format.

Each format is a module with `read(path, **options)` and `write(function, path, **options)`.
"""

import importlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irc._system.collector import collecting_rarely
from irc.core.backing import check_unchanged
from irc.core.errors import IrcError, expect, located
from irc.core.function import Function
from irc.formats.companions import undo_interrupted_save
from irc.formats.files import check_source, check_target

if TYPE_CHECKING:
    from onnx import ModelProto

_READERS = {".onnx": "onnx.reader", ".xml": "openvino", ".irc": "text", ".pt2": "pytorch"}
_WRITERS = {".onnx": "onnx.writer", ".xml": "openvino", ".irc": "text", ".dot": "dot", ".svg": "dot"}


@collecting_rarely()
def load(path: "str | os.PathLike[str] | bytes | ModelProto", **options: Any) -> Function:
    """Read a `.onnx`, `.xml`, `.irc` or `.pt2` file, or an ONNX model as bytes or a ModelProto."""
    if isinstance(path, str | os.PathLike):
        return read_file(Path(path), Path(path).suffix, options)
    from irc.formats.onnx import in_memory

    wanted = "a file's path, or an ONNX model as bytes or a ModelProto"
    expect(path, in_memory.KINDS, "the argument of load", wanted)
    return in_memory.read(path, **options)


def from_torch(program: Any) -> Function:
    """Convert what `torch.export.export` gave. The Function has its own copy of the weights."""
    from irc.formats.pytorch import converted

    return converted(program)


def read_file(path: Path, suffix: str, options: dict[str, Any]) -> Function:
    """`load` for a file in the format that `suffix` stands for, whatever its name."""
    read = _handler(path, _READERS, "read", options, suffix)
    try:
        undo_interrupted_save(path)
        check_source(path)
        function: Function = read(path, **options)
    except OSError as error:
        raise IrcError(f"{error.filename or path}: {error.strerror}") from error
    except IrcError as error:
        raise (error if str(error).startswith(str(path)) else error.located(str(path))) from error.__cause__
    return function


def save(function: Function, path: str | os.PathLike[str], **options: Any) -> None:
    """Write a `.onnx`, `.xml`, `.irc`, `.dot` or `.svg` file. On any error the old file stays."""
    expect(function, Function, "the first argument of save")
    path = Path(path)
    write = _handler(path, _WRITERS, "write", options)
    with located(path):
        check_unchanged(function)
        try:
            write(function, path, **options)
        except OSError as error:
            raise IrcError(f"cannot write: {error.strerror or error}") from error
        except UnicodeEncodeError as error:
            raise IrcError(f"cannot write {error.object[:80]!a}, which is not valid Unicode") from error


def check_writable(path: Path, options: dict[str, Any]) -> None:
    """Raise now the errors that `save` would raise for the name and the options alone."""
    _handler(path, _WRITERS, "write", options)
    check_target(path)


def _handler(
    path: Path, modules: dict[str, str], verb: str, options: dict[str, Any], suffix: str = ""
) -> Callable[..., Any]:
    suffix = suffix or path.suffix
    if suffix.lower() not in modules:
        raise IrcError(f"{path}: irc can {verb} files that end in {', '.join(modules)}")
    module = importlib.import_module(f"irc.formats.{modules[suffix.lower()]}")
    handler: Callable[..., Any] = getattr(module, verb)
    if unknown := [name for name in options if name not in inspect.signature(handler).parameters]:
        raise IrcError(f"{path}: the option {unknown[0]} does not apply to {suffix} files")
    return handler
