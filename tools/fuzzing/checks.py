"""What must hold for every graph. A check raises Fault, or Skip if it does not apply."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import irc
from irc import Function, IrcError, Node, UnsupportedError, ops
from irc.core.element_type import Array
from irc.core.evaluator import evaluate
from irc.debug.compare import difference
from irc.debug.inputs import Feed
from irc.debug.verify import all_nodes
from irc.formats import text
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from irc.ops.tensor.reshaping import SqueezeV0
from irc.passes import FixedPoint, Manager, pipeline
from irc.passes.manager import Step
from irc.passes.shapes import RuleOutEmpty
from tools.fuzzing import inference, peer
from tools.fuzzing.conditioning import TOLERANCE
from tools.fuzzing.generator import Case

Run = Callable[[Feed], Sequence[Array]]

_OPSETS = (11, 13, 17, 18, 21)
_SUMMING = (ops.MatMul, ops.Convolution, ops.GroupConvolution, ops.ConvolutionBackpropData, ops.Softmax,
            ops.LogSoftmax, ops.AvgPool, ops.MVN, ops.ReduceProd, ops.ReduceSum, ops.ReduceMean, ops.ReduceL1,
            ops.ReduceL2)  # fmt: skip


class Fault(Exception):
    """irc is wrong."""


class Skip(Exception):
    """The check cannot be made, for the given reason."""


def _interpreted(function: Function) -> Run:
    return lambda feed: evaluate(function, [feed[parameter.name] for parameter in function.parameters])


class Trial:
    """A case, with what several checks need of it."""

    def __init__(self, case: Case) -> None:
        self.case, self.function = case, case.function
        self.opset = _OPSETS[case.seed % len(_OPSETS)]
        self.expected = [(feed, _interpreted(case.function)(feed)) for feed in case.feeds]

    @cached_property
    def extremes(self) -> list[tuple[Feed, Sequence[Array]]]:
        with contextlib.suppress(IrcError):
            if self.case.extreme is not None:
                return [(self.case.extreme, _interpreted(self.function)(self.case.extreme))]
        return []

    @cached_property
    def optimized(self) -> Function:
        function = self.function.clone()
        irc.optimize(function, 2)
        return function

    @cached_property
    def subject(self) -> Function:
        """What formats are given: now the graph as generated, now what the optimizer makes of it."""
        return self.optimized if self.case.seed // 30 % 2 else self.function

    @cached_property
    def model(self) -> Any:
        with _refusal_skips():
            return to_model(self.subject, opset=self.opset)

    def agrees(self, run: Run, what: str = "", *, exactly: bool = False) -> None:
        for feed, expected in self.expected + self.extremes if exactly else self.expected:
            if fault := _difference(run(feed), expected, exactly):
                shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in feed.items())
                raise Fault(f"{what}{fault}, on {shapes}")


def _difference(got: Sequence[Array], expected: Sequence[Array], exactly: bool) -> str | None:
    for index, (a, b) in enumerate(zip(got, expected, strict=True)):
        if (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes():
            continue
        if fault := difference([a], [b], 0 if exactly else TOLERANCE.get(b.dtype.name, 0), [f"y{index}"]):
            return fault
        if exactly and ((np.signbit(a) != np.signbit(b)) & (b == 0)).any():
            return f"output y{index} has a zero of the other sign"
    return None


@contextlib.contextmanager
def _refusal_skips() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise Skip("the format cannot hold it") from error


def _inference_holds(function: Function, feeds: Sequence[Feed]) -> None:
    for feed in feeds:
        for claim in inference.false_claims(function, feed):
            raise Fault(claim)


def check_inference(trial: Trial) -> None:
    _inference_holds(trial.function, [feed for feed, _ in trial.expected + trial.extremes])


def check_level_1(trial: Trial) -> None:
    """Bit for bit, but for the order of a kernel's sums, which numpy chooses by the layout in memory."""
    function = trial.function.clone()
    irc.optimize(function, 1)
    nodes = all_nodes(trial.function)
    sums = any(isinstance(node, _SUMMING) and node.outputs[0].element_type.is_float for node in nodes)
    trial.agrees(_interpreted(function), exactly=not sums)


def check_level_2(trial: Trial) -> None:
    trial.agrees(_interpreted(trial.optimized))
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
            trial.agrees(_interpreted(function), f"after {', '.join(rewrites)}, ")
            function = upgraded.clone()


def _flattened(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield from _flattened(step.passes) if isinstance(step, FixedPoint) else [step]


def check_reshape(trial: Trial) -> None:
    """The graph with its inputs declared as exactly one feed's shapes, or with less than it knew."""
    function, choice = trial.function.clone(), trial.case.seed // 6 % 4
    feeds = trial.case.feeds if choice == 3 else trial.case.feeds[-choice:][:1]
    if choice == 3 and any(map(_depends_on_declared_shapes, all_nodes(function))):
        raise Skip("an op's meaning depends on what is known of a shape")
    for feed in feeds[:1]:
        vague = {name: [None] * array.ndim if i else None for i, (name, array) in enumerate(feed.items())}
        function.reshape(vague if choice == 3 else {name: array.shape for name, array in feed.items()})
    _inference_holds(function, feeds)
    irc.optimize(function)
    Trial(Case(trial.case.seed, trial.function, feeds)).agrees(_interpreted(function))


def _depends_on_declared_shapes(node: Node) -> bool:
    """As the number of a split's parts does, the rank after a Squeeze, and the shape of an empty scan."""
    scans = isinstance(node, ops.Loop) and len(node.outputs) > node.carried
    return scans or isinstance(node, ops.VariadicSplit | SqueezeV0)


def check_text(trial: Trial) -> None:
    written = text.to_text(trial.subject, lossless=True)
    function = text.parse(written)
    trial.agrees(_interpreted(function), exactly=trial.subject is trial.function)


def check_onnx(trial: Trial) -> None:
    function = from_proto(trial.model)
    trial.agrees(_interpreted(function), f"at opset {trial.opset}, ")
    if trial.subject is trial.function:  # The reader spells things in ways of its own.
        irc.optimize(function)
        trial.agrees(_interpreted(function), f"optimized after opset {trial.opset}, ")


def check_onnxruntime(trial: Trial) -> None:
    products = [node for node in all_nodes(trial.subject) if isinstance(node, irc.ops.Einsum)]
    if any(value.partial_shape[0].min == 0 for node in products for value in node.inputs):
        raise Skip("onnxruntime's Einsum dies of a division by zero on an empty batch")
    try:
        session = peer.session(trial.model)
    except peer.Lacking as error:
        raise Skip(str(error)) from error
    trial.agrees(session, f"at opset {trial.opset}, ")


def check_openvino(trial: Trial) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.xml")
        with _refusal_skips():
            irc.save(trial.subject, path)
        trial.agrees(_interpreted(irc.load(path)))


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
    "openvino": check_openvino,
    "cpu": check_cpu,
}
