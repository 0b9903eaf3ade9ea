"""Attention and RotaryEmbedding, against ONNX's reference evaluator and onnxruntime."""

import random

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import irc
from irc import ops
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.formats.onnx import written
from tests.formats.onnx.test_read_ops import one_node, run
from tests.oracles import assert_same, floats, integers

needs_windows = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="its reference is older")


def random_attention(seed):
    pick = random.Random(seed).choice
    batch, shared, group = pick([1, 2]), pick([1, 2]), pick([1, 2, 3])
    queries, keys, past = pick([1, 3]), pick([1, 4]), pick([None, None, 0, 2])
    shapes = [(shared * group, queries, 4), (shared, keys, 4), (shared, keys, 6)]
    inputs = [floats(batch, *shape, seed=seed + index) for index, shape in enumerate(shapes)]
    attributes = {
        "is_causal": pick([0, 1]),
        "scale": pick([None, 0.3]),
        "softcap": pick([None, None, 1.5]),
        "left_window_size": pick([None, None, 0, 2]),
        "right_window_size": pick([None, None, 1]),
        "qk_matmul_output_mode": pick([1, 2, 3]),
    }
    if pick([False, True]):
        inputs = [x.transpose(0, 2, 1, 3).reshape(batch, x.shape[2], -1) for x in inputs]
        attributes |= {"q_num_heads": shared * group, "kv_num_heads": shared}
    total = keys + (past or 0)
    noise = floats(*pick([(), (batch, 1), (shared * group,)]), queries, pick([total, max(total - 1, 1)]))
    inputs.append(pick([None, noise > 0, np.where(noise > -1, noise, -np.inf)]))
    if past is not None:
        inputs += [floats(batch, shared, past, 4), floats(batch, shared, past, 6)]
    elif pick([False, True]):
        inputs += [None, None, integers(batch, low=0, high=keys + 1, seed=seed)]
    attributes = {name: value for name, value in attributes.items() if value is not None}
    return one_node("Attention", 25, inputs, attributes, pick([1, 3, 4]), fed=9)


def without_shapes(model, *, ranks):
    for port in model.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            dim.Clear()
        if not ranks:
            port.type.tensor_type.ClearField("shape")
    return model


@needs_windows
@pytest.mark.parametrize("seed", range(40))
def test_attention_agrees_with_the_reference(seed):
    model, feed = random_attention(seed)
    expected = ReferenceEvaluator(model).run(None, feed)
    assert_same(run(model, feed), expected)
    assert_same(written.run(to_model(from_proto(model), opset=21), feed), expected)
    assert_same(run(without_shapes(model, ranks=seed % 2), feed), expected)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("depth", [0, 4])
@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (2, 5, 24)])
def test_rotary_embedding_agrees_with_onnxruntime(interleaved, depth, shape):
    tables = [floats(9, (depth or 8) // 2, seed=seed) for seed in (0, 1)]
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": depth, "num_heads": 3}
    inputs = [floats(*shape), *tables, integers(2, 5, low=0, high=9)]
    model, feed = one_node("RotaryEmbedding", 23, inputs, attributes, fed=9)
    assert_same(run(model, feed), written.run(model, feed))


def test_neighbouring_heads_share_their_keys():
    model, feed = one_node("Attention", 23, [floats(1, 4, 2, 4), *[floats(1, 2, 3, 4)] * 2], {}, fed=9)
    assert_same(run(model, feed), written.run(model, feed))


def test_only_a_query_that_sees_no_key_hides_a_nan():
    query, mask = floats(1, 1, 3, 4), np.array([[False, False], [True, False], [True, True]])
    query[0, 0, :2] = np.nan
    [got] = run(*one_node("Attention", 23, [query, *[floats(1, 1, 2, 4)] * 2, mask], {}, fed=9))
    assert not got[0, 0, 0].any() and np.isnan(got[0, 0, 1]).all() and np.isfinite(got[0, 0, 2]).all()


@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"scale": 0.25}, {"attention_mask": floats(5, 5)}], ids=str
)
def test_what_is_written_as_attention_is_read_as_the_same_op(options):
    parameters = [ops.Parameter(irc.f32, "[batch, 2, 5, 8]", name=name) for name in "qkv"]
    model = to_model(
        irc.Function([ops.ScaledDotProductAttention(*parameters, **options)], parameters), opset=23
    )
    function = from_proto(model)
    assert type(function.results[0].value.node) is ops.ScaledDotProductAttention
    assert written.op_types(to_model(function)) == ["Attention"]
    feed = {name: floats(3, 2, 5, 8, seed=seed) for seed, name in enumerate("qkv")}
    assert_same(run(model, feed), written.run(model, feed))


def test_any_other_attention_holds_the_op_and_is_written_as_it_was():
    cache = floats(1, 2, 3, 4)
    inputs = [floats(1, 4, 2, 4), *[floats(1, 2, 2, 4)] * 2, floats(2, 5) > 0, cache, cache]
    function = from_proto(one_node("Attention", 23, inputs, {"is_causal": 1}, 3, fed=9)[0])
    body = function.results[0].value.node.body
    assert any(isinstance(node, ops.ScaledDotProductAttention) for node in body.ordered_ops())
    assert written.op_types(to_model(function)) == ["Attention"]
