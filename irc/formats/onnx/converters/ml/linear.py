"""Linear models and support vector machines."""

import itertools
from collections.abc import Sequence

import numpy as np

from irc import ops
from irc.core.element_type import Array, boolean, f32, i64
from irc.core.errors import UnsupportedError
from irc.core.function import Function
from irc.core.output import Output
from irc.formats.onnx.converters.ml.common import (
    best_class,
    column,
    floats,
    label_of,
    listed,
    ml,
    rows_of,
    transformed,
)
from irc.formats.onnx.converters.registry import Floats, Ints, Strings
from irc.ops.idioms import Made, cast, chosen

_LEAST_CHANCE, _ROUNDS, _PRECISION = 1e-7, 100, 0.005
"""Those of LIBSVM's coupling."""


def _affine(x: Output, coefficients: Floats, intercepts: Floats, count: int) -> Output:
    scores = rows_of(x) @ floats(coefficients).reshape(count, -1).T
    return scores + floats(intercepts) if intercepts else scores


@ml("LinearRegressor")
def linear_regressor(
    x: Output,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Made:
    if targets == 1 and post_transform not in ("NONE", "PROBIT"):
        raise UnsupportedError("onnxruntime does not transform a single target")
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@ml("LinearClassifier")
def linear_classifier(
    x: Output,
    *,
    coefficients: Floats,
    intercepts: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Made]:
    labels = listed(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    if len(intercepts) != len(labels) or len(labels) < 2:
        raise UnsupportedError("it needs a row of coefficients for each of several classes")
    scores = _affine(x, coefficients, intercepts, len(labels))
    return [label_of(labels, best_class(scores)), transformed(scores, post_transform)]


def _similarities(rows: Output, vectors: Array, kernel_type: str, kernel_params: Floats) -> Output:
    """[rows, vectors]. Distances come from differences, since expanding their squares would cancel."""
    gamma, shift, degree = kernel_params or (0.0, 0.0, 0.0)
    if chosen("kernel_type", kernel_type, {"RBF": True, "LINEAR": False, "POLY": False, "SIGMOID": False}):
        apart = ops.Unsqueeze(rows, [1]) - vectors
        return ops.Exp(ops.ReduceSum(apart * apart, [2]) * -gamma).output()
    if kernel_type == "LINEAR":
        return rows @ vectors.T
    affine = rows @ vectors.T * gamma + shift
    return (ops.Power(affine, degree) if kernel_type == "POLY" else ops.Tanh(affine)).output()


@ml("SVMRegressor")
def svm_regressor(
    x: Output,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = (),
) -> Made:
    if post_transform != "NONE":
        raise UnsupportedError("onnxruntime does not transform a single target")
    if n_supports:
        x = _similarities(
            rows_of(x), floats(support_vectors).reshape(n_supports, -1), kernel_type, kernel_params
        )
    scores = _affine(x, coefficients, rho[:1], 1)
    return ops.Select(scores > 0, np.float32(1), np.float32(-1)) if one_class else scores


@ml("SVMClassifier")
def svm_classifier(
    x: Output,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> list[Made]:
    """Each pair of classes has a decision, which is above 0 where it votes for the first."""
    labels = listed(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    count, ends = len(labels), np.cumsum([0, *vectors_per_class])
    if not ends[-1] or len(vectors_per_class) != count or post_transform != "NONE":
        raise UnsupportedError("it needs support vectors, and no post_transform")
    pairs, duals = list(itertools.combinations(range(count), 2)), floats(coefficients).reshape(count - 1, -1)
    weights, votes = (
        np.zeros((ends[-1], len(pairs)), np.float32),
        np.zeros((2, len(pairs), count), np.float32),
    )
    for pair, (first, second) in enumerate(pairs):
        for side, (own, row) in enumerate([(first, second - 1), (second, first)]):
            weights[ends[own] : ends[own + 1], pair] = duals[row, ends[own] : ends[own + 1]]
            votes[side, pair, own] = 1
    vectors = floats(support_vectors).reshape(ends[-1], -1)
    decisions = _similarities(rows_of(x), vectors, kernel_type, kernel_params) @ weights + floats(rho)
    label = label_of(labels, best_class(cast(decisions > 0, f32) @ (votes[0] - votes[1]) + votes[1].sum(0)))
    if prob_a:
        chances = ops.Sigmoid(-(decisions * floats(prob_a) + floats(prob_b)))
        return [label, _coupled(ops.Clamp(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE).output(), pairs, count)]
    return [label, ops.Concat([-decisions, decisions], 1) if count == 2 else decisions]


def _coupled(chances: Output, pairs: Sequence[tuple[int, int]], count: int) -> Output:
    """The chances of the classes from those of pairs, by the iteration of Wu, Lin and Weng.

    It stops well short of convergence, so each row must stop where LIBSVM's does.
    """
    places = np.full((count, count), 2 * len(pairs))
    for pair, (first, second) in enumerate(pairs):
        places[first, second], places[second, first] = pair, pair + len(pairs)
    padded = ops.Pad(ops.Concat([chances, 1 - chances], 1), [0, 0], [0, 1])
    wins, losses = (ops.Gather(padded, table, 1) for table in (places, places.T))
    diagonal = ops.ReduceSum(losses * losses, [2], keep_dims=True) * np.eye(count, dtype=np.float32)
    matrices, start = (
        diagonal - wins * losses,
        ops.Broadcast(np.float32(1 / count), ops.ShapeOf(column(wins, 0))),
    )
    return ops.Loop(_ROUNDS, np.True_, [start, matrices], _coupling_round(count), 1).output()


def _coupling_round(count: int) -> Function:
    ports = [ops.Parameter(i64, []), ops.Parameter(boolean, [])]
    ports += [ops.Parameter(f32, [None, count]), ops.Parameter(f32, [None, count, count])]
    before, matrices = ports[2].output(), ports[3].output()

    def total(terms: Made, axis: int = 1) -> Output:
        return ops.ReduceSum(terms, [axis], keep_dims=axis == 1).output()

    chances, pulls = before, total(matrices * ops.Unsqueeze(before, [1]), 2)
    mean = total(chances * pulls)
    goes_on = ops.ReduceMax(abs(pulls - mean), [1], keep_dims=True) >= _PRECISION / count
    for index, unit in enumerate(np.eye(count, dtype=np.float32)):
        row = column(matrices, index)
        own, pull = (ops.Gather(values, [index], 1) for values in (row, pulls))
        step = (mean - pull) / own
        mean = (mean + step * (step * own + 2 * pull)) / (1 + step) / (1 + step)
        pulls, chances = (pulls + step * row) / (1 + step), (chances + step * unit) / (1 + step)
    return Function([ops.ReduceLogicalOr(goes_on, [0, 1]), ops.Select(goes_on, chances, before)], ports)
