"""Files as users really save them, and broken ones."""

from pathlib import Path

import numpy as np
import pytest

import irc
from irc.formats.text import parse

LOOP = Path(__file__).with_name("loop.xml").read_text("utf-8")
ENTITIES = '<!DOCTYPE net [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><net name="&b;" version="11"/>'
BRANCH = """<layer id="0" type="If" version="opset8"><then_port_map/><else_port_map/><then_body><layers>"""
NESTED = f'<net version="11"><layers>{BRANCH * 2000}{"</layers></then_body></layer>" * 2000}</layers></net>'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_as_editors_save_it(encoding, newline, tmp_path):
    (tmp_path / "my model.XML").write_text(LOOP, encoding, newline=newline)
    function = irc.load(tmp_path / "my model.XML")
    assert function.parameter("données").shape == irc.PartialShape("[1..8, 2]")
    feed = [np.array([[1, 2], [10, 20]], np.float32), np.full((1, 2), 100, np.float32)]
    assert irc.compile(function, backend="interpreter")(feed)["sums"].tolist() == [[110, 120], [111, 122]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</net>", "", "line 5[0-9]"),
        ('version="11"', 'version="7"', "version 10 or 11, not 7"),
        (LOOP, "<html/>", "not OpenVINO IR"),
        (LOOP, ENTITIES, "entities"),
        (LOOP, NESTED, "limit of 32"),
        ("<labels ", "<a>" * 5000 + "</a>" * 5000 + "<labels ", "limit of 32"),
        ("1..8,2", "1," * 64 + "1", '"x".*limit of 64'),
        ("1..8,2", "8..1,2", '"x".*8..1'),
        ("1..8,2", "1..8,3", '"add".*do not broadcast'),
        ('id="1" name="start"', 'id="0" name="start"', "another layer has the id 0"),
        ('from-layer="1" from-port="0"', 'from-layer="2" from-port="2"', '"scan".*cycle'),
        ('from-layer="1" from-port="0"', 'from-layer="9" from-port="0"', "layer 9"),
        ('<edge from-layer="2" from-port="2" to-layer="3" to-port="0"/>', "", '"out".*no edge'),
        ('stride="-1"', 'stride="-2"', '"scan".*stride of -2'),
        ("<layers>", "<pre-process/><layers>", "pre-process"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_named(old, new, message, tmp_path):
    (tmp_path / "in.xml").write_text(LOOP.replace(old, new), "utf-8")
    with pytest.raises(irc.IrcError, match=f"in.xml.*{message}"):
        irc.load(tmp_path / "in.xml")


def test_weights_that_are_short_or_missing(tmp_path):
    path = tmp_path / "m.xml"
    irc.save(parse('func() { %w = f32{1, 2} <name="w"> return %w }'), path)
    path.write_text(path.read_text().replace("irc_weights", "unpaired"))
    path.with_suffix(".bin").write_bytes(bytes(7))
    with pytest.raises(irc.IrcError, match=r'"w".*m\.bin, which is cut short'):
        irc.load(path)
    path.with_suffix(".bin").unlink()
    with pytest.raises(irc.IrcError, match=r"m\.bin is missing"):
        irc.load(path)
