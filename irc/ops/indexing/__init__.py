"""Gathers, scatters, sorting and searching."""

from irc.ops.indexing.converting import BitCast, ConvertPromoteTypes
from irc.ops.indexing.gathering import GatherElements, GatherND
from irc.ops.indexing.generating import Eye, OneHot
from irc.ops.indexing.ordering import Bucketize, CumSum, NonZero, SearchSorted, TopK, Unique
from irc.ops.indexing.permuting import Reverse, ReverseSequence, Roll
from irc.ops.indexing.scattering import ScatterElementsUpdate, ScatterNDUpdate, ScatterUpdate, SliceScatter
from irc.ops.indexing.searching import Lookup, TreeLeaves
from irc.ops.indexing.segments import (
    EmbeddingBagOffsets,
    EmbeddingBagOffsetsSum,
    EmbeddingBagPacked,
    EmbeddingBagPackedSum,
    EmbeddingSegmentsSum,
    SegmentMax,
)
from irc.ops.indexing.strided import StridedSlice

__all__ = [
    "BitCast",
    "Bucketize",
    "ConvertPromoteTypes",
    "CumSum",
    "EmbeddingBagOffsets",
    "EmbeddingBagOffsetsSum",
    "EmbeddingBagPacked",
    "EmbeddingBagPackedSum",
    "EmbeddingSegmentsSum",
    "Eye",
    "GatherElements",
    "GatherND",
    "Lookup",
    "NonZero",
    "OneHot",
    "Reverse",
    "ReverseSequence",
    "Roll",
    "ScatterElementsUpdate",
    "ScatterNDUpdate",
    "ScatterUpdate",
    "SearchSorted",
    "SegmentMax",
    "SliceScatter",
    "StridedSlice",
    "TopK",
    "TreeLeaves",
    "Unique",
]
