"""Looks into written models, and runs them in onnxruntime."""

import numpy as np
import onnx
import onnxruntime


def run(model, feed):
    """`model` is a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level, options.enable_mem_reuse = 1, 4, False
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feed)


def all_graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def op_types(model):
    """Those of all graphs and local functions. Constants are not counted."""
    graphs = [graph for root in (model.graph, *model.functions) for graph in all_graphs(root)]
    return [node.op_type for graph in graphs for node in graph.node if node.op_type != "Constant"]


def spelled_shape(port):
    return [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param
        for dim in port.type.tensor_type.shape.dim
    ]


def assert_recorded_shapes_hold(model, feed):
    """Each recorded number is the true size, and each name stands for one size."""
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    probe.graph.output.extend(port for port in model.graph.value_info if port.type.HasField("tensor_type"))
    del probe.graph.value_info[:]
    values = feed | dict(zip([port.name for port in probe.graph.output], run(probe, feed), strict=True))
    named = {}
    for port in (*probe.graph.input, *probe.graph.output):
        if port.name in values and port.type.tensor_type.HasField("shape"):
            for recorded, size in zip(spelled_shape(port), np.shape(values[port.name]), strict=True):
                if recorded != "":
                    expected = recorded if isinstance(recorded, int) else named.setdefault(recorded, size)
                    assert size == expected, (port.name, recorded)


def fused_types(model, folder):
    """The ops that onnxruntime runs for the model, before it chooses layouts for this processor."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return op_types(onnx.load(folder / "fused.onnx"))
