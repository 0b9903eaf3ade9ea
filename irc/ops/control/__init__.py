"""Ops with bodies, state, and the nodes that stand for a format's own ops."""

from irc.ops.control.branch import If
from irc.ops.control.foreign import Call, Opaque

__all__ = ["Call", "If", "Opaque"]
