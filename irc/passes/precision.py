"""Passes that store or compute values in narrower types. No pipeline runs them unasked."""

import warnings
from collections.abc import Sequence
from functools import cache, partial

import attrs
import numpy as np

from irc import ops
from irc.core.element_type import ElementType, bf16, f16, i32, i64
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.core.limits import MAX_TRACKED_ELEMENTS
from irc.core.node import Node
from irc.core.output import Output
from irc.core.records import frozen_record
from irc.core.spans.analysis import Analysis
from irc.passes.base import Pass
from irc.passes.narrowing import (
    WIDE,
    can_narrow,
    converted,
    delicate_values,
    limit_masks,
    narrowed,
    on_narrow_floats,
    overflowing_squares,
    retyped,
)
from irc.rewrite import Rewriter


def _narrowed(constant: Output, kind: ElementType) -> Output | None:
    """A Constant in a narrower float type; None, with a warning, if a finite number would become infinite."""
    array = np.asarray(constant.constant)
    with np.errstate(over="ignore"):
        narrow = array.astype(kind.dtype)
    lost = array[np.isinf(narrow)]
    if (lost := lost[np.isfinite(lost)]).size:
        message = f"the constant {constant.label} holds {lost[0]:g}, which overflows {kind}"
        warnings.warn(f"{message}; it stays {constant.element_type}", stacklevel=2)
        return None
    return ops.Constant(narrow).output()


def _check_type(step: Pass, _: object, name: str) -> None:
    if name not in (f16.name, bf16.name):
        raise IrcError(f"{step.name} takes the type f16 or bf16, not {name!r}")


@frozen_record
class _FloatPass(Pass):
    type: str = attrs.field(default="f16", validator=_check_type)


@frozen_record
class CompressWeights(_FloatPass):
    """Store float weights as f16 or bf16, each behind a Convert to the type in which the model computes."""

    name = "compress-weights"
    min_size: int = MAX_TRACKED_ELEMENTS + 1
    """Smaller constants stay as they are: they save little, and may be settings that must be exact."""

    def run(self, function: Function, rewriter: Rewriter) -> None:
        for node in function.walk():
            if isinstance(node, ops.Constant) and node.value.size >= self.min_size:
                value, is_scale = node.output(), any(user.quantizes for user in node.users)
                if value.element_type in WIDE and not is_scale:
                    narrow = _narrowed(value, ElementType.of(self.type))
                    if narrow is not None:
                        rewriter.replace(self.name, node, ops.Convert(narrow, value.element_type))


class ConvertPrecision(_FloatPass):
    """Compute in f16 or bf16. Inputs and outputs keep their types.

    So do quantization, state and random numbers, and what ranges show to be at risk: large numbers that
    come from integers, sums of squares, and the elementwise work on a constant that the type cannot hold.
    """

    name = "convert-precision"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        kind = ElementType.of(self.type)
        limited = limit_masks(function, kind, partial(rewriter.begin, self.name))
        spans = Analysis().of_function(function)
        at_risk = delicate_values(function, spans, kind, limited) | overflowing_squares(spans, kind)
        for value in at_risk:
            if isinstance(value.node, ops.Constant):
                _narrowed(value, kind)  # For its warning.
        chosen = [node for node in function.ordered_ops() if can_narrow(node, at_risk)]
        narrow = cache(partial(narrowed, kind=kind))
        for node in chosen:
            if node.function is function and (results := on_narrow_floats(node, node.inputs, narrow)):
                rewriter.replace(self.name, node, results)


class NarrowIntegers(Pass):
    """Compute in i32 instead of i64 wherever bounds prove that every value fits. Results stay exact."""

    name = "narrow-integers"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        @cache
        def narrow(value: Output) -> Output:
            if isinstance(value.node, ops.Constant):
                return ops.Constant(value.node.value, i32).output()
            return converted(value, i32)

        for node in function.walk():
            results_fit = all(_fits(value) for value in node.outputs if value.element_type is i64)
            if isinstance(node, ops.ShapeOf) and node.output_type is i64 and results_fit:
                self._retype(node, node.inputs, rewriter, output_type=i32)
            elif node.ignores_integer_width:
                flags = list(zip(node.inputs, node.operand_flags(), strict=True))
                operands = [x for x, shares in flags if shares and x.element_type is i64]
                if operands and results_fit and all(map(_fits, operands)):
                    inputs = [narrow(x) if shares and x in operands else x for x, shares in flags]
                    self._retype(node, inputs, rewriter)

    def _retype(self, node: Node, inputs: Sequence[Output], rewriter: Rewriter, **attributes: object) -> None:
        if results := retyped(node, inputs, **attributes):
            rewriter.replace(self.name, node, results)


def _fits(value: Output) -> bool:
    """The least i32 is left out, as dividing it by -1 overflows."""
    bounds = value.bounds()
    return i32.range[0] < bounds.min and bounds.max <= i32.range[1]
