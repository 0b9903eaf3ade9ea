"""Recognises the ops that exporters write out in pieces."""

from irc.passes.base import Pass, rule_pass
from irc.passes.fusion import activations, attention, normalizations

PASSES: list[Pass] = [
    rule_pass(
        "fusion",
        [*normalizations.RULES, *activations.RULES, *attention.RULES],
        "Recognise normalizations, activations and attention.",
    )
]
