"""Kernels on weights of 2 to 16 bits, which stay that narrow in memory.

`strips` lays the weights out, the same for every target, and reads them. `product` cuts a product into tasks
and tiles. It multiplies in one of two ways: `exact` in f32, or `rounded` in integers, after `rounding` has
made bytes of the left side, with the `dots` that the target has. `lookup` picks columns, such as embeddings.
"""

from irc.backends.cpu.kernels.coded.lookup import CodedLookup
from irc.backends.cpu.kernels.coded.product import CodedGemm
from irc.backends.cpu.kernels.coded.rounding import RowRounding

__all__ = ["CodedGemm", "CodedLookup", "RowRounding"]
