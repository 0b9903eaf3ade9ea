"""Passes that store or compute values in narrower types. No pipeline runs them unasked."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import attrs
import numpy as np

from irc import ops
from irc.core.element_type import ElementType, bf16, f16, f32, f64, i32, i64
from irc.core.errors import IrcError, ValidationError
from irc.core.function import Function
from irc.core.limits import MAX_TRACKED_ELEMENTS
from irc.core.node import Node
from irc.core.output import Output
from irc.core.records import frozen_record
from irc.passes.algebra.operands import rebuilt
from irc.passes.base import Pass
from irc.rewrite import Rewriter

_WIDE = (f32, f64)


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


def _converted(value: Output, kind: ElementType) -> Output:
    """`value` in another type, from before the Convert that widened it if there is one."""
    if isinstance(value.node, ops.Convert):
        source = value.node.data
        if source.element_type is kind:
            return source
        value = source if source.element_type.is_integral and kind.is_float else value
    return ops.Convert(value, kind).output()


def _retype(
    name: str, node: Node, inputs: Sequence[Output], rewriter: Rewriter, **attributes: object
) -> None:
    """Run `node` on narrower inputs, if it can, and widen its results for whoever still needs that."""
    try:
        twin = rebuilt(node, inputs, **attributes)
    except ValidationError:
        return
    pairs = zip(node.outputs, twin.outputs, strict=True)
    results = [
        new if new.element_type is old.element_type else ops.Convert(new, old.element_type)
        for old, new in pairs
    ]
    rewriter.replace(name, node, results)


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
                if value.element_type in _WIDE and not is_scale:
                    narrow = _narrowed(value, ElementType.of(self.type))
                    if narrow is not None:
                        rewriter.replace(self.name, node, ops.Convert(narrow, value.element_type))


class ConvertPrecision(_FloatPass):
    """Compute in f16 or bf16. Inputs and outputs keep their types.

    So do quantization, state, random numbers, arithmetic on sizes, and the elementwise work on a
    constant that the type cannot hold, such as a mask's -3.4e38 or an epsilon of 1e-12.
    """

    name = "convert-precision"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        kind = ElementType.of(self.type)
        out_of_range: set[Output] = set()

        @cache
        def narrow(value: Output) -> Output | None:
            if value in out_of_range or _is_size(value):
                return None
            if not isinstance(value.node, ops.Constant):
                return _converted(value, kind)
            new = _narrowed(value, kind)
            has_vanished = new is not None and value.node.value.any() and not np.asarray(new.constant).any()
            return None if has_vanished else new

        for node in function.walk():
            if node.outputs and node.is_pure and not (node.has_bodies or node.keeps_types):
                self._convert(node, narrow, out_of_range, rewriter)

    def _convert(
        self,
        node: Node,
        narrow: Callable[[Output], Output | None],
        out_of_range: set[Output],
        rewriter: Rewriter,
    ) -> None:
        flags = zip(node.inputs, node.operand_flags(), strict=True)
        found = [narrow(x) if shares and x.element_type in _WIDE else x for x, shares in flags]
        inputs = [value for value in found if value is not None]
        if len(inputs) < len(found):
            if node.passes_on_range:
                out_of_range.update(node.outputs)
        elif inputs != node.inputs:
            _retype(self.name, node, inputs, rewriter)


def _is_size(value: Output) -> bool:
    """Is `value` a list of sizes as floats, most of which a narrow float would round?"""
    return isinstance(value.node, ops.Convert) and value.node.data.tracked is not None


class NarrowIntegers(Pass):
    """Compute in i32 instead of i64 wherever bounds prove that every value fits. Results stay exact."""

    name = "narrow-integers"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        @cache
        def narrow(value: Output) -> Output:
            if isinstance(value.node, ops.Constant):
                return ops.Constant(value.node.value, i32).output()
            return _converted(value, i32)

        for node in function.walk():
            results_fit = all(_fits(value) for value in node.outputs if value.element_type is i64)
            if isinstance(node, ops.ShapeOf) and node.output_type is i64 and results_fit:
                _retype(self.name, node, node.inputs, rewriter, output_type=i32)
            elif node.ignores_integer_width:
                flags = list(zip(node.inputs, node.operand_flags(), strict=True))
                operands = [x for x, shares in flags if shares and x.element_type is i64]
                if operands and results_fit and all(map(_fits, operands)):
                    inputs = [narrow(x) if shares and x in operands else x for x, shares in flags]
                    _retype(self.name, node, inputs, rewriter)


def _fits(value: Output) -> bool:
    """The least i32 is left out, as dividing it by -1 overflows."""
    bounds = value.bounds()
    return i32.range[0] < bounds.min and bounds.max <= i32.range[1]
