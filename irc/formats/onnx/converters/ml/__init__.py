"""The converters of the domain ai.onnx.ml, by family. Importing a family registers it.

Each node becomes one Call, so that it is written back as it came. The standard says little about these ops,
so they follow onnxruntime, for which the exporters write them.
"""

from irc.formats.onnx.converters.ml import features, linear, trees  # noqa: F401
