"""Brings a model of opsets 1 to 6 to the oldest that irc reads. Importing this module is slow."""

import copy

from onnx import version_converter

from irc.formats.onnx.protos import ModelProto
from irc.formats.onnx.tensors import TensorStore
from irc.formats.onnx.versions import OLDEST_OPSET


def upgraded(model: ModelProto, tensors: TensorStore) -> ModelProto:
    """Where onnx's converter gives up, the model stays as it is, and its outdated nodes become Opaque."""
    if all(node.domain not in ("", "ai.onnx") for node in model.graph.node):
        return model
    whole = copy.deepcopy(model)
    for node in whole.graph.node:
        tensors.embed(node)
    for tensor in whole.graph.initializer:
        tensors.embed_tensor(tensor)
    try:
        return version_converter.convert_version(whole, OLDEST_OPSET)
    except Exception:  # The bindings raise whatever the converter in C++ threw.
        return model
