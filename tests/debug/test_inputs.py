"""Generated inputs."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.debug.inputs import sample_feeds
from irc.debug.verify import samples
from irc.formats.text import parse
from tests.tiny_decoder import decoder


def test_sizes_reach_both_ends_and_indices_are_valid():
    function = parse("""func(%i: i32[n, 50], %mask: i64[n]) where n in 2..40 {
      %wide = Convert(%i, destination_type=i64)
      %rows = Gather(f32{1, 2, 3}, %wide, 0)
      %m = Convert(%mask, destination_type=f32)
      return %rows, %m
    }""")
    low, high, inside = sample_feeds(function, 3)
    assert len(low["i"]) == 2 < len(inside["i"]) < len(high["i"]) == len(high["mask"]) == 40
    assert set(high["i"].flat) == {0, 1, 2} and set(high["mask"].flat) == {0, 1}


@pytest.mark.parametrize(
    "text",
    [
        "func(%x: f32[b, n]) { %y = Gather(%x, 200, 1)  return %y }",
        """func(%past: f32[1, p], %new: f32[1, s], %mask: f32[1, t]) where p in 1.., s in 2.., t in 2.. {
          %both = Concat([%past, %new], axis=1)
          %shape = ShapeOf(%both)
          %y = Broadcast(%mask, %shape)
          return %y
        }""",
    ],
)
def test_a_model_with_needs_of_its_own_gets_inputs(text):
    assert len(samples(parse(text))) == 4


def test_a_model_that_never_runs_says_why():
    with pytest.raises(irc.IrcError, match=r"--input.*division by zero"):
        samples(parse("func(%x: i32[2]) { %z = Subtract(%x, %x)  %y = Divide(%x, %z)  return %y }"))


@pytest.mark.parametrize(
    "shapes",
    [{}, {"input_ids": "[1, 4]"}, {"attention_mask": "[batch, 1..3]"}, {"attention_mask": "[2, 20]"}],
)
def test_a_decoder_gets_a_mask_over_its_cache_and_its_tokens(shapes):
    (function := decoder()).reshape(shapes)
    feeds = sample_feeds(function)
    for feed in feeds:
        past, new = feed["past_key_values.0.key"].shape[1], feed["input_ids"].shape[1]
        assert feed["attention_mask"].shape[1] == past + new and feed["attention_mask"][0].all()
        assert feed["position_ids"][0].tolist() == list(range(past, past + new))
    assert len({feed["past_key_values.0.key"].shape for feed in feeds}) > 2


def test_a_decoder_with_state_is_verified_on_its_cache_too():
    for sample in samples(decoder(stateful=True)):
        first, second = sample.feeds
        assert second["attention_mask"].shape[1] == 2 * first["input_ids"].shape[1]
        assert second["position_ids"].min() == first["position_ids"].max() + 1


def test_indices_are_valid_inside_a_call_and_behind_a_select():
    inner = ops.Parameter(irc.i64, [200])
    body = irc.Function([ops.Gather(np.arange(30.0), ops.Select(inner >= 0, inner, 0), 0)], [inner])
    ids = ops.Parameter(irc.i64, [200], name="ids")
    for feed in sample_feeds(irc.Function([ops.Call([ids], body)], [ids])):
        assert feed["ids"].min() >= 0 and 20 < feed["ids"].max() < 30
