"""Every op goes to the real OpenVINO, which runs it and saves it again, and comes back."""

from xml.etree import ElementTree

import numpy as np
import openvino as ov
import pytest

import irc
from irc import ops
from irc.core.registry import find_op, op_versions, registered_ops
from irc.debug.compare import difference
from tests.formats.openvino.examples import ROWS, Fed

CORE = ov.Core()
TESTED_ELSEWHERE = {
    "Assign", "BitCast", "Call", "Constant", "If", "Loop", "Opaque", "Parameter", "RandomNormal", "ReadValue", "Result",
    "TensorIterator",
}  # fmt: skip


def cases():
    for names, *arguments in ROWS:
        attributes = arguments.pop() if isinstance(arguments[-1], dict) else {}
        for name, _, version in (word.partition(".v") for word in names.split()):
            for kind in (
                find_op(name, int(number)) for number in ([version] if version else op_versions(name))
            ):
                yield pytest.param(kind, arguments, attributes, id=str(kind.type_info))


def model(kind, arguments, attributes):
    feed = {}

    def value(argument):
        if isinstance(argument, Fed):
            parameter = ops.Parameter(argument.array.dtype, argument.array.shape)
            feed[parameter] = argument.array
            return parameter
        return [value(item) for item in argument] if isinstance(argument, list) else argument

    node = kind(*map(value, arguments), **attributes)
    return irc.Function(node.outputs, list(feed)), list(feed.values())


def data_keys(path):
    layers = ElementTree.parse(path).iter("layer")
    return {
        (layer.get("type"), key) for layer in layers for data in layer.findall("data") for key in data.attrib
    }


def test_every_op_has_an_example():
    covered = {case.values[0] for case in cases()}
    own = [kind for kind in registered_ops() if kind.__module__.startswith("irc.") and kind not in covered]
    assert {kind.type_info.name for kind in own} <= TESTED_ELSEWHERE


@pytest.mark.parametrize(("kind", "arguments", "attributes"), cases())
def test_there_and_back(kind, arguments, attributes, tmp_path):
    function, feed = model(kind, arguments, attributes)
    expected = irc.compile(function, backend="interpreter")(feed)
    irc.save(function, tmp_path / "ours.xml")
    theirs = CORE.read_model(tmp_path / "ours.xml")
    ov.save_model(theirs, tmp_path / "theirs.xml", compress_to_fp16=False)
    assert data_keys(tmp_path / "ours.xml") <= data_keys(tmp_path / "theirs.xml"), (
        "OpenVINO ignores an attribute"
    )
    back = irc.compile(irc.load(tmp_path / "theirs.xml"), backend="interpreter")(feed)
    assert difference(back, expected, 1e-6) is None
    got = CORE.compile_model(theirs, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feed).to_tuple()
    assert difference([np.asarray(array) for array in got], expected, 1e-3) is None
