"""What the reader records so that the writer loses nothing. All of it is JSON-like.

`function.metadata["onnx"]` is a `ModelInfo`, `node.metadata["onnx"]` a `NodeInfo`, and the `origin`
of a Call or an Opaque node an `Origin`. A key whose value would be empty is left out.

The rest lies in the graph itself: the graph's name is `function.name`; every input, used or not,
is a Parameter, with the `default` that an initializer gave it; an output's stored shape is
`Result.declared_shape`; tensor names are `Output.names`; and an ONNX node's name is on the node
that makes its first output.
"""

import base64
from collections.abc import Callable, Iterator, Sequence
from typing import NotRequired, TypedDict, TypeVar

from google.protobuf.message import Message

from irc.formats.onnx.protos import GraphProto, NodeProto, subgraphs

KEY = "onnx"

EQUALITIES_PROPERTY = "irc.equal_axes"
"""The metadata property with the axes whose shared names a user declared."""

BOUNDS_PROPERTY = "irc.input_shapes"
"""The model's metadata property that holds the ranges of dimensions, for which ONNX has no field.

Its value is a JSON object from an input's name to its shape as text: `{"x": "[n:1..8, 3]"}`.
"""

M = TypeVar("M", bound=Message)


class ModelInfo(TypedDict, total=False):
    ir_version: int
    opsets: dict[str, int]
    """By domain, in the file's order. The standard domain is ""."""
    producer_name: str
    producer_version: str
    domain: str
    model_version: int
    doc_string: str
    metadata_props: dict[str, str]
    """Without irc's own properties, which the writer makes anew."""
    graph_doc_string: str
    graph_metadata_props: dict[str, str]
    functions: list[str]
    """The local functions, as encoded FunctionProtos."""
    old_opset: int
    old_op_types: list[str]
    """What the file had before it was upgraded, if its opset is older than irc reads."""
    external_data: bool
    rest: str
    """An encoded ModelProto to merge in: training info, device configurations, quantization notes."""


class NodeInfo(TypedDict, total=False):
    doc_string: str
    metadata_props: dict[str, str]
    type: str
    """On a Parameter or Result that is no plain tensor or has denotations: the encoded TypeProto."""


class Origin(TypedDict):
    format: str
    """Always `KEY`."""
    domain: str
    op_type: str
    opset: int
    """The version of `domain` in which the node is valid."""
    node: str
    """An encoded NodeProto with only the attributes and the overload."""
    inputs: list[bool]
    """For each ONNX input, whether it is given. Those that are come first among the node's values."""
    outputs: list[bool]
    """For each ONNX output, whether it is asked for. Those that are make up the node's outputs."""
    captures: list[str]
    """The names by which subgraphs read the rest of the node's values."""
    digest: NotRequired[str]
    """On the call of a local function: `bodies.digest` of its body as it was read."""
    is_nonstandard: NotRequired[bool]
    """Whether the node uses what `opset` lacks. It is then restored only as a last resort."""
    is_extension: NotRequired[bool]
    """Whether the op is onnxruntime's own."""


def encode(message: Message) -> str:
    return base64.b64encode(message.SerializeToString(deterministic=True)).decode()


def decode(kind: type[M], text: str) -> M:
    return kind.FromString(base64.b64decode(text))


def record(node: NodeProto, opset: int, captures: Sequence[str] = ()) -> Origin:
    return Origin(
        format=KEY,
        domain=node.domain,
        op_type=node.op_type,
        opset=opset,
        node=encode(NodeProto(attribute=node.attribute, overload=node.overload or None)),
        inputs=[bool(name) for name in node.input],
        outputs=[bool(name) for name in node.output],
        captures=list(captures),
    )


def restore(
    origin: Origin, inputs: Sequence[str], outputs: Sequence[str], fresh: Callable[[str], str]
) -> NodeProto:
    """The recorded node, given a name for each input and each output of the Call or Opaque node.

    `fresh` makes a name that is unused in the whole model from the name of a value in a subgraph.
    """
    node = decode(NodeProto, origin["node"])
    node.op_type, given, made = origin["op_type"], iter(inputs), iter(outputs)
    if origin["domain"]:
        node.domain = origin["domain"]
    node.input.extend([next(given) if is_given else "" for is_given in origin["inputs"]])
    node.output.extend([next(made) if is_made else "" for is_made in origin["outputs"]])
    captured = dict(zip(origin["captures"], given, strict=True))
    for graph in subgraphs(node):
        _rename(graph, captured, fresh)
    return node


def free_names(node: NodeProto) -> list[str]:
    """The outer values that a node's subgraphs read, in order of first use."""
    found: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *_defined_names(graph)}
        used = [name for inner in graph.node[:] for name in (*inner.input[:], *free_names(inner))]
        used += [port.name for port in graph.output]
        found |= {name: None for name in used if name not in own}
    return list(found)


def _defined_names(graph: GraphProto) -> Iterator[str]:
    yield from (port.name for port in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (sparse.values.name for sparse in graph.sparse_initializer)
    yield from (name for node in graph.node[:] for name in node.output[:] if name)


def _rename(graph: GraphProto, outer: dict[str, str], fresh: Callable[[str], str]) -> None:
    names = outer | {name: fresh(name) for name in dict.fromkeys(_defined_names(graph))}
    tensors = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    for tensor in tensors:
        tensor.name = names[tensor.name]
    for port in (*graph.input, *graph.output, *graph.value_info):
        port.name = names.get(port.name, port.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, names, fresh)
