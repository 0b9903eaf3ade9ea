"""Gathers, scatters, sorts and segments against OpenVINO and onnxruntime."""

import itertools

import numpy as np
import openvino
import pytest

import irc
from irc import ops
from irc.core.element_type import ElementType
from tests.oracles import (
    build,
    cases,
    check,
    check_with_openvino,
    floats,
    integers,
    openvino_model,
    run_irc,
    run_onnxruntime,
)

X, TABLE = floats(3, 4, 5), floats(6, 3)
TIES = integers(3, 7, low=0, high=3).astype(np.float32)
PAIRS, REPEATS = np.array([[0, 1], [2, 3], [1, 0]]), np.array([[0, 1], [2, -1], [0, 1]])
PICKS = integers(2, 6, 5, low=0, high=4)
ROWS, OFFSETS, SEGMENTS = np.array([0, 2, 3, 5, 2]), np.array([0, 2, 2, 4]), np.array([0, 0, 1, 3, 3])
SORTED = np.sort(integers(3, 7, low=0, high=9, dtype=np.int32))


@cases(
    (ops.GatherElements, [X, integers(3, 6, 5, low=-4, high=4)], {"axis": 1}),
    (ops.GatherElements, [X, integers(3, 4, 2, low=0, high=5)], {"axis": -1}),
    (ops.GatherND, [X, PAIRS], {}),
    (ops.GatherND, [X, integers(3, low=0, high=3)], {}),
    (ops.GatherND, [X, integers(3, 2, 1, low=-4, high=4)], {"batch_dims": 1}),
    *[
        (kind, [X, integers(3, 4, 2, 1, low=0, high=5)], {"batch_dims": 2})
        for kind in (ops.v5.GatherND, ops.GatherND)
    ],
    (ops.ScatterUpdate, [X, np.array([[3], [0]]), floats(3, 2, 1, 5), 1], {}),
    (ops.ScatterUpdate, [X, np.array([2]), floats(1, 4, 5), [0]], {}),
    (ops.ScatterUpdate, [X, np.array([4, 1]), floats(3, 4, 2), -1], {}),
    (ops.v3.ScatterNDUpdate, [X, PAIRS, floats(3, 5)], {}),
    (ops.ScatterNDUpdate, [X, np.array([[1, 2, 3]]), floats(1)], {}),
    *[
        (ops.ScatterNDUpdate, [X, REPEATS, floats(3, 5)], {"reduction": how})
        for how in ("sum", "sub", "prod", "min", "max")
    ],
    (ops.v3.ScatterElementsUpdate, [X, np.argsort(floats(2, 4, 5), 1), floats(2, 4, 5), 1], {}),
    *[
        (ops.ScatterElementsUpdate, [X, PICKS, floats(2, 6, 5), -2], {"reduction": how, "use_init_val": use})
        for how in ("sum", "prod", "min", "max", "mean")
        for use in (True, False)
    ],
    (
        ops.ScatterElementsUpdate,
        [abs(X * 9).astype(np.int32), PICKS, integers(2, 6, 5, low=0, high=9, dtype=np.int32), 1],
        {"reduction": "mean"},
    ),
    (ops.SliceScatter, [X, floats(3, 2, 3), [1, 9], [3, -9], [1, -2], [1, -1]], {}),
    (ops.SliceScatter, [X, floats(2, 4, 5), [0], [3], [2]], {}),
    *[
        (kind, [X, 2], {"axis": 1, "mode": mode, "sort": sort})
        for kind in (ops.v1.TopK, ops.v3.TopK, ops.TopK)
        for mode, sort in (("max", "value"), ("min", "index"))
    ],
    *[
        (ops.TopK, [TIES, 4], {"mode": mode, "stable": True, "index_element_type": irc.i64})
        for mode in ("min", "max")
    ],
    (ops.NonZero, [TIES], {}),
    (ops.NonZero, [X > 9], {"output_type": irc.i32}),
    (ops.NonZero, [np.array(2.0, np.float32)], {}),
    *[(ops.Unique, [TIES], {"sorted": order}) for order in (True, False)],
    (ops.Unique, [np.array([[1, 2, 1], [0, 5, 0]], np.int32), -1], {"sorted": False}),
    *[
        (ops.Bucketize, [TIES, np.float32([0, 1, 1.5])], {"with_right_bound": right})
        for right in (True, False)
    ],
    *[
        (ops.SearchSorted, [rows, integers(3, 9, low=-1, high=11, dtype=np.int32)], {"right_mode": right})
        for rows in (SORTED, SORTED[0])
        for right in (True, False)
    ],
    *[(ops.CumSum, [X, -2], {"exclusive": a, "reverse": b}) for a in (True, False) for b in (True, False)],
    (ops.CumSum, [SORTED, 0], {}),
    (ops.v1.OneHot, [np.array([[0, 3], [-1, 7]]), 4, 2.0, -1.0], {"axis": 1}),
    *[
        (ops.OneHot, [np.array([0, -1, 2, -4]), 3, 1.0, 0.0], {"negative_indices_mode": mode})
        for mode in ("normalize", "ignore_negative")
    ],
    (ops.Eye, [3, 4, 1], {}),
    (ops.Eye, [np.array([3]), np.array(2), np.array(-1), np.array([2, 1])], {"output_type": irc.i32}),
    (ops.Reverse, [X, [0, 2]], {}),
    (ops.Reverse, [X, [False, True, False]], {"mode": "mask"}),
    (ops.ReverseSequence, [X, np.array([3, 1, 2, 2, 3])], {"batch_axis": -1, "seq_axis": 0}),
    (ops.Roll, [X, np.array([1, -7, 2]), [0, -1, 0]], {}),
    (ops.Roll, [X, 2, 1], {}),
    (ops.EmbeddingBagOffsetsSum, [TABLE, ROWS, OFFSETS], {}),
    (ops.EmbeddingBagOffsetsSum, [TABLE, ROWS, OFFSETS, 1, floats(5)], {}),
    (ops.EmbeddingBagOffsets, [TABLE, ROWS, OFFSETS, -1], {"reduction": "mean"}),
    (ops.EmbeddingBagOffsets, [X, ROWS // 2, OFFSETS, 2, floats(5)], {}),
    (ops.EmbeddingBagPackedSum, [X, PAIRS // 2, floats(3, 2)], {}),
    (ops.EmbeddingBagPacked, [TABLE, PAIRS], {"reduction": "mean"}),
    (ops.EmbeddingSegmentsSum, [TABLE, ROWS, SEGMENTS, 5, 1, floats(5)], {}),
    (ops.SegmentMax, [floats(5, 2), SEGMENTS], {}),
    (ops.SegmentMax, [floats(5, 2), SEGMENTS, 3], {"fill_mode": "lowest"}),
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


@pytest.mark.parametrize("order", [True, False])
def test_unique_slices_agree_with_onnxruntime(order):
    rows = integers(9, 2, low=-1, high=1).astype(np.float32)
    expected = run_onnxruntime("Unique", [rows], {"axis": 0, "sorted": order}, outputs=4)
    check(ops.Unique, [rows, 0], {"sorted": order}, expected)


def test_what_the_cpu_plugin_of_openvino_lacks_follows_the_specification():
    mean = [np.int32([-4, 4]), np.array([0, 1]), np.int32([-1, 1]), 0]
    check(ops.ScatterElementsUpdate, mean, {"reduction": "mean"}, [np.int32([-3, 2])])
    check(ops.Roll, [np.arange(4).reshape(2, 2), 1, [0, 1]], {}, [np.array([[3, 2], [1, 0]])])
    check(ops.CumSum, [np.ones((2, 1), int)], {}, [np.array([[1], [2]])])


def test_a_bit_cast_keeps_the_bits():
    check(
        ops.BitCast, [np.float32([1, -0.0])], {"destination_type": irc.u32}, [np.uint32([0x3F800000, 2**31])]
    )
    check(ops.BitCast, [np.float16([1])], {"destination_type": irc.i16}, [np.int16([0x3C00])])
    check(ops.BitCast, [np.uint8([0, 1])], {"destination_type": irc.boolean}, [np.array([False, True])])
    with pytest.raises(irc.ValidationError, match="differ in width"):
        ops.BitCast([1.0], irc.i64)


def random_index(rng):
    """A numpy index, and the lists and masks that spell it."""
    roles = rng.choice(["range", "range", "index", "new"], rng.integers(1, 4)).tolist()
    if rng.random() < 0.5:
        roles.insert(rng.integers(len(roles) + 1), "ellipsis")
    begin, end = rng.integers(-3, 3, len(roles)), rng.integers(-7, 7, len(roles))
    strides = np.where(np.array(roles) == "range", rng.choice([1, 1, 2, -1, -2], len(roles)), 1)
    opens = rng.integers(0, 2, (2, len(roles)))
    index = tuple(
        {"range": slice(None if a else b, None if z else e, s), "index": b, "new": None, "ellipsis": ...}[
            role
        ]
        for role, b, e, s, a, z in zip(roles, begin, end, strides, *opens, strict=True)
    )
    masks = {"new_axis_mask": "new", "shrink_axis_mask": "index", "ellipsis_mask": "ellipsis"}
    masks = {name: [int(role == wanted) for role in roles] for name, wanted in masks.items()}
    return index, [begin, end, strides], masks | {"begin_mask": opens[0], "end_mask": opens[1]}


@pytest.mark.parametrize("seed", range(40))
def test_strided_slice_is_numpy_indexing(seed):
    index, lists, masks = random_index(np.random.default_rng(seed))
    constants = [array.tolist() for array in lists]
    check(ops.StridedSlice, [X, *constants], masks, [np.asarray(X[index])])
    # OpenVINO's own reference, since its CPU plugin mishandles single indices beside other masks.
    peer = openvino_model(*build(ops.StridedSlice, [X, *constants], masks))
    results = [openvino.Tensor(openvino.Type.f32, peer.output(0).shape)]
    assert peer.evaluate(results, [openvino.Tensor(X)])
    np.testing.assert_array_equal(results[0].data, X[index], strict=True)
    fed = run_irc(ops.StridedSlice, [X, *(array.astype(np.int32) for array in lists)], masks)
    np.testing.assert_array_equal(fed[0], X[index], strict=True)


@pytest.mark.parametrize(("unsafe", "scalar"), [(False, False), (True, False), (False, True), (True, True)])
def test_promotion_agrees_with_openvino(unsafe, scalar):
    attributes = {"promote_unsafe": unsafe, "pytorch_scalar_promotion": scalar}
    for a, b in itertools.product(
        ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"], repeat=2
    ):
        inputs = [np.ones((), a), np.ones(2, b)]
        peer, feed = build(ops.ConvertPromoteTypes, inputs, attributes | {"promote_unsafe": True})
        vars(peer)["promote_unsafe"] = unsafe
        try:
            expected = ElementType.of(openvino_model(peer, feed).output(0).element_type.to_dtype())
        except RuntimeError:
            with pytest.raises(irc.ValidationError, match="needs promote_unsafe"):
                build(ops.ConvertPromoteTypes, inputs, attributes)
        else:
            results = run_irc(ops.ConvertPromoteTypes, inputs, attributes)
            assert [array.dtype for array in results] == [expected.dtype] * 2, (a, b)


@cases(
    (ops.GatherElements, [X, np.full((1, 1, 1), 4)], {"axis": 1}),
    (ops.GatherND, [X, np.array([[0, -5]])], {}),
    (ops.ScatterUpdate, [X, np.array([3]), floats(1, 4, 5), 0], {}),
    (ops.ScatterNDUpdate, [X, np.array([[3]]), floats(1, 4, 5)], {}),
    (ops.ScatterElementsUpdate, [X, np.full((1, 1, 1), 2**63 + 1, np.uint64), floats(1, 1, 1), 2], {}),
    (ops.EmbeddingBagPacked, [TABLE, np.array([[-1]])], {}),
)
def test_an_index_out_of_range_is_an_error(kind, inputs, attributes):
    with pytest.raises(irc.IrcError, match="out of range"):
        run_irc(kind, inputs, attributes)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        (ops.GatherND, [X, integers(2, 4, low=0, high=1)], {}, "reach 4 axes"),
        (ops.GatherElements, [X, PICKS], {"axis": 0}, "larger than the data on axis 1"),
        (ops.ScatterNDUpdate, [X, PAIRS, floats(3, 4)], {}, "slices and the updates differ"),
        (ops.SliceScatter, [X, X, [0], [1], [0]], {}, r"\(SliceScatter\): a step is 0"),
        (ops.TopK, [X, -1], {}, "must be 0 or more"),
        (ops.NonZero, [X], {"output_type": irc.f32}, "must be i32 or i64"),
        (ops.StridedSlice, [X, [0] * 4, [1] * 4], {}, "4 axes are indexed"),
        (ops.StridedSlice, [X, [0], [1], [0]], {}, "a stride is 0"),
        (ops.EmbeddingBagPacked, [TABLE, PAIRS, floats(3, 2)], {"reduction": "mean"}, "takes no weights"),
    ],
)
def test_invalid_nodes_are_refused(kind, inputs, attributes, message):
    with pytest.raises(irc.ValidationError, match=message):
        build(kind, inputs, attributes)


@cases(
    (ops.TopK, [floats(2, 0), 0], {}),
    (ops.NonZero, [floats(0, 2)], {}),
    (ops.Unique, [floats(0)], {}),
    (ops.Unique, [floats(0, 2), 0], {"sorted": False}),
    (ops.CumSum, [floats(0, 2)], {"exclusive": True}),
    (ops.GatherND, [X, np.zeros((0, 2), int)], {}),
    (ops.ScatterNDUpdate, [floats(0, 3), np.zeros((0, 1), int), floats(0, 3)], {"reduction": "sum"}),
    (ops.Roll, [floats(0, 2), 1, 0], {}),
    (ops.SegmentMax, [floats(0, 2), np.zeros(0, int)], {}),
)
def test_empty_inputs_give_empty_outputs(kind, inputs, attributes):
    results = run_irc(kind, inputs, attributes)
    assert all(array.size == 0 for array in results)
    check(kind, inputs, attributes, results)
