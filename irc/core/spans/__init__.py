"""Proven ranges of tensors, floats included. Nothing here runs until someone asks.

A `Span` holds the ends of a range, for each channel where they differ. `span` has its interval arithmetic,
`sums` that of sums and products of matrices, `curves` that of functions of one number, and `relations` what
ties the elements of a row together. An op combines these in `infer_spans`, as if on real numbers. `analysis`
takes spans through a graph, and rounds each outward to its tensor's type.
"""

from irc.core.spans.span import ANYTHING, ZERO, Span

__all__ = ["ANYTHING", "ZERO", "Span"]
