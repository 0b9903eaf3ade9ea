"""Ops with bodies, and those that are restored from their origin."""

import numpy as np

from irc import ops
from irc.core.body import inlined
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError
from irc.core.node import Node
from irc.core.registry import find_op, vendor_opset
from irc.core.symint import INT64_MAX
from irc.formats.onnx import bodies, origin, versions
from irc.formats.onnx.protos import NodeProto
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter
from irc.formats.onnx.writer.definitions import changed_call, vendor_definition
from irc.formats.onnx.writer.draft import Operation


@emitter(ops.Constant)
def constant(g: Builder, node: ops.Constant) -> Emitted:
    return node.value


@emitter(ops.If)
def branch(g: Builder, node: ops.If) -> Emitted:
    if any(node.failures):  # Runtimes refuse the whole model for one branch that cannot be valid.
        return inlined(node.viable_bodies()[0], node.values)
    then_branch, else_branch = (g.body(body, 0, node.values) for body in node.bodies)
    return g.multiple(
        "If", len(node.outputs), node.condition, then_branch=then_branch, else_branch=else_branch
    )


@emitter(ops.Loop)
def loop(g: Builder, node: ops.Loop) -> Emitted:
    """To ONNX a trip count of -1 means no iteration, and one that is left out no limit."""
    if node.failure:
        raise UnsupportedError(f"its body is not valid: {node.failure}")
    count, limits = node.trip_count, node.trip_count.bounds()
    if isinstance(count.node, ops.Maximum) and count.node.b.ints() == [0] and count.node.b.rank == 0:
        count = count.node.a
    elif limits.contains(-1):
        count = ops.Convert(count, i64).output()
        count = ops.Select(ops.Equal(count, -1), INT64_MAX, count).output()
    carried, invariant = node.values[: node.carried], node.values[node.carried :]
    trips = None if limits == -1 else g.cast(count, i64)
    body = g.body(node.body, 2 + node.carried, invariant)
    enters = node.condition  # It must have the shape that the body declares.
    if enters.rank != 0:
        enters = ops.Reshape(enters, np.zeros(0, np.int64)).output()
    return g.multiple("Loop", len(node.outputs), trips, enters, *carried, body=body)


@emitter(ops.ReadValue, ops.Assign)
def state(g: Builder, node: Node) -> Emitted:
    raise UnsupportedError("an ONNX model keeps no state between runs")


@emitter(ops.Call, ops.Opaque)
def restored(g: Builder, node: ops.Call | ops.Opaque) -> Emitted:
    record = node.origin
    if not isinstance(record, dict) or record.get("format") != origin.KEY:
        raise UnsupportedError(f"{node.op_type} is not an op of ONNX")
    if g.target.standard_ops and not versions.is_standard(record["domain"], record["op_type"]):
        raise UnsupportedError(f"{node.op_type} is no standard op, and irc cannot spell it out")
    source = record["opset"] if record["domain"] in ("", "ai.onnx") else g.target.source_opset or g.opset
    if record.get("is_nonstandard") and isinstance(node, ops.Call):
        parts = node.decompose()
        if source != g.opset or g.can_express(parts):
            return parts
    elif source != g.opset:
        from irc.formats.onnx.writer.schemas import carries_over

        proto = origin.decode(NodeProto, record["node"])
        proto.domain, proto.op_type = record["domain"], record["op_type"]
        is_local = (proto.domain, proto.op_type) in g.target.local_functions
        if is_local or not carries_over(proto, source, g.opset):
            raise UnsupportedError(f"{node.op_type} is not the same there as in opset {source}")
    count = max(len(node.outputs), 1)
    if isinstance(node, ops.Call) and node.has_bodies and bodies.digest(node.body) != record["digest"]:
        return g.add(changed_call(g, node), count)
    inputs = [g.slot(value) for value in node.values]
    return g.add(Operation(record["op_type"], [*inputs], {}, count, origin=node.origin), count)


@emitter(Node)
def vendor_op(g: Builder, node: Node) -> Emitted:
    from irc.formats.onnx.vendors import as_proto

    if g.target.standard_ops or find_op(node.type_info.name) is not type(node):
        return None
    proto = as_proto(node)
    record = origin.record(proto, vendor_opset(proto.domain))
    operation = Operation(proto.op_type, [*map(g.slot, node.inputs)], {}, len(node.outputs), origin=record)
    if g.target.defines_vendor_ops or (proto.domain, proto.op_type) in g.target.local_functions:
        operation.definition = vendor_definition(g, node, record["inputs"])
    return g.add(operation, len(node.outputs))
