"""The local functions of a model: those that are still called, and new ones for bodies that changed.

Passes work in each call's own copy of a body, knowing its arguments. Calls whose copies come out alike
share one definition. So that they do, a body's weights are passed to it as inputs.
"""

from collections.abc import Iterable, Iterator, Sequence

from irc import ops
from irc.core.composite import decomposed
from irc.core.element_type import Array, ElementType
from irc.core.errors import UnsupportedError
from irc.core.function import Function
from irc.core.node import Node
from irc.core.registry import vendor_opset
from irc.formats.onnx import origin
from irc.formats.onnx.functions import FunctionKey
from irc.formats.onnx.protos import AttributeProto, FunctionProto, GraphProto, NodeProto, subgraphs
from irc.formats.onnx.writer.builder import Builder
from irc.formats.onnx.writer.draft import Definition, Draft, Operation, Slot
from irc.formats.onnx.writer.encoding import Encoder
from irc.formats.onnx.writer.naming import Names
from irc.formats.onnx.writer.weights import SMALL_BYTES
from irc.ops.idioms import ports_like


def changed_call(g: Builder, node: ops.Call) -> Operation:
    """A call of the node's body as it is now. Each input keeps its place, and new ones follow."""
    if node.origin["captures"]:
        raise UnsupportedError("a graph among its attributes reads outer values")
    draft = _drafted(g, node.body)
    operations = [operation for graph in draft.graphs() for operation in graph.operations]
    read = {slot for operation in operations for slot in operation.inputs} | set(draft.outputs)
    weights = {g.slot(s.array): s for s in draft.initializers if s.array is not None and _is_weight(s.array)}

    given = iter(zip(map(g.slot, node.values), draft.inputs, strict=True))
    passed: list[Slot | None] = []
    formals: list[list[Slot]] = []
    for is_given in node.origin["inputs"]:
        outer, inner = next(given) if is_given else (None, None)
        same = [] if inner is None else [inner, *([weights.pop(outer)] if outer in weights else [])]
        is_spent = outer is not None and outer.array is not None and read.isdisjoint(same)
        passed.append(None if is_spent else outer)
        formals.append(same)
    passed += weights
    formals += [[inner] for inner in weights.values()]

    record = node.origin | {
        "inputs": [slot is not None for slot in passed],
        "outputs": [True] * len(node.outputs),
    }
    inputs: list[Slot | None] = [slot for slot in passed if slot is not None]
    definition = Definition(node.body, draft, formals)
    return Operation(node.op_type, inputs, {}, len(node.outputs), origin=record, definition=definition)


def vendor_definition(g: Builder, node: Node, is_given: Sequence[bool]) -> Definition | None:
    """The decomposition of a user's op, if it has one. It holds for this node's types and attributes."""
    ports = ports_like(node.inputs)
    for port, value in zip(ports, node.inputs, strict=True):
        port.argument = value.descriptor if value.element_type.is_integral and value.is_small else None
        port.infer()
    if (parts := decomposed(node.clone_with_new_inputs(ports))) is None:
        return None
    draft = _drafted(g, body := Function(parts, ports, "body"))
    inputs = iter(draft.inputs)
    return Definition(body, draft, [[next(inputs)] if flag else [] for flag in is_given], is_overload=True)


def _drafted(g: Builder, body: Function) -> Draft:
    draft = Builder(body.name, g.target).build(body, len(body.parameters))
    for operation in (operation for graph in draft.graphs() for operation in graph.operations):
        if operation.refusal:
            raise UnsupportedError(operation.refusal)
    return draft


def _is_weight(array: Array) -> bool:
    return array.nbytes > SMALL_BYTES or (array.size > 1 and ElementType.of(array.dtype).is_float)


def local_functions(stored: Sequence[FunctionProto], main: Draft, opset: int) -> list[FunctionProto]:
    """What the model must define. Each call of a changed body gets the name of its definition.

    A vendor's op must keep its name, so its definitions differ in their overloads.
    """
    calls = list(_restored(main))
    kept = _called(stored, [_call_proto(operation) for operation in calls if not operation.definition])
    sources = {_key(function): function for function in stored}
    names, taken = Names(function.name for function in kept), set(map(_key, kept))
    made: dict[bytes, FunctionProto] = {}
    for operation in calls:
        if (definition := operation.definition) and operation.origin:
            call = _call_proto(operation)
            source = (
                _declared(call)
                if definition.is_overload
                else sources[call.domain, call.op_type, call.overload]
            )
            function = _encoded(definition, source, opset)
            content = function.SerializeToString(deterministic=True)
            if content not in made:
                made[content] = function
                function.name = function.name if definition.is_overload else names.fresh(function.name)
                while definition.is_overload and _key(function) in taken:
                    function.overload = str(int(function.overload or 0) + 1)
                taken.add(_key(function))
            operation.origin["op_type"] = made[content].name
            if made[content].overload != call.overload:
                chosen = NodeProto(attribute=call.attribute, overload=made[content].overload)
                operation.origin["node"] = origin.encode(chosen)
    return [*kept, *made.values()]


def _declared(call: NodeProto) -> FunctionProto:
    return FunctionProto(domain=call.domain, name=call.op_type, attribute=[a.name for a in call.attribute])


def _restored(draft: Draft) -> Iterator[Operation]:
    """The operations that have an origin, each after those in its definition."""
    for operation in (operation for graph in draft.graphs() for operation in graph.operations):
        if operation.definition:
            yield from _restored(operation.definition.draft)
        if operation.origin:
            yield operation


def _call_proto(operation: Operation) -> NodeProto:
    assert operation.origin is not None
    node = origin.decode(NodeProto, operation.origin["node"])
    node.domain, node.op_type = operation.origin["domain"], operation.origin["op_type"]
    return node


def _key(function: FunctionProto) -> FunctionKey:
    return function.domain, function.name, function.overload


def _called(functions: Sequence[FunctionProto], nodes: Sequence[NodeProto]) -> list[FunctionProto]:
    """The local functions that `nodes` call, directly or not, in their order."""
    unused = {_key(function): function for function in functions}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        pending += [inner for graph in subgraphs(node) for inner in graph.node]
        if function := unused.pop((node.domain, node.op_type, node.overload), None):
            pending += function.node
    return [function for function in functions if _key(function) not in unused]


def _encoded(definition: Definition, source: FunctionProto, opset: int) -> FunctionProto:
    """`source` with other inputs, outputs and nodes."""
    draft, passed = definition.draft, {slot for same in definition.formals for slot in same}
    for slot in draft.initializers:
        slot.hint = ""  # A folded constant may be named after an argument, which differs from call to call.
    encoder = Encoder(definition.body, draft, None)
    inputs = [same[0].name if same else encoder.fresh_name("absent") for same in definition.formals]
    for name, same in zip(inputs, definition.formals, strict=True):
        for slot in same:
            slot.name = name
    draft.initializers = [slot for slot in draft.initializers if slot not in passed]
    graph = GraphProto.FromString(b"".join(encoder.main_graph(GraphProto()).blocks()))
    _forget_shapes(graph.node)

    function = FunctionProto.FromString(source.SerializeToString())
    for field in ("node", "value_info"):
        function.ClearField(field)
    function.input[:], function.output[:] = inputs, [slot.name for slot in draft.outputs]
    for tensor in graph.initializer:
        name, tensor.name = tensor.name, ""
        value = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
        function.node.add(op_type="Constant", output=[name], attribute=[value])
    function.node.extend(graph.node)
    others = [entry for entry in source.opset_import if entry.domain not in ("", "ai.onnx")]
    function.ClearField("opset_import")
    function.opset_import.add(domain="", version=opset)
    function.opset_import.extend(others)
    for domain in sorted(
        {node.domain for node in encoder.restored} - {e.domain for e in function.opset_import}
    ):
        function.opset_import.add(domain=domain, version=vendor_opset(domain))
    return function


def _forget_shapes(nodes: Iterable[NodeProto]) -> None:
    """Those of one call do not hold for the next."""
    for graph in (graph for node in nodes for graph in subgraphs(node)):
        graph.ClearField("value_info")
        for port in (*graph.input, *graph.output):
            if port.type.HasField("tensor_type"):
                for size in port.type.tensor_type.shape.dim:
                    size.Clear()
        _forget_shapes(graph.node)
