"""A fingerprint follows every edit, and nothing else."""

import importlib
import pickle
from typing import Any

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.fingerprint import fingerprint
from irc.formats.text import parse

TEXT = """func @main(%x: f32[n, 3], %y: f32[?, 3], %c: boolean[]) where n in 1..8 {
  %a = Subtract(%x, f32{0.0})
  %b = Concat([%a, %y], axis=0)
  %d = If(%c, [%b], then_body=func(%p: f32[?, 3]) { %q = Sin(%p) return %q },
                    else_body=func(%p: f32[?, 3]) { %q = Elu(%p, alpha=1.0) return %q })
  %e = NonZero(%d)
  return %d, %e
}"""
EDITS = [
    ("1..8", "1..9"), ("f32[?, 3], %c", "f32[n, 3], %c"), ("%y", "%z"), ("{0.0}", "{-0.0}"),
    ("Subtract", "Add"), ("%x, f32{0.0}", "f32{0.0}, %x"), ("[%a, %y]", "[%y, %a]"),
    ("Sin", "Cos"), ("alpha=1.0", "alpha=1.5"), ("return %d, %e", "return %e, %d"), ("f32", "f64"),
]  # fmt: skip


def holding(array):
    return irc.Function([ops.Constant(array)], [])


def test_it_does_not_depend_on_the_history_of_the_process():
    function = parse(TEXT)
    twins = [parse(TEXT), function.clone(), pickle.loads(pickle.dumps(function))]
    assert fingerprint(function) and {fingerprint(twin) for twin in twins} == {fingerprint(function)}


def test_every_edit_changes_it():
    texts = [TEXT, *(TEXT.replace(*edit) for edit in EDITS)]
    assert len({fingerprint(parse(text)) for text in texts}) == len(texts)


def test_every_byte_the_type_and_the_layout_of_a_weight_count(monkeypatch):
    monkeypatch.setattr("irc.core.fingerprint._BLOCK_BYTES", 16)
    square = np.arange(64, dtype=np.uint8).reshape(8, 8)
    arrays = [square, square.T, square.view(np.int8), square.reshape(4, 16), np.array(["a"]), np.array(["b"])]
    arrays += [square + flip.reshape(8, 8) for flip in np.eye(64, dtype=np.uint8)]
    for array in arrays:
        array.flags.writeable = False
    assert len({fingerprint(holding(array)) for array in arrays} - {None}) == len(arrays)
    assert fingerprint(holding(arrays[1])) == fingerprint(holding(square.T.copy()))


def test_what_cannot_be_digested_has_none():
    class Local(ops.Relu):
        extra: Any = None

    x = ops.Parameter(irc.f32, [1])
    assert fingerprint(irc.Function([Local(x)], [x])) is None
    function = parse(TEXT)
    function.metadata["note"] = object()
    assert fingerprint(function) is None


@pytest.mark.parametrize("edit", ["source", "state"])
def test_a_users_op_counts_with_its_source_and_its_state(edit, tmp_path, monkeypatch):
    code = "import irc\nclass Mine(irc.ops.Relu):\n    def __init__(self, x, k):\n"
    code += "        super().__init__(x)\n        vars(self)['k'] = k\n"
    (file := tmp_path / f"fingerprinted_{edit}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)

    def digest(k):
        x = ops.Parameter(irc.f32, [1])
        return fingerprint(irc.Function([importlib.import_module(file.stem).Mine(x, k)], [x]))

    before = digest(1)
    assert before and digest(1) == before
    if edit == "source":
        file.write_text(code + "# edited\n")
    assert digest(1 if edit == "source" else 2) not in (before, None)
