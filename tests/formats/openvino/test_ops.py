"""Every op goes to the real OpenVINO, which runs it and saves it again, and comes back."""

from xml.etree import ElementTree

import numpy as np
import openvino as ov
import pytest

import irc
from irc.core.registry import registered_ops
from irc.debug.compare import difference
from tests.formats.examples import EXAMPLES, model

CORE = ov.Core()
TESTED_ELSEWHERE = {
    "Assign", "BitCast", "Call", "Constant", "If", "Loop", "Opaque", "Parameter", "ReadValue", "Result",
    "TensorIterator", "UnpackBits", "ConcatFromSequence", "Lookup", "Optional", "OptionalGetElement",
    "OptionalHasElement", "SequenceAt", "SequenceConstruct", "SequenceErase", "SequenceInsert",
    "SequenceLength", "SplitToSequence", "TreeLeaves", "ZipMap", "ImageDecoder",
}  # fmt: skip


def data_keys(path):
    layers = ElementTree.parse(path).iter("layer")
    return {
        (layer.get("type"), key) for layer in layers for data in layer.findall("data") for key in data.attrib
    }


def test_every_op_has_an_example():
    covered = {kind for kind, _, _ in EXAMPLES}
    own = [kind for kind in registered_ops() if kind.__module__.startswith("irc.") and kind not in covered]
    assert {kind.type_info.name for kind in own} <= TESTED_ELSEWHERE


@pytest.mark.parametrize(
    ("kind", "arguments", "attributes"), EXAMPLES, ids=[str(e[0].type_info) for e in EXAMPLES]
)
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
