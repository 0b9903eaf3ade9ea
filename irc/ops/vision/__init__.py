"""Ops on images, regions and boxes."""

from irc.ops.vision.batches import BatchToSpace, SpaceToBatch
from irc.ops.vision.blocks import DepthToSpace, ReorgYolo, ShuffleChannels, SpaceToDepth
from irc.ops.vision.decoding import ImageDecoder
from irc.ops.vision.patches import Col2Im, ExtractImagePatches
from irc.ops.vision.regions import GridSample, ROIAlign, ROIPooling
from irc.ops.vision.suppression import NonMaxSuppression

__all__ = [
    "BatchToSpace",
    "Col2Im",
    "DepthToSpace",
    "ExtractImagePatches",
    "GridSample",
    "ImageDecoder",
    "NonMaxSuppression",
    "ROIAlign",
    "ROIPooling",
    "ReorgYolo",
    "ShuffleChannels",
    "SpaceToBatch",
    "SpaceToDepth",
]
