"""Writes a Function as an ONNX model, in as few nodes as the opset allows."""

import importlib
import itertools
import json
import math
import os
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import attrs
from google.protobuf.message import DecodeError

from irc.core import VERSION
from irc.core.backing import check_unchanged
from irc.core.body import BodyNode
from irc.core.errors import IrcError, UnsupportedError
from irc.core.function import LEAST_OPSET, Function, all_nodes
from irc.core.registry import vendor_opset
from irc.core.relaxation import declared_axes
from irc.core.shape import PartialShape
from irc.formats.companions import Pair, replacing_model
from irc.formats.onnx import origin, stamp
from irc.formats.onnx.protos import FunctionProto, GraphProto, ModelProto, NodeProto
from irc.formats.onnx.versions import DEFAULT_OPSET, OLDEST_OPSET, TYPE_SINCE, least_ir_version
from irc.formats.onnx.writer import definitions
from irc.formats.onnx.writer.builder import Builder, Target
from irc.formats.onnx.writer.draft import Draft
from irc.formats.onnx.writer.encoding import Encoder
from irc.formats.onnx.writer.wire import Rope
from irc.passes import Manager
from irc.passes.cse import CommonSubexpressions
from irc.passes.upgrade import StandardOps

_PROTOBUF_LIMIT = 2**31 - 1
_SURELY_READABLE_NESTING = 16


def write(
    function: Function,
    path: str | os.PathLike[str],
    *,
    opset: int | None = None,
    external_data: bool | None = None,
    standard_ops: bool = False,
    matmul_nbits: bool = False,
    local_functions: bool = False,
) -> None:
    """Write `function`, which stays as it is. The opset is by default the source's, or else 21.

    With `external_data`, weights go to a file named like the model plus `.data`. By default they do
    when the source's did, or when the model would be past protobuf's limit.

    With `standard_ops`, onnxruntime's ops are spelled out, and the opset is by default at least 21.
    With `matmul_nbits`, products with 4-bit weights in blocks are written as onnxruntime's MatMulNBits.
    With `local_functions`, users' ops that have a domain come with their decompositions.
    """
    path = Path(path)
    function, target = _prepared(function, opset, standard_ops)
    if matmul_nbits and standard_ops:
        raise IrcError("MatMulNBits is no standard op, so matmul_nbits and standard_ops exclude each other")
    target = attrs.evolve(target, matmul_nbits=matmul_nbits, defines_vendor_ops=local_functions)
    _check_nesting(function, target)
    is_external = _info(function).get("external_data", False) if external_data is None else external_data
    location = _data_name(path) if is_external else None
    model, data = _encoded(function, target, location)
    if model.size > _PROTOBUF_LIMIT and external_data is None:
        model, data = _encoded(function, target, location := _data_name(path))
    _check_size(model)
    if opset is None and location is None:
        model = _in_old_opset(model, function, target)
    with replacing_model(
        function, Pair.by_name(path, location) if location and data.size else path
    ) as streams:
        streams[-1].writelines(model.blocks())
        if data.size:
            streams[-1].write(_write_data(data, streams[0]).SerializeToString())


def _data_name(path: Path) -> str:
    """The first name whose file no other model needs, such as a renamed or copied earlier version."""
    usual = f"{path.name}.data"
    if (other := Pair.by_name(path, usual).other_user()) is None:
        return usual
    numbered = (f"{path.name}.{number}.data" for number in itertools.count(1))
    name = next(name for name in numbered if Pair.by_name(path, name).other_user() is None)
    warnings.warn(f"{other.name} needs {usual}, so the weights of {path.name} go to {name}", stacklevel=4)
    return name


def _write_data(data: Rope, stream: BinaryIO) -> ModelProto:
    """Returns what ties the model to this file."""
    checksum, tie = 0, ModelProto()
    for block in data.blocks():
        checksum = zlib.crc32(block, checksum)
        stream.write(block)
    stream.write(stamp.ending(checksum))
    tie.metadata_props.add(key=stamp.PROPERTY, value=stamp.text(checksum))
    return tie


def to_model(function: Function, *, opset: int | None = None, standard_ops: bool = False) -> ModelProto:
    """What `write` would write, in memory and with its weights."""
    check_unchanged(function)
    function, target = _prepared(function, opset, standard_ops)
    _check_nesting(function, target)
    model, _ = _encoded(function, target, None)
    _check_size(model)
    if opset is None:
        model = _in_old_opset(model, function, target)
    return ModelProto.FromString(b"".join(model.blocks()))


def _in_old_opset(model: Rope, function: Function, target: Target) -> Rope:
    """A model that was upgraded to be read goes back to its own opset where it can."""
    info = _info(function)
    if "old_opset" not in info or target.opset != OLDEST_OPSET:
        return model
    from irc.formats.onnx.old_opsets import downgraded

    old = downgraded(ModelProto.FromString(b"".join(model.blocks())), info["old_opset"], info["old_op_types"])
    return model if old is None else Rope(old.SerializeToString(deterministic=True))


def _check_nesting(function: Function, target: Target) -> None:
    """Protobuf reads messages 100 deep, of which a body takes three, so a deep model is read on trial."""
    if any(
        node.nesting > _SURELY_READABLE_NESTING
        for node in function.ordered_ops()
        if isinstance(node, BodyNode)
    ):
        from irc.formats.onnx.reader import from_proto

        encoded = b"".join(_encoded(function, target, None)[0].blocks())
        try:
            from_proto(ModelProto.FromString(encoded))
        except (DecodeError, IrcError):
            raise UnsupportedError(
                "its bodies are nested too deep for an ONNX file to be read again"
            ) from None


def _check_size(model: Rope) -> None:
    if model.size > _PROTOBUF_LIMIT:
        raise IrcError(f"{model.size} bytes are past protobuf's limit of 2 GiB; write with external data")


def _info(function: Function) -> origin.ModelInfo:
    info: origin.ModelInfo = function.metadata.get(origin.KEY, {})
    return info


def _stored_functions(function: Function) -> list[FunctionProto]:
    return [origin.decode(FunctionProto, text) for text in _info(function).get("functions", [])]


def _prepared(function: Function, opset: int | None, standard_ops: bool) -> tuple[Function, Target]:
    """What to write, and in which terms."""
    source_opset = _info(function).get("opsets", {}).get("")
    least = [source_opset or DEFAULT_OPSET, OLDEST_OPSET, function.metadata.get(LEAST_OPSET, 0)]
    if standard_ops:
        Manager([StandardOps(), CommonSubexpressions()]).run(function := function.clone())
    if standard_ops or source_opset is None:
        kinds = {value.element_type for node in all_nodes(function) for value in node.outputs}
        least += [DEFAULT_OPSET, *(TYPE_SINCE.get(kind, 0) for kind in kinds)]
    names = frozenset((local.domain, local.name) for local in _stored_functions(function))
    return function, Target(max(least) if opset is None else opset, source_opset, names, standard_ops)


def _encoded(function: Function, target: Target, location: str | None) -> tuple[Rope, Rope]:
    """The model, and the external data."""
    info, functions = _info(function), _stored_functions(function)
    main = _drafted(function, target)
    defined = definitions.local_functions(functions, main, target.opset)
    encoder = Encoder(function, main, location)
    model = origin.decode(ModelProto, info.get("rest", ""))
    head = GraphProto(doc_string=info.get("graph_doc_string"))
    head.MergeFrom(model.graph)
    model.ClearField("graph")
    for key, value in info.get("graph_metadata_props", {}).items():
        head.metadata_props.add(key=key, value=value)
    graph = encoder.main_graph(head)
    model.functions.extend(defined)
    _describe(model, function, target, encoder.restored)
    rope = Rope(model.SerializeToString(deterministic=True))
    return rope.append(ModelProto.GRAPH_FIELD_NUMBER, graph), encoder.data


def _drafted(function: Function, target: Target) -> Draft:
    importlib.import_module("irc.formats.onnx.emitters")  # They import this package.
    if target.is_converted:
        from irc.formats.onnx.writer.schemas import check_opset, schema_fault

        check_opset(target.opset)
    main = Builder(function.name, target).build(function, len(function.parameters))
    for operation in (operation for graph in main.graphs() for operation in graph.operations):
        if operation.refusal:
            raise UnsupportedError(operation.refusal)
        if target.is_converted and (fault := schema_fault(operation, target.opset)):  # Now with its outputs.
            place = operation.op_type if operation.source is None else repr(operation.source)
            raise UnsupportedError(f"{place}: it cannot be written in ONNX opset {target.opset}: {fault}")
    main.sink_initializers()
    return main


def _describe(model: ModelProto, function: Function, target: Target, restored: Sequence[NodeProto]) -> None:
    info = _info(function) or origin.ModelInfo(producer_name="irc", producer_version=VERSION)
    for_functions = (10 if local.overload else 8 for local in model.functions)
    needed = max([least_ir_version(target.opset), *for_functions])
    stored = info.get("ir_version", needed)
    model.ir_version = needed if target.is_converted else max(stored, 4, needed * target.defines_vendor_ops)
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if field in info:
            setattr(model, field, info.get(field))
    opsets = info.get("opsets", {}) | {"": target.opset}
    if target.standard_ops:
        opsets = {
            domain: opsets[domain] for domain in opsets if domain in ("", *(n.domain for n in restored))
        }
    for domain in [node.domain for node in restored if node.domain != "ai.onnx"]:
        opsets.setdefault(domain, 1)
    for domain in sorted({n.vendor_op.domain for n in all_nodes(function) if n.vendor_op} & opsets.keys()):
        opsets[domain] = max(opsets[domain], vendor_opset(domain))
    for entry in (
        entry for local in model.functions for entry in local.opset_import if entry.domain != "ai.onnx"
    ):
        opsets.setdefault(entry.domain, entry.version)
    for domain, version in opsets.items():
        model.opset_import.add(domain=domain, version=version)
    properties = dict(info.get("metadata_props", {}))
    properties.pop(stamp.PROPERTY, None)
    if bounded := {
        p.name: str(p.shape) for p in function.parameters if p.shape.rank and _has_bounds(p.shape)
    }:
        properties[origin.BOUNDS_PROPERTY] = json.dumps(bounded)
    if equal := declared_axes(function.parameters):
        properties[origin.EQUALITIES_PROPERTY] = equal
    for key, value in properties.items():
        model.metadata_props.add(key=key, value=value)


def _has_bounds(shape: PartialShape) -> bool:
    return any(not size.is_static and (size.min, size.max) != (0, math.inf) for size in shape)
