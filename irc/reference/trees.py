"""Decision trees as tables of branches. A child below 0 is the complement of a leaf's number."""

import numpy as np

from irc.core.element_type import Array


def check_forest(features: Array, children: Array, roots: Array) -> None:
    """Every walk must end at a leaf."""
    count = len(features)
    if children.shape != (count, 2) or max(children.max(initial=-1), roots.max(initial=-1)) >= count:
        raise ValueError("a tree names a branch that it does not have")
    if features.min(initial=0) < 0:
        raise ValueError("a feature's number is negative")
    parents = np.bincount(children[children >= 0], minlength=count)
    level = np.flatnonzero(parents == 0)
    while len(level):
        below = children[level]
        reached, times = np.unique(below[below >= 0], return_counts=True)
        parents[reached] -= times
        level = reached[parents[reached] == 0]
    if parents.any():
        raise ValueError("a tree has a cycle")


def leaves(rows: Array, features: Array, thresholds: Array, children: Array, roots: Array) -> Array:
    """All walks take their steps together."""
    at = np.repeat(roots.ravel(), len(rows))
    walking = np.flatnonzero(at >= 0)
    while len(walking):
        branch = at[walking]
        is_left = rows[walking % len(rows), features[branch]] <= thresholds[branch]
        at[walking] = children[branch, 1 - is_left]
        walking = walking[at[walking] >= 0]
    return ~at.reshape(*roots.shape, len(rows))
