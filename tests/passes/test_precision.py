"""What the precision passes say to the user."""

import numpy as np
import pytest

import irc
from irc.formats.text import parse
from irc.passes import Manager

MASKED = """func(%x: f32[2], %seen: boolean[2]) {
  %lowest = f32(-3.4e38)
  %mask = Select(%seen, 0.0, %lowest)
  %scores = Add(%x, %mask)
  %y = Softmax(%scores, axis=0)
  return %y
}"""


@pytest.mark.parametrize("name", ["compress-weights:min-size=1", "convert-precision"])
def test_a_constant_that_would_overflow_is_named_and_kept(name):
    function = parse(MASKED)
    with pytest.warns(UserWarning, match=r"lowest holds -3.4e\+38, which overflows f16") as caught:
        Manager([name]).run(function)
    assert len(caught) == 1
    run = irc.compile(function, backend="interpreter")
    [result] = run({"x": np.float32([1, 2]), "seen": np.array([False, False])})
    assert result.dtype == np.float32
    assert result.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("name", ["compress-weights", "convert-precision"])
def test_another_type_is_refused(name):
    with pytest.raises(irc.IrcError, match="f16 or bf16, not 'i8'"):
        Manager([f"{name}:type=i8"])
