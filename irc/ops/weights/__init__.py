"""One description of quantized weights, however a file spells them.

`recognition` walks from a value up to stored codes. On the way back down it moves a `record` through
each op, where `codes` keeps track of the place of each code in memory and `blocks` of which
elements share a scale. No code is read until someone asks for it.
"""

from irc.ops.weights.recognition import quantized_weights
from irc.ops.weights.record import QuantizedWeights

__all__ = ["QuantizedWeights", "quantized_weights"]
