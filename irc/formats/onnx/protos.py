"""ONNX's protobuf classes, loaded without the rest of the `onnx` package."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from google.protobuf.internal import api_implementation

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "SparseTensorProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
    "subgraphs",
    "text",
]


def _generated_module() -> ModuleType:
    """With upb there is one class for each message, so a later `import onnx` gets the same ones."""
    name = "onnx.onnx_ml_pb2"
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    if package and package.origin and api_implementation.Type() == "upb":
        source = Path(package.origin).with_name("onnx_ml_pb2.py")
        spec = importlib.util.spec_from_file_location(name, source)
        if spec and spec.loader and source.is_file():
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module(name)


if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    globals().update({name: value for name, value in vars(_generated_module()).items() if name in __all__})


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The graphs in a node's attributes."""
    for attribute in node.attribute[:]:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs[:]


def text(field: str | bytes) -> str:
    """A string field as text. Protobuf hands over one that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")
