"""A language model of one layer, with the interface that exporters give a decoder."""

import numpy as np

import irc
from irc import ops
from irc.passes.carry import carried

WORDS, WIDTH = 50, 16
CARRY = {"present.0.key": "past_key_values.0.key"}


def decoder(stateful=False):
    """Like many, it also runs with a mask that is too long."""
    rng = np.random.default_rng(0)
    ids, positions = (ops.Parameter(irc.i64, "[batch, seq]", name=n) for n in ("input_ids", "position_ids"))
    mask = ops.Parameter(irc.i64, "[batch, total]", name="attention_mask")
    past = ops.Parameter(irc.f32, f"[batch, past, {WIDTH}]", name="past_key_values.0.key")
    words, places = (rng.standard_normal((count, WIDTH), np.float32) for count in (WORDS, 600))
    x = ops.Gather(words, ids, 0) + ops.Gather(places, positions, 0)
    keys = ops.Concat([past, x], axis=1)
    length = ops.ShapeOf(keys).output()[1:2]
    is_shown = ops.Unsqueeze(ops.Slice(mask, [0], length, [1], [1]), [1]) > 0
    is_earlier = ops.Range(0, ops.Squeeze(length), 1, irc.i64) <= ops.Unsqueeze(positions, [2])
    scores = ops.Select(is_shown & is_earlier, ops.MatMul(x, keys, transpose_b=True) / 16, np.float32(-1e9))
    logits = ops.Softmax(scores, 2) @ keys @ rng.standard_normal((WIDTH, WORDS), np.float32)
    function = irc.Function({"logits": logits, "present.0.key": keys}, [ids, mask, positions, past])
    return carried(function, CARRY) if stateful else function
