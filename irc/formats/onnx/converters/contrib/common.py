"""What the families of onnxruntime's ops share."""

import functools
from typing import Any

from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.converters.registry import Whole, converter
from irc.formats.onnx.versions import CONTRIB_DOMAIN
from irc.ops.idioms import Made, cast, type_of

contrib = functools.partial(converter, domain=CONTRIB_DOMAIN)

Results = list[Made | None]
"""None for an output that the node does not have."""


def refuse(**features: Any) -> None:
    """Leave the node Opaque if it has any of these inputs, or attributes that are not 0."""
    for name, value in features.items():
        if isinstance(value, Output) or value:
            raise UnsupportedError(f"{name} is not supported")


def unwrapped(made: Made | Whole) -> Made:
    """What a standard op's converter made, as a part of another op."""
    result: Made = made.result if isinstance(made, Whole) else made
    return result


def plus(value: Made, addend: Output | None) -> Output:
    return value.output() if addend is None else value + cast(addend, type_of(value))
