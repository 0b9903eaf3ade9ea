"""Gathers, scatters, sorting and searching."""

from irc.ops.indexing.gathering import GatherElements, GatherND
from irc.ops.indexing.generating import Eye, OneHot
from irc.ops.indexing.ordering import Bucketize, CumSum, NonZero, SearchSorted, TopK, Unique
from irc.ops.indexing.scattering import ScatterElementsUpdate, ScatterNDUpdate, ScatterUpdate
from irc.ops.indexing.strided import StridedSlice

__all__ = [
    "Bucketize",
    "CumSum",
    "Eye",
    "GatherElements",
    "GatherND",
    "NonZero",
    "OneHot",
    "ScatterElementsUpdate",
    "ScatterNDUpdate",
    "ScatterUpdate",
    "SearchSorted",
    "StridedSlice",
    "TopK",
    "Unique",
]
