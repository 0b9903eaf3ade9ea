"""Generated inputs."""

import pytest

import irc
from irc.debug.inputs import sample_feeds
from irc.debug.verify import samples
from irc.formats.text import parse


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
