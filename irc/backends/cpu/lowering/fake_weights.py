"""Rounds the weights that a file holds as floats behind a FakeQuantize."""

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.quantization import level_grid
from irc.core.element_type import f32
from irc.core.evaluator import evaluate_outputs
from irc.core.function import Function
from irc.core.output import Output
from irc.passes import Pass
from irc.rewrite import Rewriter


class RoundFakeWeights(Pass):
    """Spell them as bytes that are converted, shifted and scaled, which `quantized_weights` recognises."""

    def run(self, function: Function, rewriter: Rewriter) -> None:
        for node in function.walk():
            if type(node) is not ops.FakeQuantize or node.data.element_type is not f32:
                continue
            if not all(map(_is_stored, node.inputs)):
                continue
            if (grid := level_grid(node, evaluate_outputs(node.inputs[1:], {}))) is None:
                continue
            zero, scale = (numbers.astype(np.float32) for numbers in grid)
            levels = np.rint(evaluate_outputs(node.outputs, {})[0] / scale + zero)
            if np.isfinite(levels).all():
                middle = node.levels // 2  # Symmetric weights then have no zero point.
                codes = ops.Convert(ops.Constant((levels - middle).astype(np.int8)), f32)
                centred = codes - (zero - middle) if (zero != middle).any() else codes
                rewriter.replace("round-fake-weights", node, centred * scale)


def _is_stored(value: Output) -> bool:
    """A constant, which may be kept in a narrower type."""
    return (value.node.data if type(value.node) is ops.Convert else value).constant is not None
