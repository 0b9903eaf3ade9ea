import numpy as np
import pytest

from irc.backends.cpu.kernels import Attention, AttentionMerge
from irc.backends.cpu.program.operations import PARTIAL_EXTRAS, Attend
from tests.backends.cpu.kernels.harness import assert_close, blank, every_width, floats, leading_strides, run

SIZES = [
    (1, 1, 1), (1, 300, 1), (3, 17, 1), (17, 5, 1), (70, 200, 1), (130, 297, 1), (2, 0, 1), (20, 0, 1), (0, 4,
    1), (3, 300, 4), (1, 150, 2), (2, 3, 6), ]  # fmt: skip
"""Queries, keys, and the parts of the keys."""


def attend(q, k, v, mask, scale):
    scores = q.astype(float) @ k.mT * scale
    scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else (scores + mask).astype(np.float32)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True) @ v


def reach_of(mask):
    """By enumeration."""
    reach = np.zeros((*mask.shape[:-1], 3), np.int32)
    for place in np.ndindex(mask.shape[:-1]):
        row = mask[place]
        seen = np.flatnonzero(row if row.dtype == bool else ~(row < row.max(initial=-np.inf) - 1e30))
        untouched = len(seen) if row.dtype == bool else np.sum(row[seen] == 0)
        reach[place] = seen.min(initial=len(row)), seen.max(initial=-1) + 1, untouched
    return reach


def mask_for(rng, masked, index, queries, keys):
    shape = (2, 1, queries if index % 2 else 1, keys)
    mask = rng.random(shape) < 0.7
    mask[0, ..., :100] = False  # Hides a whole block of keys, or all of them.
    ahead = np.arange(keys) - np.arange(shape[2])[:, None] - keys + queries
    mask[1] = (ahead <= 0) & (ahead > -40)
    if masked != "additive":
        return mask
    bias = floats(rng, *shape) * np.float32([1, index == 3])[:, None, None, None]
    return np.where(mask, bias, -np.inf if index % 3 else np.finfo(np.float32).min).astype(np.float32)


@every_width
@pytest.mark.parametrize(
    ("head_size", "value_size", "masked", "causal"),
    [(32, 32, None, False), (19, 139, "additive", False), (8, 5, "boolean", False), (8, 5, None, True)],
)
def test_attention(target, head_size, value_size, masked, causal):
    operation = Attend(head_size, value_size, masked, causal, group=2, may_part_keys=True)
    rng, kernel, merge = (
        np.random.default_rng(0),
        Attention(target, operation),
        AttentionMerge(target, operation),
    )
    for index, (queries, keys, parts) in enumerate(SIZES):
        q, k = floats(rng, 2, queries, 4, head_size), floats(rng, 2, 2, keys, head_size)
        v, out = floats(rng, 1, 2, keys, value_size), blank(2, 4, queries, value_size)
        masks = [mask := mask_for(rng, masked, index, queries, keys), reach_of(mask)] if masked else []
        seen = masks[0] if masked else np.tri(queries, keys, 0 if causal else keys, dtype=bool)
        expected = attend(q.transpose(0, 2, 1, 3), k.repeat(2, axis=1), v.repeat(2, axis=1), seen, 0.3)

        arrays = q, k, v, out, *masks, blank(2, 4, queries, parts * (value_size + PARTIAL_EXTRAS))
        by_batch, by_row, by_head = leading_strides(q)
        strides = (by_batch, by_head, by_row), *map(leading_strides, arrays[1:])
        sizes = 2, (2, 4, queries), keys, int(np.float32(0.3).view(np.int32)), parts, strides
        arrays = run(kernel, kernel.plan(*sizes), *arrays)
        if parts > 1:
            arrays = run(merge, merge.plan(*sizes), *arrays)
        assert_close(arrays[3], expected)
