"""Fits a lowered program to a target, and leaves the original as it is.

`folding` merges the scales of quantized values, and `epilogues` fuses loops into the products before them.
`selection` picks a kernel for each step, which makes it one of the `launches`. `segments` groups those
between the steps that work on arrays, and `memory` shares an arena among their buffers. `listing` prints a
program before or after, `footprint` bounds its memory, and `slowness` estimates what its fallbacks cost.
"""

from irc.backends.cpu.scheduling.segments import schedule

__all__ = ["schedule"]
