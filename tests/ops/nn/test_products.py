"""Attention and Einsum against OpenVINO and numpy."""

import numpy as np
import pytest

from irc import ops
from irc.core.composite import decomposed
from tests.oracles import build, cases, check, check_with_openvino, floats

QKV = [floats(2, 3, 4, 5), floats(2, 3, 6, 5), floats(2, 3, 6, 7)]


@cases(
    (ops.ScaledDotProductAttention, QKV, {}),
    (ops.ScaledDotProductAttention, QKV, {"causal": True}),
    (ops.ScaledDotProductAttention, [*QKV, floats(2, 1, 1, 6), 0.3], {}),
    (ops.ScaledDotProductAttention, [*QKV, floats(4, 6) > -1], {}),
    (ops.ScaledDotProductAttention, [QKV[0], floats(2, 1, 6, 5), floats(2, 1, 6, 7)], {}),
    (ops.Einsum, [[floats(2, 3, 4), floats(2, 5, 4)]], {"equation": "bij,bkj->bik"}),
    (ops.Einsum, [[floats(2, 3, 3)]], {"equation": "...ii->...i"}),
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


@pytest.mark.parametrize(("peak", "scale"), [(200, []), (200, [None, 0.25]), (0.002, [None, 1000.0])])
def test_half_precision_scores_overflow_only_if_the_scaled_ones_do(peak, scale):
    query, keys = np.full((1, 4), 100, np.float16), np.float16([[-peak] * 4, [peak] * 4])
    values = np.float16([[1, 2], [3, 4]])
    check(ops.ScaledDotProductAttention, [query, keys, values, *scale], {}, [values[1:]])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij , jk", [(2, 3), (3, 4)]),
        ("bA", [(2, 3)]),
        ("i,i", [(3,), (3,)]),
        ("i,j->ji", [(3,), (2,)]),
        ("ii", [(3, 3)]),
        ("iji,i->j", [(3, 2, 3), (3,)]),
        (",ij->j", [(), (2, 3)]),
        ("...ij,...j->...i", [(5, 1, 2, 3), (4, 3)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("abcd,cdef->abfe", [(2, 3, 4, 5), (4, 5, 2, 3)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("bhqd,bkhd->bhqk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("abc,cd->abd", [(2, 0, 3), (3, 4)]),
        ("ij,ij,j->i", [(2, 3), (2, 3), (3,)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes):
    values = [np.asarray(floats(*shape, seed=seed)) for seed, shape in enumerate(shapes)]
    check(ops.Einsum, [values], {"equation": equation}, [np.asarray(np.einsum(equation, *values))])


def test_a_plain_product_is_one_node():
    node, _ = build(ops.Einsum, [[floats(2, 3, 4), floats(2, 5, 4)]], {"equation": "bij,bkj->bik"})
    [product] = decomposed(node)
    assert isinstance(product.node, ops.MatMul)
    assert product.node.inputs == node.inputs
