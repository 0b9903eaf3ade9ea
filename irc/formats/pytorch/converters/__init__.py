"""One converter for each ATen op, by subject. Importing this package registers them."""

from irc.formats.pytorch.converters import (
    control,
    creation,
    elementwise,
    indexing,
    layers,
    numbers,
    reductions,
    shapes,
    windows,
)
from irc.formats.pytorch.converters.registry import find_converter

__all__ = [
    "control",
    "creation",
    "elementwise",
    "find_converter",
    "indexing",
    "layers",
    "numbers",
    "reductions",
    "shapes",
    "windows",
]
