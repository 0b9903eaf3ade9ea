"""Ops with bodies, state, and the nodes that stand for a format's own ops."""

from irc.ops.control.branch import If
from irc.ops.control.foreign import Call, Opaque
from irc.ops.control.iterator import TensorIterator
from irc.ops.control.loop import Loop
from irc.ops.control.state import Assign, ExpectSizes, ReadValue

__all__ = ["Assign", "Call", "ExpectSizes", "If", "Loop", "Opaque", "ReadValue", "TensorIterator"]
