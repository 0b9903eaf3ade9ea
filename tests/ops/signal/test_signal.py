"""Fourier transforms, decoders and random numbers against OpenVINO."""

import numpy as np
import pytest

import irc
from irc import ops
from tests.oracles import (
    assert_same,
    build,
    cases,
    check,
    check_with_openvino,
    floats,
    integers,
    run_irc,
    run_openvino,
)

COMPLEX, REAL, WINDOW = floats(3, 4, 5, 2), floats(3, 4, 5), floats(8, low=0.5, high=1)
TOKENS, PARENTS = (integers(5, 2, 3, low=0, high=high, dtype=np.int32) for high in (7, 3))


@cases(
    *[
        (kind, [REAL if kind is ops.RDFT else COMPLEX, *rest], {})
        for kind in (ops.DFT, ops.IDFT, ops.RDFT, ops.IRDFT)
        for rest in ([[-1]], [[2, 0]])
    ],
    *[(kind, [COMPLEX, [0, 1, 2], [2, 6, -1]], {}) for kind in (ops.DFT, ops.IDFT)],
    (ops.STFT, [floats(2, 30), WINDOW, 8, 3], {}),
    (ops.STFT, [floats(30), WINDOW, np.array(11), np.array(4)], {"transpose_frames": True}),
    *[
        (
            ops.ISTFT,
            [floats(2, size // 2 + 1, 6, 2), WINDOW, size, 3, *length],
            {"center": center, "normalized": center},
        )
        for size, length in ((8, []), (9, []), (8, [11]), (8, [40]))
        for center in (True, False)
    ],
    *[(ops.Inverse, [floats(2, 3, 3)], {"adjoint": adjoint}) for adjoint in (True, False)],
    *[
        (
            ops.CTCGreedyDecoder,
            [floats(9, 2, 3), np.float32(np.arange(9)[:, None] < [9, 5])],
            {"ctc_merge_repeated": merge},
        )
        for merge in (True, False)
    ],
    (ops.CTCGreedyDecoderSeqLen, [floats(2, 9, 3), np.array([9, 4])], {}),
    (
        ops.CTCGreedyDecoderSeqLen,
        [floats(2, 9, 3), np.array([0, 8]), 0],
        {"merge_repeated": False, "classes_index_type": irc.i64},
    ),
    (ops.GatherTree, [TOKENS, PARENTS, np.int32([5, 3]), np.array(6, np.int32)], {}),
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes, atol=1e-4)


@pytest.mark.parametrize("kind", [ops.DFT, ops.IDFT, ops.RDFT, ops.IRDFT])
def test_a_signal_size_of_minus_one_is_the_default(kind):
    data = REAL if kind is ops.RDFT else COMPLEX
    check(kind, [data, np.array([1, 2]), np.array([-1, -1])], {}, run_openvino(kind, [data, [1, 2]], {}))


def test_real_transforms_cut_and_pad_the_signal():
    """The sizes are applied beforehand for OpenVINO, whose CPU plugin crashes on some."""
    fitted = np.pad(REAL[:, :3], [(0, 0), (0, 0), (0, 2)])
    [spectrum] = run_openvino(ops.RDFT, [fitted, [1, 2]], {})
    check(ops.RDFT, [REAL, [1, 2], [3, 7]], {}, [spectrum])
    check(ops.IRDFT, [spectrum, [1, 2], [-1, 7]], {}, [fitted])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_seeded_numbers_are_those_of_openvino(dtype):
    inputs = [[3, 7], np.array(-5, dtype), np.array(90, dtype)]
    attributes = {"output_type": dtype, "global_seed": 2**40 + 150, "op_seed": 10}
    assert_same(
        run_irc(ops.RandomUniform, inputs, attributes), run_openvino(ops.RandomUniform, inputs, attributes)
    )


def compiled(*values):
    return irc.compile(irc.Function(values, []), backend="interpreter")


def test_a_seeded_sequence_moves_on_and_repeats_after_a_reset():
    run = compiled(ops.RandomUniform([4], 0.0, 1.0, irc.f32, 1, 2), ops.RandomNormal([4], irc.f32, seed=0.0))
    first, second = np.stack(list(run())), np.stack(list(run()))
    run.reset_state()
    assert (first != second).all() and (np.stack(list(run())) == first).all()


def test_unseeded_numbers_differ_and_are_not_folded():
    node = ops.RandomUniform([4], 0, 2**62, irc.i64)
    assert node.constant_fold() is None and node.output().bounds().max == 2**62 - 1
    assert (compiled(node)()[0] != compiled(node.clone_with_new_inputs([[4], 0, 2**62]))()[0]).any()


@pytest.mark.parametrize("decompose", [False, True])
def test_normal_numbers_have_their_moments(decompose):
    node = ops.RandomNormal([40_000], irc.f32, mean=3, scale=2, seed=1.5)
    standard = (compiled(node.decompose() if decompose else node)()[0] - 3) / 2
    np.testing.assert_allclose(
        [np.mean(standard**n) for n in (1, 2, 3, 4)], [0, 1, 0, 3], rtol=0.05, atol=0.06
    )


@pytest.mark.parametrize("log", [False, True])
def test_multinomial_follows_its_weights(log):
    weights, attributes = np.float32([[2, 1e-30, 6, 2]]), {"log_probs": log, "global_seed": 1}
    probs = np.log(weights) if log else weights
    [drawn] = run_irc(ops.Multinomial, [probs, 4000], attributes)
    np.testing.assert_allclose(np.bincount(drawn[0]) / 4000, [0.2, 0, 0.6, 0.2], atol=0.03)
    [drawn] = run_irc(ops.Multinomial, [probs.repeat(20, 0), 3], attributes | {"with_replacement": False})
    assert (np.sort(drawn) == [0, 2, 3]).all()


def test_frames_are_counted_symbolically():
    signal = ops.Parameter(irc.f32, "[b, n:8..]").output()
    batch, length = signal.partial_shape
    assert ops.STFT(signal, WINDOW, 8, 2).output().partial_shape == [batch, length // 2 - 3, 5, 2]


@pytest.mark.parametrize(
    ("kind", "inputs", "message"),
    [
        (ops.DFT, [REAL, [0]], "last axis must have size 2"),
        (ops.DFT, [COMPLEX, [3]], "axis 3 is out of range"),
        (ops.RDFT, [REAL, [0, 1], [2]], "one signal size for each"),
        (ops.STFT, [floats(5), WINDOW, 8, 1], "shorter than a frame"),
        (ops.Inverse, [REAL], "sides of the matrix differ"),
    ],
)
def test_invalid_nodes_are_refused(kind, inputs, message):
    with pytest.raises(irc.ValidationError, match=message):
        build(kind, inputs, {})
