"""Ops that find where a value belongs: among keys, or among the leaves of decision trees."""

import numpy as np

from irc.core.element_type import FLOAT, Array, i32, i64
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.output import Value
from irc.core.registry import op
from irc.ops.indexing.checks import bound_output
from irc.ops.indexing.ordering import SearchSorted
from irc.ops.tensor import Equal, Gather, IsNaN, Minimum, Select
from irc.reference import trees


def _places(keys: Array) -> dict[object, int]:
    """NaN, which equals nothing, is under None."""
    return {key if key == key else None: place for place, key in enumerate(keys.tolist())}


@op("Lookup")
class Lookup(Node):
    """For each element, the last position of an equal one among `keys`, or -1. NaN equals NaN."""

    data: In
    keys: In
    in_opsets, keeps_types = False, True

    def validate_and_infer_types(self) -> None:
        self.common_type(self.data, self.keys)
        self.set_output_type(0, i64, self.data.partial_shape)
        bound_output(self.output(), -1, self.ranked(self.keys, 1)[0].max - 1)

    def compute(self, data: Array, keys: Array) -> Array:
        places = _places(keys)
        found = [places.get(item if item == item else None, -1) for item in data.ravel().tolist()]
        return np.array(found, np.int64).reshape(data.shape)

    def decompose(self) -> Value | None:
        keys, kind = self.keys.constant, self.keys.element_type
        if keys is None or not (kind.is_float or kind.is_integer):
            return None
        places = _places(keys)
        absent = Select(IsNaN(self.data), np.int64(places.pop(None)), -1) if None in places else np.int64(-1)
        positions = np.array(sorted(places.values(), key=keys.__getitem__), np.int64)
        if not len(positions):
            return None
        nearest = Minimum(SearchSorted(keys[positions], self.data), len(positions) - 1)
        return Select(
            Equal(Gather(keys[positions], nearest, 0), self.data), Gather(positions, nearest, 0), absent
        )


@op("TreeLeaves")
class TreeLeaves(Node):
    """The leaf that each row of `data` reaches from each of `roots`, as [*roots.shape, rows].

    A branch leads to the first of its two `children` if the row's element at its place in `features` is at
    most its place in `thresholds`, and else to the second. A child or a root below 0 is the leaf `~child`.
    """

    data: In
    features: Aux
    thresholds: In
    children: Aux
    roots: Aux
    in_opsets, keeps_types = False, True

    def validate_and_infer_types(self) -> None:
        self.common_type(self.data, self.thresholds, kinds=FLOAT)
        self.check(
            self.common_type(self.features, self.children, self.roots) is i32, "its tables must be i32"
        )
        self.equal_size(self.ranked(self.features, 1)[0], self.ranked(self.thresholds, 1)[0])
        roots, rows = self.roots.partial_shape, self.ranked(self.data, 2)[0]
        self.set_output_type(0, i32, None if roots.rank is None else [*roots, rows])
        bound_output(self.output(), 0, i32.range[1])

    def compute(
        self, data: Array, features: Array, thresholds: Array, children: Array, roots: Array
    ) -> Array:
        trees.check_forest(features, children, roots)
        return trees.leaves(data, features, thresholds, children, roots)
