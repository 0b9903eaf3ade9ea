"""Ensembles of decision trees: a TreeLeaves, and then the reduction of the weights of the leaves."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import Array, f32, f64
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.ml import forest
from irc.formats.onnx.converters.ml.common import (
    TRANSFORMS,
    best_class,
    column,
    label_of,
    listed,
    ml,
    rows_of,
    transformed,
)
from irc.formats.onnx.converters.registry import Floats, Ints, Strings
from irc.ops.idioms import Made, cast, chosen, like, type_of

_TESTS = {f"BRANCH_{name}": test for test, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}
_LEAF = -1
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
"""In the order of their numbers."""


class _Weights(NamedTuple):
    """An array for each field, with an entry for each weight that a leaf gives to a target."""

    leaves: Array
    targets: Array
    values: Array
    trees: Array | None = None


def _scores(
    rows: Output, branches: forest.Branches, roots: Array, weights: _Weights, targets: int, aggregate: str
) -> Output:
    """[rows, targets]. A target to which no leaf gives anything is 0."""
    absent = chosen(
        "aggregate_function", aggregate, dict(zip(_AGGREGATES, (0, 0, np.inf, -np.inf), strict=True))
    )
    if not 0 <= weights.targets.min(initial=0) <= weights.targets.max(initial=0) < targets:
        raise ValidationError("a leaf has a weight for a target that does not exist")
    spare = (
        int(max(~min(branches.if_true.min(initial=-1), branches.if_false.min(initial=-1), roots.min()), 0))
        + 1
    )
    trees, by_target = len(roots), _by_target(roots, weights, targets, spare)
    table = np.full((spare + 1, targets if by_target is None else 1), absent, type_of(rows).dtype)
    combine = {"MIN": np.minimum, "MAX": np.maximum}.get(aggregate, np.add)
    combine.at(table, (weights.leaves, weights.targets * (by_target is None)), weights.values)
    reduction: Any = {"MIN": ops.ReduceMin, "MAX": ops.ReduceMax}.get(aggregate, ops.ReduceSum)
    if by_target is None and targets > 1:
        scores = reduction(ops.Gather(table, forest.leaves(rows, branches, roots), 0), [0])
    else:
        found = forest.leaves(rows, branches, roots[None] if by_target is None else by_target)
        scores = ops.Transpose(reduction(ops.Gather(table[:, 0], found, 0), [1]), [1, 0])
    if absent:
        return ops.Select(ops.Equal(scores, absent), 0, scores).output()
    result: Output = scores / trees if aggregate == "AVERAGE" else scores.output()
    return result


def _by_target(roots: Array, weights: _Weights, targets: int, spare: int) -> Array | None:
    """If each tree serves one target, as in boosting: a row of roots for each, padded with a spare leaf."""
    if weights.trees is None or targets == 1:
        return None
    served = np.full(len(roots), -1)
    served[weights.trees] = weights.targets
    if (served[weights.trees] != weights.targets).any():
        return None
    rows = [roots[served == target] for target in range(targets)]
    longest = max(1, *map(len, rows))
    return np.array([np.pad(row, (0, longest - len(row)), constant_values=~spare) for row in rows])


def _with_base(scores: Output, base: Array) -> Output:
    return cast(scores + like(scores, base) if len(base) else scores, f32)


def _rows(x: Output) -> Output:
    return rows_of(x, f64 if type_of(x) is f64 else f32)


def _either(numbers: Floats, tensor: Array | None) -> Array:
    return np.array(numbers, np.float64) if tensor is None else tensor.astype(np.float64).ravel()


def _flags(given: Ints, count: int) -> Array:
    return np.pad(np.array(given, bool), (0, count - len(given)))


def _numbered(
    leaves: tuple[Ints, Ints, Ints, Array],
    *,
    nodes_treeids: Ints,
    nodes_nodeids: Ints,
    nodes_modes: Strings,
    nodes_featureids: Ints,
    nodes_truenodeids: Ints,
    nodes_falsenodeids: Ints,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
) -> tuple[forest.Branches, Array, _Weights]:
    """The older ops name a node by its tree and its number there. A tree's first node is its root."""
    trees = np.array(nodes_treeids, np.int64)
    keys = trees << 32 | np.array(nodes_nodeids, np.int64)
    order, known = np.argsort(keys), _TESTS | {"LEAF": _LEAF}
    for mode in set(nodes_modes):
        chosen("nodes_modes", mode, known)
    tests = np.array([known[mode] for mode in nodes_modes])
    is_branch = tests != _LEAF
    numbers = np.where(is_branch, is_branch.cumsum() - 1, ~((~is_branch).cumsum() - 1))

    def number(owners: Array, ids: Array) -> Array:
        wanted = owners << 32 | ids
        found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        if (keys[found] != wanted).any():
            raise ValidationError("a tree names a node that it does not have")
        return np.asarray(numbers[found])

    sides = (
        number(trees[is_branch], np.array(ids)[is_branch]) for ids in (nodes_truenodeids, nodes_falsenodeids)
    )
    given = tests, np.array(nodes_featureids), _either(nodes_values, nodes_values_as_tensor)
    takes_nan = _flags(nodes_missing_value_tracks_true, len(tests))[is_branch]
    branches = forest.Branches._make([*(field[is_branch] for field in given), *sides, takes_nan])
    names, firsts = np.unique(trees, return_index=True)
    owners, ids, targets = (np.array(field, np.int64) for field in leaves[:3])
    places = number(owners, ids)
    fields = ~places, targets, leaves[3], np.searchsorted(names, owners)
    return branches, numbers[firsts], _Weights(*(field[places < 0] for field in fields))


@ml("TreeEnsembleRegressor")
def regressor(
    x: Output,
    *,
    target_treeids: Ints,
    target_nodeids: Ints,
    target_ids: Ints,
    n_targets: int,
    target_weights: Floats = (),
    target_weights_as_tensor: Array | None = None,
    aggregate_function: str = "SUM",
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    **nodes: Annotated[Any, _numbered],
) -> Made:
    values, base = (
        _either(target_weights, target_weights_as_tensor),
        _either(base_values, base_values_as_tensor),
    )
    parts = _numbered((target_treeids, target_nodeids, target_ids, values), **nodes)
    scores = _scores(_rows(x), *parts, n_targets, aggregate_function)
    return _finished(_with_base(scores, base), n_targets, post_transform)


def _finished(scores: Output, targets: int, transform: str) -> Output:
    if targets == 1 and transform not in ("NONE", "PROBIT"):
        raise UnsupportedError("runtimes disagree on the transform of a single target")
    return transformed(scores, transform)


@ml("TreeEnsembleClassifier")
def classifier(
    x: Output,
    *,
    class_treeids: Ints,
    class_nodeids: Ints,
    class_ids: Ints,
    class_weights: Floats = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    **nodes: Annotated[Any, _numbered],
) -> list[Made]:
    labels = listed(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    values, base = (
        _either(class_weights, class_weights_as_tensor),
        _either(base_values, base_values_as_tensor),
    )
    branches, roots, weights = _numbered((class_treeids, class_nodeids, class_ids, values), **nodes)
    is_binary = len(labels) == 2 and set(class_ids) == {0}
    if not is_binary and len(labels) <= 2:
        raise UnsupportedError("with two classes, it needs weights for the first alone")
    count = 1 if is_binary else len(labels)
    if len(base) not in (0, count):
        raise UnsupportedError("it needs a base value for each score, or none")
    scores = _with_base(_scores(_rows(x), branches, roots, weights, count, "SUM"), base)
    if not is_binary:
        return [label_of(labels, best_class(scores)), transformed(scores, post_transform)]
    # The one score is the second class's: a chance if no weight is negative, and else a margin.
    is_chance = bool((values >= 0).all()) and post_transform == "NONE"
    if post_transform not in ("NONE", "LOGISTIC"):
        raise UnsupportedError(f"post_transform={post_transform} is not supported for two classes")
    both = ops.Concat([1 - scores if is_chance else -scores, scores], 1).output()
    label = label_of(labels, column(scores, 0) > 0.5 * is_chance)
    return [label, transformed(both, post_transform)]


@ml("TreeEnsemble", since=5)
def ensemble(
    x: Output,
    *,
    tree_roots: Ints,
    nodes_modes: Array,
    nodes_featureids: Ints,
    nodes_splits: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Array,
    n_targets: int,
    aggregate_function: int = 1,
    post_transform: int = 0,
    membership_values: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Array | None = None,
) -> Made:
    if (
        nodes_modes.max(initial=0) > forest.MEMBER
        or min(nodes_truenodeids + nodes_falsenodeids + tree_roots) < 0
    ):
        raise ValidationError("a mode or a node's number is out of range")
    sides = (nodes_trueleafs, nodes_truenodeids), (nodes_falseleafs, nodes_falsenodeids)
    children = (np.where(is_leaf, ~np.array(ids), ids) for is_leaf, ids in sides)
    given = nodes_modes.astype(np.int64), np.array(nodes_featureids), _either((), nodes_splits)
    branches = forest.Branches._make(
        [*given, *children, _flags(nodes_missing_value_tracks_true, len(nodes_modes))]
    )
    branches = forest.without_sets(branches, _either((), membership_values))
    weights = _Weights(np.arange(len(leaf_targetids)), np.array(leaf_targetids), _either((), leaf_weights))
    aggregate = chosen("aggregate_function", aggregate_function, dict(enumerate(_AGGREGATES)))
    scores = _scores(_rows(x), branches, np.array(tree_roots), weights, n_targets, aggregate)
    transform = chosen("post_transform", post_transform, dict(enumerate(TRANSFORMS)))
    return cast(_finished(scores, n_targets, transform), type_of(x))
