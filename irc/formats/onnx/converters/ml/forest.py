"""Turns the branches of ONNX's trees, with their seven kinds of test, into those of TreeLeaves."""

from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.errors import ValidationError
from irc.core.output import Output
from irc.ops.idioms import like, type_of
from irc.reference.trees import check_forest

AT_MOST, BELOW, AT_LEAST, ABOVE, EQUAL, UNEQUAL, MEMBER = range(7)
"""The tests, by their numbers in TreeEnsemble."""


class Branches(NamedTuple):
    """An array for each field. A child below 0 is the complement of a leaf's number."""

    tests: Array
    features: Array
    values: Array
    if_true: Array
    if_false: Array
    takes_nan: Array
    """Whether a NaN passes the test."""

    def extended(self, more: "Branches") -> "Branches":
        return Branches(*map(np.append, self, more))

    def selected(self, index: Array) -> "Branches":
        return Branches(*(field[index] for field in self))


def without_sets(branches: Branches, members: Array) -> Branches:
    """Each test of membership becomes a chain of equalities. In `members`, a NaN ends each set."""
    tested, ends = np.flatnonzero(branches.tests == MEMBER), np.isnan(members)
    if not len(tested):
        return branches
    if ends.sum() != len(tested) or not ends[-1]:
        raise ValidationError("membership_values needs a set for each BRANCH_MEMBER")
    owners, places = tested[np.cumsum(ends) - ends], len(branches.tests) + np.arange(len(members))
    links = branches.selected(owners)._replace(tests=np.full(len(members), EQUAL), values=members)
    links = links._replace(if_false=np.where(ends, links.if_false, places + 1))
    for field, value in ((branches.tests, EQUAL), (branches.values, np.nan)):
        field[tested] = value
    branches.if_false[tested] = places[np.append(True, ends[:-1])]
    return branches.extended(links)


def _without_equalities(branches: Branches) -> Branches:
    """A value is equal if it is at most, and then at least, as large."""
    is_unequal = branches.tests == UNEQUAL
    branches = _negated(branches._replace(takes_nan=branches.takes_nan | is_unequal), is_unequal)
    tested = np.flatnonzero(is_unequal | (branches.tests == EQUAL))
    second = branches.selected(tested)._replace(tests=np.full(len(tested), AT_LEAST))
    branches.tests[tested], branches.if_true[tested] = AT_MOST, len(branches.tests) + np.arange(len(tested))
    return branches.extended(second)


def _negated(branches: Branches, where: Array) -> Branches:
    if_true, if_false = np.where(
        where, [branches.if_false, branches.if_true], [branches.if_true, branches.if_false]
    )
    return branches._replace(if_true=if_true, if_false=if_false, takes_nan=branches.takes_nan ^ where)


def _as_upper_limits(branches: Branches, dtype: np.dtype[np.generic]) -> Branches:
    """Each test as `x <= value`, with values of the data's own type."""
    is_never = np.isnan(branches.values) | ((branches.tests == BELOW) & (branches.values == -np.inf))
    is_strict, is_lower = (np.isin(branches.tests, tests) for tests in ((BELOW, AT_LEAST), (AT_LEAST, ABOVE)))
    is_always = (branches.tests == AT_LEAST) & (branches.values == -np.inf)
    with np.errstate(over="ignore"):
        near = branches.values.astype(dtype)
    is_beyond = np.where(is_strict, near >= branches.values, near > branches.values)
    limits = np.where(is_beyond, np.nextafter(near, near.dtype.type(-np.inf)), near)
    # No value is at most NaN, so a test that none passes has that limit.
    limits[is_never | is_always] = np.nan
    return _negated(branches._replace(values=limits), is_lower & ~is_never)


def leaves(rows: Output, branches: Branches, roots: Array) -> Output:
    """The leaf that each row reaches in each tree, as [*roots.shape, rows].

    NaN is above every limit. A branch that wants it below reads a copy of the features that has -inf for it.
    """
    _, features, limits, below, above, nan_is_below = _as_upper_limits(
        _without_equalities(branches), type_of(rows).dtype
    )
    children, width = np.stack([below, above], 1), int(features.max(initial=-1)) + 1
    check_forest(features, children, roots)
    if nan_is_below.any():
        rows = ops.Gather(rows, np.arange(width), 1).output()
        is_missing = ops.IsNaN(rows)
        copies = [rows, ops.Select(is_missing, -np.inf, rows), ops.Select(is_missing, like(rows, 0), 1)]
        by_absence = nan_is_below & np.isnan(limits)  # Only NaN is below, so the third copy decides.
        rows = ops.Concat(copies[: 2 + by_absence.any()], 1).output()
        features, limits = (
            features + width * (nan_is_below.astype(int) + by_absence),
            np.where(by_absence, 0, limits),
        )
    tables = [table.astype(np.int32) for table in (features, children, roots)]
    return ops.TreeLeaves(rows, tables[0], limits, *tables[1:]).output()
