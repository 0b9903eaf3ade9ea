"""The converters of onnxruntime's own ops, by family. Importing a family registers it.

Each node becomes one Call, so that it is written back as it came. Its body is what backends run, and
uses the op that irc has for the job wherever there is one. Where onnxruntime's documentation and its
CPU kernels differ, these follow the kernels.
"""

from irc.formats.onnx.converters.contrib import (  # noqa: F401
    attention,
    decoders,
    experts,
    fused,
    integers,
    linear_attention,
    normalization,
    weights,
)
