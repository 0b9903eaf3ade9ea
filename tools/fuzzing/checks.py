"""What must hold for every graph. A check raises Fault, or Skip if it does not apply."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import irc
from irc import Function, Node, ops
from irc.debug.inputs import Feed
from irc.debug.verify import all_nodes
from irc.formats import text
from irc.formats.onnx.reader import from_proto
from irc.ops.nn.pooling import Pooling
from irc.ops.tensor.reshaping import SqueezeV0
from irc.passes import FixedPoint, Manager, pipeline
from irc.passes.manager import Step
from irc.passes.shapes import RuleOutEmpty
from tools.fuzzing import inference, openvino_runtime, peer
from tools.fuzzing.conditioning import is_long
from tools.fuzzing.trial import Fault, Skip, Trial, interpreted, refusal_skips

_SUMMING = (ops.MatMul, ops.Convolution, ops.GroupConvolution, ops.ConvolutionBackpropData, ops.Softmax,
            ops.LogSoftmax, ops.AvgPool, ops.MVN, ops.ReduceProd, ops.ReduceSum, ops.ReduceMean, ops.ReduceL1,
            ops.ReduceL2)  # fmt: skip


def _inference_holds(function: Function, feeds: Sequence[Feed]) -> None:
    for feed in feeds:
        for claim in inference.false_claims(function, feed):
            raise Fault(claim)


def check_inference(trial: Trial) -> None:
    _inference_holds(trial.function, [feed for feed, _ in trial.expected])


def check_level_1(trial: Trial) -> None:
    """Bit for bit, but for the order of a kernel's sums, which numpy chooses by the layout in memory."""
    function = trial.function.clone()
    if not irc.optimize(function, 1).rewrites:
        return
    nodes = all_nodes(trial.function)
    sums = any(isinstance(node, _SUMMING) and node.outputs[0].element_type.is_float for node in nodes)
    (trial.agrees if sums else trial.agrees_exactly)(interpreted(function))


def check_level_2(trial: Trial) -> None:
    trial.agrees(interpreted(trial.optimized))
    _inference_holds(trial.optimized, trial.case.feeds[-1:])


def check_twice(trial: Trial) -> None:
    function = trial.optimized.clone()
    function.infer_types()
    # That pass changes no node: it finds again a fact that inference has just forgotten.
    if rewrites := [name for name in irc.optimize(function, 2).rewrites if name != RuleOutEmpty.name]:
        raise Fault(f"a second run still applies {', '.join(rewrites)}")


def check_passes(trial: Trial) -> None:
    """Each pass of the pipeline alone, on the graph as it was generated but for an upgrade."""
    upgraded = trial.function.clone()
    Manager(["upgrade"]).run(upgraded)
    function = upgraded.clone()
    for step in _flattened(pipeline()):
        if rewrites := Manager([step]).run(function).rewrites:
            trial.agrees(interpreted(function), f"after {', '.join(rewrites)}, ")
            function = upgraded.clone()


def _flattened(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield from _flattened(step.passes) if isinstance(step, FixedPoint) else [step]


def check_reshape(trial: Trial) -> None:
    """The graph with its inputs declared as exactly one feed's shapes, or with less than it knew."""
    function, choice = trial.function.clone(), trial.case.seed // 6 % 4
    ordinary = trial.samples[: len(trial.case.feeds)]
    chosen = ordinary if choice == 3 else ordinary[-choice:][:1]
    feeds = [sample.feed for sample in chosen]
    if choice == 3 and any(map(_depends_on_declared_shapes, all_nodes(function))):
        raise Skip("an op's meaning depends on what is known of a shape")
    for feed in feeds[:1]:
        vague = {name: [None] * array.ndim if i else None for i, (name, array) in enumerate(feed.items())}
        function.reshape(vague if choice == 3 else {name: array.shape for name, array in feed.items()})
    _inference_holds(function, feeds)
    irc.optimize(function)
    trial.agrees(interpreted(function), on=chosen)


def _depends_on_declared_shapes(node: Node) -> bool:
    """As the number of a split's parts does, the rank after a Squeeze, and the shape of an empty scan."""
    scans = isinstance(node, ops.Loop) and len(node.outputs) > node.carried
    return scans or isinstance(node, ops.VariadicSplit | SqueezeV0)


def check_text(trial: Trial) -> None:
    written = text.to_text(trial.subject, lossless=True)
    function = text.parse(written)
    (trial.agrees_exactly if trial.subject is trial.function else trial.agrees)(interpreted(function))


def check_onnx(trial: Trial) -> None:
    function = from_proto(trial.model)
    trial.agrees(interpreted(function), f"at opset {trial.opset}, ")
    # The reader spells things in ways of its own.
    if trial.subject is trial.function and irc.optimize(function).rewrites:
        trial.agrees(interpreted(function), f"optimized after opset {trial.opset}, ")


def check_onnxruntime(trial: Trial) -> None:
    products = [node for node in all_nodes(trial.subject) if isinstance(node, irc.ops.Einsum)]
    if any(value.partial_shape[0].min == 0 for node in products for value in node.inputs):
        raise Skip("onnxruntime's Einsum dies of a division by zero on an empty batch")
    _skip_long_sums(trial)
    trial.agrees_roughly(peer.session(trial.model), f"at opset {trial.opset}, ")


def _skip_long_sums(trial: Trial) -> None:
    if any(map(is_long, trial.function.ordered_ops())):
        raise Skip("the peer's long sums drift")


def check_names(trial: Trial) -> None:
    """An ONNX file that gives one name to all of an input's open sizes, though they differ."""
    model, is_placeholder = copy.deepcopy(trial.model), trial.case.seed % 2
    ports = [(port.name, port.type.tensor_type.shape.dim) for port in model.graph.input]
    opened = {name: [dim for dim in dims if not dim.HasField("dim_value")] for name, dims in ports}
    if not any(len(dims) > 1 for dims in opened.values()):
        raise Skip("no input has two open sizes")
    for name, dims in opened.items():
        for dim in dims:
            dim.dim_param = "None" if is_placeholder else f"{name}_size"
    del model.metadata_props[:]
    function = from_proto(model)
    if is_placeholder:  # A real name is one that passes may rely on.
        irc.optimize(function)
    trial.agrees(irc.compile(function, "interpreter"))


def check_openvino(trial: Trial) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.xml")
        with refusal_skips():
            irc.save(trial.subject, path)
        trial.agrees(interpreted(irc.load(path)))


def check_openvino_runtime(trial: Trial) -> None:
    _skip_long_sums(trial)
    pools = [node for node in all_nodes(trial.subject) if isinstance(node, Pooling) and node.inputs[0].rank]
    if any(node.inputs[0].partial_shape[0].max == 0 for node in pools):
        raise Skip("OpenVINO refuses to pool a batch that is always empty")
    openvino_runtime.check(trial)


def check_cpu(trial: Trial) -> None:
    trial.agrees(irc.compile(trial.function, "cpu", threads=1))


CHECKS: dict[str, Callable[[Trial], None]] = {
    "inference": check_inference,
    "O1": check_level_1,
    "O2": check_level_2,
    "twice": check_twice,
    "passes": check_passes,
    "reshape": check_reshape,
    "text": check_text,
    "onnx": check_onnx,
    "onnxruntime": check_onnxruntime,
    "names": check_names,
    "openvino": check_openvino,
    "cpu": check_cpu,
    "openvino-runtime": check_openvino_runtime,
}
USUAL = [name for name in CHECKS if name != "openvino-runtime"]
"""The checks that are made unless others are asked for."""
