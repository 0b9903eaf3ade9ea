"""Takes a model of opsets 1 to 6 to the oldest that irc reads, and back. Importing this module is slow."""

import copy
from collections.abc import Collection

from onnx import checker, version_converter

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


def downgraded(model: ModelProto, opset: int, op_types: Collection[str]) -> ModelProto | None:
    """The model in its source's opset, if that is safe.

    It may have only the source's `op_types`, since runtimes lack most ops in those opsets. And the converter
    must give the same nodes again on the way up, since it drops what it does not know on the way down.
    It also lets shapes broadcast that the old opsets do not.
    """
    if any(node.op_type not in op_types for node in model.graph.node):
        return None
    try:
        old = version_converter.convert_version(model, opset)
        checker.check_model(old)
        again = version_converter.convert_version(old, OLDEST_OPSET)
    except Exception:
        return None
    broadcasts = any(a.name == "broadcast" and a.i for node in old.graph.node for a in node.attribute)
    if broadcasts or _work(again) != _work(model):
        return None
    result = copy.deepcopy(model)  # The converter keeps the graph, but not all that lies around it.
    for field in ("node", "initializer"):
        result.graph.ClearField(field)
        getattr(result.graph, field).extend(getattr(old.graph, field))
    result.ClearField("opset_import")
    result.opset_import.extend(old.opset_import)
    return result


def _work(model: ModelProto) -> list[object]:
    return [
        (node.op_type, node.output, {attribute.name: attribute for attribute in node.attribute})
        for node in model.graph.node
        if node.op_type != "Constant"
    ]
