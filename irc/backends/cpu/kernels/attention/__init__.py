"""softmax(q kᵀ scale + mask) v, which reads its inputs in place and never holds all the scores.

`kernel` cuts the work into tasks, each on some `heads`. Many queries go in `blocks`, one in each lane. A few
would leave those lanes empty, so they go as `rows`, with the lanes along the head. Keys that a mask hides
from all of a task's queries are not read.
"""

from irc.backends.cpu.kernels.attention.kernel import Attention, AttentionMerge

__all__ = ["Attention", "AttentionMerge"]
