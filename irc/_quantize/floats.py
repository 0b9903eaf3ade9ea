"""The plans for f16 and bf16."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from irc import ops
from irc._quantize.calibration import Feeds, observe
from irc._quantize.plan import Edit, Layer, Plan, Range, kept_nodes
from irc._quantize.statistics import Extent
from irc.core.element_type import ElementType, bf16
from irc.core.function import Function, all_nodes
from irc.core.legalize import legalize
from irc.core.limits import MAX_TRACKED_ELEMENTS
from irc.core.node import Node
from irc.core.output import Output
from irc.core.spans import Span
from irc.core.spans.analysis import Analysis
from irc.core.spans.span import FORMATS
from irc.passes import narrowing
from irc.passes.exactness import is_learned
from irc.passes.rounding import LEAST_NORMAL

_HEADROOM = 4
"""Other feeds may give values that are this much larger than those seen."""
_BF16_SINCE = 22
"""The opset of ONNX in which all ops have it."""
_MOST_NAMED = 3


class _Recording(Analysis):
    """Keeps the spans of bodies too. A Loop's last round holds for all."""

    def __init__(self) -> None:
        super().__init__()
        self.spans: dict[Output, Span] = {}

    def of_body(self, body: Function, inputs: Sequence[Span]) -> list[Span]:
        self.spans.update(zip((parameter.output() for parameter in body.parameters), inputs, strict=True))
        return super().of_body(body, inputs)

    def step(self, node: Node, inputs: list[Span]) -> list[Span]:
        spans = super().step(node, inputs)
        if node.function is not None:
            self.spans.update(zip(node.outputs, map(_summary, spans), strict=True))
        return spans


def _summary(span: Span) -> Span:
    return span if span.constant is not None else span.whole()


def plan(
    function: Function, kind: ElementType, feeds: Feeds, keep: Collection[str], *, narrow_ports: bool
) -> Plan:
    """Attention is taken apart in `function`, and its masks are limited, since its scores must fit too."""
    kept = kept_nodes(function, keep)
    for part in list(function.functions()):
        legalize(part, lambda node: node in kept or not isinstance(node, ops.ScaledDotProductAttention))
    limited = {
        v for part in function.functions() for v in narrowing.limit_masks(part, kind, lambda n: n not in kept)
    }
    analysis = _Recording()
    analysis.of_function(function)
    values = [value for node in all_nodes(function) for value in node.outputs]
    spans = {value: analysis.spans.get(value) or analysis.unknown(value) for value in values}
    delicate = {
        v for part in function.functions() for v in narrowing.delicate_values(part, spans, kind, limited)
    }
    floats = [value for value in values if value.element_type in narrowing.WIDE and value not in delicate]
    ranges = _fitting_ranges(function, floats, spans, kind, feeds)
    wide = {value for value in values if value.element_type in narrowing.WIDE} - ranges.keys()

    chosen = [node for node in all_nodes(function) if node not in kept and narrowing.can_narrow(node, wide)]
    made = Plan(function, _layers(chosen, kind, ranges), _BF16_SINCE if kind is bf16 else 0)
    made.layers += _stored_layers(function, kind, {*chosen, *kept}, ranges)
    made.notes = _notes(ranges, wide, delicate, kind, has_feeds=bool(feeds))
    if narrow_ports:
        made.finish = partial(_with_narrow_ports, kind=kind, wide=_wide_ports(function, ranges))
        made.notes += [f"{name} stays wide, since it may not fit" for name in _wide_ports(function, ranges)]
    return made


def _fitting_ranges(
    function: Function,
    values: Sequence[Output],
    spans: Mapping[Output, Span],
    kind: ElementType,
    feeds: Feeds,
) -> dict[Output, Range]:
    """Those of the values that are proven or seen to fit. Constants that do not are delicate."""
    greatest = FORMATS[kind].greatest
    has_wide_range = greatest > 1e38
    is_proven = {v: has_wide_range or v.constant is not None or spans[v].peak <= greatest for v in values}
    found = {
        value: Range(spans[value].least, spans[value].greatest, True) for value in values if is_proven[value]
    }
    extents = {value: Extent() for value in values if not is_proven[value]}
    observe(function, feeds, list(extents.items()))
    for value, extent in extents.items():
        peak = max(-extent.low, extent.high)
        if extent.was_seen and _HEADROOM * peak <= greatest and not 0 < peak < _HEADROOM * LEAST_NORMAL[kind]:
            found[value] = Range(extent.low, extent.high, False)
    return found


def _layers(nodes: Iterable[Node], kind: ElementType, ranges: Mapping[Output, Range]) -> list[Layer]:
    """Each starts at a product, and holds the lighter nodes up to the next."""
    layers, narrow = list[Layer](), partial(narrowing.narrowed, kind=kind)

    def edit_of(node: Node) -> Edit:
        return lambda inputs: narrowing.on_narrow_floats(node, inputs(node), narrow)

    for node in nodes:
        if not layers or node.count_flops() != 0 or node.function is not layers[-1].node.function:
            layers.append(Layer(node, kind.name, {}, 0))
        layer = layers[-1]
        layer.edits[node] = edit_of(node)
        layer.weights += sum(
            v.constant.nbytes for v in narrowing.wide_operands(node) if v.constant is not None
        )
        known = [*(ranges[v] for v in node.outputs if v in ranges), *([layer.range] if layer.range else [])]
        if known:
            lows, highs, proofs = zip(*known, strict=True)
            layer.range = Range(min(lows), max(highs), all(proofs))
    return layers


def _stored_layers(
    function: Function, kind: ElementType, others: Collection[Node], ranges: Mapping[Output, Range]
) -> list[Layer]:
    """Weights can be stored narrow for a node that must compute wide."""

    def edit_of(node: ops.Constant) -> Edit:
        return lambda _: (
            ops.Convert(narrowing.narrowed(node.output(), kind), node.output().element_type).outputs
        )

    layers = []
    for node in all_nodes(function):
        if (
            isinstance(node, ops.Constant)
            and node.value.size > MAX_TRACKED_ELEMENTS
            and node.output() in ranges
        ):
            users = [user for user in node.users if user not in others]
            if users and is_learned(node.value) and not any(user.quantizes for user in users):
                choice = f"{kind} weights"
                layers.append(
                    Layer(users[0], choice, {node: edit_of(node)}, node.value.nbytes, ranges[node.output()])
                )
    return [layer for layer in layers if layer.node.outputs]


def _notes(
    ranges: Mapping[Output, Range],
    wide: Collection[Output],
    delicate: Collection[Output],
    kind: ElementType,
    *,
    has_feeds: bool,
) -> list[str]:
    def named(values: Iterable[Output]) -> str:
        labels = sorted(f"%{value.label}" for value in values)
        shown = labels[:_MOST_NAMED] + ["..."] * (len(labels) > _MOST_NAMED)
        return f"{len(labels)} tensors ({', '.join(shown)})"

    computed = [found for value, found in ranges.items() if value.constant is None]
    proven = sum(found.is_proven for found in computed)
    notes = [f"{proven} tensors are proven to fit {kind}, and {len(computed) - proven} were seen to"]
    if delicate:
        notes.append(f"{named(delicate)} stay wide: they come from large integers or extreme constants")
    if others := [value for value in wide if value not in delicate]:
        reason = (
            "they were not seen to fit" if has_feeds else "nothing proves that they fit, but calibration may"
        )
        notes.append(f"{named(others)} stay wide: {reason}")
    return notes


def _wide_ports(function: Function, ranges: Mapping[Output, Range]) -> list[str]:
    """The outputs that cannot be narrow. For an input, that is up to the caller."""
    return [
        r.name for r in function.results if r.value.element_type in narrowing.WIDE and r.value not in ranges
    ]


def _with_narrow_ports(function: Function, kind: ElementType, wide: Collection[str]) -> Function:
    for result in list(function.results):
        if result.value.element_type in narrowing.WIDE and result.name not in wide:
            function.postprocess(result.name, partial(narrowing.converted, kind=kind))
    for port in list(function.parameters):
        if port.element_type in narrowing.WIDE and port.default is None:
            function.preprocess(
                port.name, partial(ops.Convert, destination_type=port.element_type), element_type=kind
            )
    return function
