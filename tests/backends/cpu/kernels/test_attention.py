import numpy as np
import pytest

from irc.backends.cpu.kernels import Attention
from tests.backends.cpu.kernels.harness import assert_close, blank, every_width, floats, leading_strides, run

SIZES = [(1, 1), (1, 300), (3, 17), (17, 5), (70, 200), (130, 97), (2, 0), (20, 0), (0, 4)]


def attend(q, k, v, mask, scale):
    scores = q.astype(float) @ k.mT * scale
    scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else (scores + mask).astype(np.float32)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True) @ v


@every_width
@pytest.mark.parametrize(
    ("head_size", "value_size", "masked", "causal"),
    [(32, 32, None, False), (19, 139, "additive", False), (8, 5, "boolean", True)],
)
def test_attention(target, head_size, value_size, masked, causal):
    rng, kernel = np.random.default_rng(0), Attention(target, head_size, value_size, masked, causal)
    for index, (queries, keys) in enumerate(SIZES):
        q, k = floats(rng, 2, queries, 4, head_size), floats(rng, 2, 2, keys, head_size)
        v, out = floats(rng, 1, 2, keys, value_size), blank(2, 4, queries, value_size)
        shape = (2, 1, queries if index % 2 else 1, keys)
        mask = rng.random(shape) < (0.7 if masked else 1)
        if masked:
            mask[0, ..., :100] = False  # Hides a whole block of keys, or all of them.
        if masked == "additive":
            mask = np.where(mask, floats(rng, *shape), -np.inf if index % 3 else np.finfo(np.float32).min)
        offset = keys - queries
        seen = mask & np.tri(queries, keys, offset, dtype=bool) if causal else mask
        expected = attend(q.transpose(0, 2, 1, 3), k.repeat(2, axis=1), v.repeat(2, axis=1), seen, 0.3)

        by_batch, by_row, by_head = leading_strides(q)
        strides = (by_batch, by_head, by_row), *map(leading_strides, (k, v, out, mask))
        scale = int(np.float32(0.3).view(np.int32))
        plan = kernel.plan(2, 2, 4, queries, keys, scale, strides[: 4 + bool(masked)], 2, offset)
        assert_close(run(kernel, plan, q, k, v, out, *[mask] * bool(masked))[3], expected)
