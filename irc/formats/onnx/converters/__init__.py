"""The converters of ONNX's standard ops, by family, and in `contrib` those of onnxruntime's.

Importing a family registers it.
"""

from irc.formats.onnx.converters import (  # noqa: F401
    attention,
    contrib,
    control,
    convolution,
    elementwise,
    generators,
    indexing,
    linear,
    losses,
    ml,
    normalization,
    packed,
    quantization,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
    signal,
    text,
    training,
    vision,
)
from irc.formats.onnx.converters.registry import (
    NEWEST_OPSET,
    Converter,
    Items,
    Whole,
    converted_ops,
    find_converter,
)

__all__ = ["NEWEST_OPSET", "Converter", "Items", "Whole", "converted_ops", "find_converter"]
