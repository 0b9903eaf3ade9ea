"""The node tests that ship with the onnx package: optimized, written, and run by onnx's own evaluator."""

import warnings

import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import irc
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.formats.onnx.test_conformance import agrees, array, as_given, node_cases, with_constant_operands
from tests.formats.onnx.written import op_types


def evaluates_right(model, feed, case):
    try:
        with warnings.catch_warnings(action="ignore"):
            got = ReferenceEvaluator(model).run(None, feed)
    except Exception:  # The evaluator lacks some ops, and fails in many ways on them.
        return False
    return all(agrees(array(a), array(b), case) for a, b in zip(got, case.data_sets[0][1], strict=True))


@pytest.mark.parametrize("vary", [as_given, with_constant_operands])
def test_a_round_trip_is_right_and_adds_no_node(vary):
    """A case counts as wrong only if the evaluator gets the original right."""
    right, wrong, grown = 0, [], []
    for case in node_cases():
        if vary is not as_given and "_expanded" in case.name:
            continue
        before = onnx.ModelProto.FromString(case.model.SerializeToString())
        feed = {port.name: array(v) for port, v in zip(before.graph.input, case.data_sets[0][0], strict=True)}
        vary(before, feed)
        function = from_proto(before)
        irc.optimize(function)
        after = to_model(function)
        onnx.checker.check_model(after)
        if evaluates_right(after, feed, case):
            right += 1
        elif evaluates_right(before, feed, case):
            wrong.append(case.name)
        if len(op_types(after)) > len(op_types(before)):
            grown.append(case.name)
    assert (wrong, grown) == ([], [])
    assert right > 1000
