"""Blame, reduce and compare on a real model. `python -m tools.benchmark.zoo minilm` fetches it."""

from pathlib import Path

import pytest

import irc
from irc.passes.manager import count_ops
from tools.benchmark.common import ZOO

MODEL = ZOO / "minilm.onnx"
pytestmark = pytest.mark.skipif(not MODEL.exists(), reason="the zoo has not been fetched")

# It is wrong in one layer of the six.
WRONG_RULE = """
from irc import ops
from irc.rewrite import match, rule

@rule(match(ops.Erf, "x"))
def erf_is_sign(x, node):
    return ops.Sign(x) if "layer.3" in node.name else None
"""


@pytest.mark.parametrize("command", ["irc_opt", "irc_run"])
def test_a_wrong_rule_is_found_and_reduced(command, request):
    Path("wrong.py").write_text(WRONG_RULE)
    flags = "--plugin", "wrong.py", "--input", MODEL.with_suffix(".1.npz"), "--reduce", "small.irc"
    printed = request.getfixturevalue(command)(MODEL, *flags, status=1)
    assert 'node "/encoder/layer.3/intermediate/intermediate_act_fn/Erf"' in printed.err + printed.out
    assert command == "irc_run" or "the rule erf_is_sign" in printed.err
    assert count_ops(irc.load("small.irc")).total() < 10
