"""Ops on images, regions and boxes."""

from irc.ops.vision.blocks import DepthToSpace, ReorgYolo, ShuffleChannels, SpaceToDepth

__all__ = ["DepthToSpace", "ReorgYolo", "ShuffleChannels", "SpaceToDepth"]
