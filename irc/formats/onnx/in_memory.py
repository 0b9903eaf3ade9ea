"""Reading an ONNX model that is no file."""

import os
from pathlib import Path

from irc.core.errors import expect, unknown_name
from irc.core.function import Function
from irc.formats.files import check_no_pointer
from irc.formats.onnx import model_file
from irc.formats.onnx.protos import ModelProto
from irc.formats.onnx.reader import converted
from irc.formats.onnx.tensors import TensorStore

KINDS = (bytes, bytearray, memoryview, ModelProto)


def read(
    model: bytes | bytearray | memoryview | ModelProto,
    *,
    folder: str | os.PathLike[str] | None = None,
    freeze_initializers: bool = False,
    share_dimensions: bool = True,
    **unknown: object,
) -> Function:
    """The options are those for a file. External data is looked for in `folder`."""
    if unknown:
        known = ("folder", "freeze_initializers", "share_dimensions")
        raise unknown_name("option", next(iter(unknown)), known)
    expect(folder, str | os.PathLike | None, "folder", "a path")
    data = None
    if not isinstance(model, ModelProto):
        data = memoryview(bytes(model))  # Weights are views of it, so it must not be the caller's to change.
        check_no_pointer(data, "this")
        model = model_file.parse(data)
    tensors = TensorStore(None if folder is None else Path(folder), data)
    return converted(model, tensors, freeze_initializers, share_dimensions)
