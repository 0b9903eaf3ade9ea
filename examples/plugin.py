"""An op and a rule of your own.

irc-opt model.onnx --plugin examples/plugin.py -o out.irc
"""

import irc
from irc import ops
from irc.rewrite import Decline, Replacement, match, rule


@irc.op("Midpoint")
class Midpoint(irc.Composite):
    """The value halfway between a and b."""

    a: irc.In
    b: irc.In

    def decompose(self) -> irc.Output:
        return (self.a + self.b) / 2


@rule(match(ops.Divide, match(ops.Add, "a", "b", only_use=True), "divisor"))
def find_midpoint(a: irc.Output, b: irc.Output, divisor: irc.Output) -> Replacement:
    """(a + b) / 2 is a Midpoint."""
    if divisor.constant is None or divisor.rank != 0 or divisor.constant != 2:
        return Decline("the divisor is not the scalar 2")
    return Midpoint(a, b) if a.element_type.is_float else Decline("integers may round another way")
