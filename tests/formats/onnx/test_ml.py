"""The domain ai.onnx.ml, against onnxruntime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irc
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.formats.onnx.written import run

pytestmark = pytest.mark.filterwarnings("ignore:slow numpy")

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
LEVELS = [-np.inf, -1, 0, 0.1, 2, np.inf]
GRID = np.random.default_rng(0).choice([*LEVELS, np.nan, 0.05], (70, 4)).astype(np.float32)
ROWS = np.random.default_rng(0).standard_normal((37, 4)).astype(np.float32)


def model_of(op_type, x, outputs=1, version=3, **attributes):
    names = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op_type, ["x"], names, domain="ai.onnx.ml", **attributes)
    port = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]])
    graph = helper.make_graph([node], "ml", [port], [onnx.ValueInfoProto(name=name) for name in names])
    opsets = [helper.make_opsetid("ai.onnx.ml", version), helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def check(op_type, x, outputs=1, version=3, **attributes):
    model = model_of(op_type, x, outputs, version, **attributes)
    irc.optimize(function := from_proto(model))
    assert [node.op_type for node in to_model(function).graph.node] == [op_type]
    for backend in ("interpreter", "cpu"):
        engine = irc.compile(function, backend, threads=2)
        for feed in ({"x": x}, {"x": x[:1]}):
            for got, expected in zip(engine.as_python(engine(feed)), run(model, feed), strict=True):
                if isinstance(expected, list) or expected.dtype.kind != "f":
                    np.testing.assert_array_equal(got, expected, strict=True)
                else:
                    np.testing.assert_allclose(got, expected, rtol=2e-4, atol=2e-5, strict=True)
    if op_type != "ZipMap" and x.dtype != object and not any("string" in name for name in attributes):
        assert "Fallback" not in engine.describe()


def numbers(count, seed=0, low=-1):
    return np.random.default_rng(seed).uniform(low, 1, count).tolist()


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm):
    check("Normalizer", ROWS * (np.arange(37) > 0)[:, None], norm=norm)


def test_other_features():
    integers, words = np.arange(12).reshape(6, 2) % 5, np.array([["a"], ["c"], ["é"]], object)
    check("Scaler", ROWS, offset=numbers(4), scale=numbers(4, 1))
    check("Scaler", integers, offset=[0.5], scale=[3.0])
    check("Binarizer", ROWS, threshold=0.25)
    check("Imputer", GRID, imputed_value_floats=numbers(4), replaced_value_float=np.nan)
    check("Imputer", integers, imputed_value_int64s=[9], replaced_value_int64=3)
    check("FeatureVectorizer", ROWS, inputdimensions=[6])
    check("OneHotEncoder", integers, cats_int64s=[4, 1, 7])
    check("OneHotEncoder", words, cats_strings=["é", "b", "a"])
    check("CategoryMapper", words, cats_strings=["é", "a"], cats_int64s=[5, 6])
    check("CategoryMapper", integers, cats_strings=["é", "a"], cats_int64s=[4, 0])
    check(
        "LabelEncoder", GRID, 1, 4, keys_floats=[2.0, np.nan, -1.0], values_int64s=[7, 8, 9], default_int64=3
    )
    check("LabelEncoder", words, keys_strings=["c"], values_floats=[0.5])
    check("ZipMap", ROWS, classlabels_strings=list("abcd"))
    check("ZipMap", ROWS, classlabels_int64s=[3, 4, 5, 9])


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_linear_models(transform):
    layer = {
        "coefficients": [n / 50 for n in numbers(12)],
        "intercepts": [0.3, 0.35, 0.8],
        "post_transform": transform,
    }
    check("LinearClassifier", ROWS, 2, classlabels_ints=[4, 2, 7], **layer)
    check("LinearRegressor", ROWS, targets=3, **layer)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": numbers(36)}
    for one_class in (0, 1):
        check(
            "SVMRegressor",
            ROWS,
            n_supports=9,
            coefficients=numbers(9),
            rho=[0.1],
            one_class=one_class,
            **shared,
        )
    for counts, has_chances in itertools.product(([4, 5], [2, 1, 4, 2]), (False, True)):
        pairs = len(counts) * (len(counts) - 1) // 2
        machine = {
            "vectors_per_class": counts,
            "coefficients": numbers(9 * len(counts) - 9, 1),
            "rho": numbers(pairs),
        }
        machine |= {"prob_a": numbers(pairs, 2), "prob_b": numbers(pairs, 3)} if has_chances else {}
        check("SVMClassifier", ROWS, 2, classlabels_ints=[5, 3, 8, 1][: len(counts)], **machine, **shared)


def trees(prefix, targets_of, seed, low=-1, count=7):
    """Random trees with every kind of test. One of them is a single leaf."""
    rng, nodes, leaves = np.random.default_rng(seed), [], []
    for tree in range(count):
        branches = int(rng.integers(1, 9)) * (tree != 2)
        for node in range(2 * branches + 1):
            test = rng.choice(MODES), rng.integers(4), float(rng.choice(LEVELS)), 2 * node + 1, 2 * node + 2
            nodes.append(
                (tree, node, *(test if node < branches else ("LEAF", 0, 0.0, 0, 0)), rng.integers(2))
            )
            leaves += [(tree, node, t, rng.uniform(low, 1) / 4) for t in targets_of(tree) if node >= branches]
    fields = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{name}" for name in fields.split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("seed", range(3))
def test_tree_regressors(aggregate, seed):
    targets_of, count = [
        (lambda tree: [0], 1),
        (lambda tree: [0, 1 + tree % 2], 3),
        (lambda tree: [tree % 3], 3),
    ][seed]
    options = {"n_targets": count, "aggregate_function": aggregate, "base_values": numbers(count)}
    for x in (GRID, GRID.astype(np.float64)):
        check("TreeEnsembleRegressor", x, **trees("target", targets_of, seed), **options)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("low", [0, -1])
@pytest.mark.parametrize("has_base", [False, True])
def test_tree_classifiers(transform, low, has_base):
    for labels, targets_of in (([3, 8], lambda tree: [0]), ([3, 8, 1], lambda tree: [tree % 3])):
        base = {"base_values": [0.1, -0.1, 0.2][: 2 * len(labels) - 3]} if has_base else {}
        forest = trees("class", targets_of, len(labels), low)
        check(
            "TreeEnsembleClassifier",
            GRID,
            2,
            classlabels_int64s=labels,
            post_transform=transform,
            **forest,
            **base,
        )


def test_sets_of_members():
    def tensor(values, dtype=np.float32):
        return numpy_helper.from_array(np.array(values, dtype))

    check(
        "TreeEnsemble", GRID, 1, 5, tree_roots=[0], n_targets=2, nodes_featureids=[0, 1, 2],
        nodes_modes=tensor([6, 0, 6], np.uint8), nodes_splits=tensor([0, 0.1, 0]),
        nodes_truenodeids=[1, 0, 2], nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 3], nodes_falseleafs=[0, 1, 1], nodes_missing_value_tracks_true=[1, 0, 0],
        membership_values=tensor([2, 7, -1, np.nan, 0, np.nan]),
        leaf_targetids=[0, 1, 0, 1], leaf_weights=tensor([1, 2, 3, 4]),
    )  # fmt: skip


def test_a_tree_with_a_cycle_is_refused():
    forest = trees("target", lambda tree: [0], 0, count=1)
    forest["nodes_truenodeids"] = [0] * len(forest["nodes_truenodeids"])
    with pytest.raises(irc.IrcError, match="cycle"):
        from_proto(model_of("TreeEnsembleRegressor", GRID, n_targets=1, **forest))
