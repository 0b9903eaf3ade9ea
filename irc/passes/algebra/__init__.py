"""Graph algebra: rewrites that follow from what the ops compute."""

from irc.passes.algebra import (
    affine,
    elementwise,
    hoisting,
    products,
    reshapes,
    scaling,
    siblings,
    transposes,
)
from irc.passes.base import Pass, rule_pass

PASSES: list[Pass] = [
    rule_pass(
        "algebra",
        [
            *transposes.RULES,
            *reshapes.RULES,
            *elementwise.RULES,
            *affine.RULES,
            *scaling.RULES,
            *products.RULES,
        ],
        "Merge Transposes and chains of constants, and fold scales, shifts and pads into products.",
    ),
    # After the scales, which are simplest to fold while each product has weights of its own.
    rule_pass(
        "merge-siblings",
        [*siblings.RULES, *hoisting.RULES],
        "Merge products of one input, and what follows each.",
    ),
    transposes.SinkTransposes(),
    reshapes.SinkReshapes(),
]
