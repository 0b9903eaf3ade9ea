"""Which floats may be narrowed, and how a node computes on them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from irc import ops
from irc.core.element_type import ElementType, f32, f64
from irc.core.errors import ValidationError
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Input, Output
from irc.core.spans import Span
from irc.core.spans.analysis import nearby_span
from irc.core.spans.relations import Norm
from irc.core.spans.span import FORMATS
from irc.passes.algebra.operands import rebuilt
from irc.passes.rounding import LEAST_NORMAL

WIDE = (f32, f64)

_MASK_SHARE, _MASKS_ADDED, _MASK_NODES = 4, 3, 32
"""A mask goes down to that part of the type's range, so that some can be added to a score."""


def converted(value: Output, kind: ElementType) -> Output:
    """`value` in another type, from before the Convert that widened it if there is one."""
    if isinstance(value.node, ops.Convert):
        source = value.node.data
        if source.element_type is kind:
            return source
        value = source if source.element_type.is_integral and kind.is_float else value
    return ops.Convert(value, kind).output()


def narrowed(value: Output, kind: ElementType) -> Output:
    if isinstance(value.node, ops.Constant):
        return ops.Constant(value.node.value.astype(kind.dtype)).output()
    return converted(value, kind)


def retyped(node: Node, inputs: Sequence[Output], **attributes: object) -> list[Output] | None:
    """`node` on narrower inputs, if it can take them, with its results widened for whoever needs that."""
    try:
        twin = rebuilt(node, inputs, **attributes)
    except ValidationError:
        return None
    return [
        new if new.element_type is old.element_type else ops.Convert(new, old.element_type).output()
        for old, new in zip(node.outputs, twin.outputs, strict=True)
    ]


def wide_operands(node: Node) -> list[Output]:
    flags = zip(node.inputs, node.operand_flags(), strict=True)
    return [value for value, is_operand in flags if is_operand and value.element_type in WIDE]


def can_narrow(node: Node, must_stay: Collection[Output]) -> bool:
    if not (node.outputs and node.is_pure) or node.has_bodies or node.keeps_types:
        return False
    operands = wide_operands(node)
    return bool(operands) and not any(value in must_stay for value in (*operands, *node.outputs))


def on_narrow_floats(
    node: Node, inputs: Sequence[Output], narrow: Callable[[Output], Output]
) -> list[Output] | None:
    flags = zip(inputs, node.operand_flags(), strict=True)
    return retyped(node, [narrow(x) if shares and x.element_type in WIDE else x for x, shares in flags])


def delicate_values(
    function: Function, spans: Mapping[Output, Span], kind: ElementType, exempt: Collection[Output] = ()
) -> set[Output]:
    """The values that `kind` would spoil for some inputs, however well it holds them for others.

    Trouble starts at an integer that becomes a float, or at a constant out of range. It follows the
    elementwise work on those, until a proof shows the result to be ordinary.
    """
    stored, tiny = FORMATS[kind], LEAST_NORMAL[kind]
    delicate, counted, guarded = set[Output](), set[Output](), set[Output]()
    for node in function.ordered_ops():
        sources = [value for value in node.inputs if value.element_type.is_float]
        variables = [value for value in sources if value.constant is None]
        is_local = node.passes_on_range or bool(node.moves)
        for value in node.outputs:
            span = spans[value]
            if value.element_type not in WIDE or value in exempt:
                continue
            if isinstance(node, ops.Constant):
                if (size := _finite_peak(span)) > stored.greatest or 0 < size < stored.least:
                    delicate.add(value)
                    (counted if size > 1 else guarded).add(value)
                continue
            is_whole = isinstance(node, ops.Convert | ops.Range) and node.inputs[0].element_type.is_integral
            is_derived = bool(variables) and counted.issuperset(variables)
            meets_count = is_local and not counted.isdisjoint(sources) and not delicate.isdisjoint(sources)
            if (is_whole and not node.decompresses) or is_derived or meets_count:
                if is_inexact := span.peak > 2 / stored.epsilon:
                    delicate.add(value)
                if is_inexact or not meets_count:
                    counted.add(value)
            guards = guarded.intersection(sources) if is_local else set()
            if guards and (0 < span.least < tiny or any(guard.constant is not None for guard in guards)):
                delicate.add(value)
                guarded.add(value)
    return delicate


def overflowing_squares(spans: Mapping[Output, Span], kind: ElementType) -> set[Output]:
    """The squares, and their sums, that are not proven to fit."""
    norms = (
        value for value, span in spans.items() if isinstance(span.relation, Norm) and span.relation.power == 2
    )
    return {value for value in norms if spans[value].peak > FORMATS[kind].greatest}


def _finite_peak(span: Span) -> float:
    return span.peak if span.is_finite else float(np.abs(span.low[np.isfinite(span.low)]).max(initial=0))


def limit_masks(function: Function, kind: ElementType, may_edit: Callable[[Node], bool]) -> set[Output]:
    """Raise the masks of attention to a depth that `kind` holds. Return the values that then fit."""
    depth, limited = -(FORMATS[kind].greatest + 32) / _MASK_SHARE, dict[Output, Output]()
    masked = set[Output]()
    for node in function.ordered_ops():
        for use in _mask_uses(node):
            mask = use.source_output
            span = nearby_span(mask, _MASK_NODES)
            holds_only_infinity = mask.constant is not None and _finite_peak(span) < -depth
            if span.least >= -FORMATS[kind].greatest or holds_only_infinity or not may_edit(use.node):
                continue
            if mask not in limited:
                clamp = ops.Clamp(mask, depth, -depth)
                limited[mask] = (clamp.constant_fold() or clamp.outputs)[0]
            function.adopt([limited[mask].node])
            function.connect(use, limited[mask])
            function.release(mask.node)
            masked.update(use.node.outputs)
    function.settle()
    return {*limited.values(), *masked}


def _mask_uses(node: Node) -> Iterator[Input]:
    """The inputs at which masks meet the scores that only this Softmax or attention reads."""
    if isinstance(node, ops.ScaledDotProductAttention) and (mask := node.used_mask) is not None:
        yield from [node.input(3)] if mask.element_type in WIDE else []
    scores = node.inputs[0] if isinstance(node, ops.Softmax) else None
    for _ in range(_MASKS_ADDED):
        if scores is None or len(scores.uses) > 1 or not isinstance(scores.node, ops.Add | ops.Select):
            return
        *_, first, second = map(scores.node.input, range(len(scores.node.inputs)))
        if _is_score(second.source_output):
            first, second = second, first
        if not _is_score(scores := first.source_output) or _is_score(second.source_output):
            return
        yield from [second] if scores.element_type in WIDE else []


def _is_score(value: Output, depth: int = 2 * _MASKS_ADDED) -> bool:
    """Does it come from a product, by way of scales and other masks?"""
    node = value.node
    if isinstance(node, ops.MatMul | ops.Einsum):
        return True
    is_local = node.passes_on_range or bool(node.moves)
    floats = (source for source in node.inputs if source.element_type.is_float)
    return bool(depth) and is_local and any(_is_score(source, depth - 1) for source in floats)
