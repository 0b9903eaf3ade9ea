"""Ops with bodies, state, sequences, and the nodes that stand for a format's own ops."""

from irc.ops.control.branch import If
from irc.ops.control.foreign import Call, Opaque
from irc.ops.control.iterator import TensorIterator
from irc.ops.control.loop import Loop
from irc.ops.control.sequences import (
    ConcatFromSequence,
    Optional,
    OptionalGetElement,
    OptionalHasElement,
    SequenceAt,
    SequenceConstruct,
    SequenceErase,
    SequenceInsert,
    SequenceLength,
    SplitToSequence,
    ZipMap,
)
from irc.ops.control.state import Assign, ExpectSizes, ReadValue

__all__ = [
    "Assign",
    "Call",
    "ConcatFromSequence",
    "ExpectSizes",
    "If",
    "Loop",
    "Opaque",
    "Optional",
    "OptionalGetElement",
    "OptionalHasElement",
    "ReadValue",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceErase",
    "SequenceInsert",
    "SequenceLength",
    "SplitToSequence",
    "TensorIterator",
    "ZipMap",
]
