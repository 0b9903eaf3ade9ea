"""The ways in which exporters spell the parts of a decoder."""

import numpy as np
import pytest

from irc import ops
from tests.backends.cpu.checking import check, weights

SIZES = [{"n": n, "k": k, "m": m} for n, k, m in [(2, 1, 70), (1, 40, 130), (3, 3, 1)]]
LOWEST = np.finfo(np.float32).min


def work(rows):
    return " ".join(f"{row.kernel} {row.ops}" for row in rows)


def filled(seen, scores, fill):
    return ops.Select(seen, scores, np.float32(fill))


def hiding(bias):
    return ops.Select(bias > 2, bias, LOWEST)


MASKINGS = {
    "-inf": (lambda s, seen, bias: filled(seen, s, -np.inf), True),
    "inverted": (lambda s, seen, bias: ops.Select(seen, np.float32(-1e9), s), True),
    "before a summand": (lambda s, seen, bias: filled(seen, s, LOWEST) + bias, True),
    "after a summand": (lambda s, seen, bias: filled(seen, s + hiding(bias), LOWEST), True),
    "above a summand": (lambda s, seen, bias: filled(seen, s + hiding(bias), -1e9), False),
    "too high to hide": (lambda s, seen, bias: filled(seen, s, -3), False),
    "too high to absorb": (lambda s, seen, bias: filled(seen, s, -1e9) + bias * 1e3, False),
}


@pytest.mark.parametrize("masking", MASKINGS)
def test_select_masks(masking):
    mask, is_fused = MASKINGS[masking]

    def attend(q="f32[n, 2, k, 8]", v="f32[n, 2, m, 8]", seen="boolean[n, 1, k, m]", bias="f32[2, 1, m]"):
        return ops.Softmax(mask(ops.MatMul(q, v, transpose_b=True) * 0.3, seen, bias), -1) @ v

    assert ("Attention" in work(check(attend, SIZES, 2e-5))) == is_fused


def test_a_mask_may_have_more_rows_than_the_query():
    def attend(q="f32[2, n, 8]", v="f32[2, m, 8]", mask="f32[k, m]"):
        return ops.Softmax(ops.MatMul(q, v, transpose_b=True) + mask, -1) @ v

    assert "Attention" in work(check(attend, [*SIZES, {"n": 5, "k": 5, "m": 9}], 2e-5))


def test_one_head_of_keys_is_a_group():
    def attend(q="f32[n, 4, k, 8]", v="f32[n, 1, m, 8]"):
        return ops.ScaledDotProductAttention(q, v, v)

    assert "AttentionMerge" in work(check(attend, SIZES, 2e-5))


def test_grouped_keys_are_not_copied_for_plain_products():
    def attend(q="f32[n, 6, k, 8]", v="f32[n, 2, m, 8]"):
        repeated = ops.Broadcast(ops.Unsqueeze(v, [2]), [1, 2, 3, 1, 8], mode="bidirectional")
        shared = ops.Reshape(repeated, [0, 6, -1, 8], True)
        return ops.Softmax(ops.Tanh(ops.MatMul(q, shared, transpose_b=True)), -1) @ shared

    assert [row.kernel for row in check(attend, SIZES, 2e-5)] == ["MatMul", "Loop", "MatMul"]


def doubled(angles):
    return ops.Concat([angles, angles], -1)


ROTATIONS = {
    "computed angles": (lambda x: (x, -x[..., 4:], x[..., :4]), lambda a, at: doubled(a), True),
    "a table": (
        lambda x: (x, x[..., 4:] * -1, x[..., :4]),
        lambda a, at: ops.Gather(np.tile(weights(9, 4), 2), at, 0),
        True,
    ),
    "other angles": (lambda x: (x, -x[..., 4:], x[..., :4]), lambda a, at: ops.Concat([a, a * 2], -1), False),
    "another table": (
        lambda x: (x, -x[..., 4:], x[..., :4]),
        lambda a, at: ops.Gather(weights(9, 8), at, 0),
        False,
    ),
    "swapped halves": (lambda x: (x, -x[..., :4], x[..., 4:]), lambda a, at: doubled(a), False),
}


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_rotary_embeddings(rotation):
    parts, angles_of, is_fused = ROTATIONS[rotation]

    def turn(data="f32[n, 2, k, 12]", halves="f32[k, 4]", at="i64[k]"):
        (x, *swapped), angles = parts(data[..., 2:10]), angles_of(halves, at)
        return x * ops.Cos(angles) + ops.Concat(swapped, -1) * ops.Sin(angles)

    assert ("RotaryEmbedding" in work(check(turn, SIZES))) == is_fused
