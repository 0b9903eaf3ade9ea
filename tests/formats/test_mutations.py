"""Whatever is done to a file, reading it, and writing what was read, raises nothing but IrcError.

IRC_MUTATIONS sets the number of files for each format.
"""

import contextlib
import os
import random
import re
import shutil
from pathlib import Path

import pytest

import irc
from irc.formats.text import parse, to_text
from tests.formats.examples import EXAMPLES, model

HERE = Path(__file__).parent
COUNT = int(os.environ.get("IRC_MUTATIONS", 600))
TOKEN = re.compile(r"-?\d+|%?\w+|\s+|.")
NUMBERS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "-2",
    "64",
    "65536",
    "4294967296",
    str(2**63 - 1),
    str(2**64),
    "1e400",
    "0.5",
]
WORDS = [
    "",
    "?",
    "...",
    "..",
    "null",
    "true",
    "nan",
    "dynamic",
    "string",
    "boolean",
    "u4",
    "f16",
    "i64",
    '""',
    "\0",
]
CONTROL = """func(%n: i64[], %c: boolean[], %x: f32[n, 2]) where n in 1..4 {
  %old = ReadValue(%x, variable_id="v")
  %last, %all = Loop(%n, %c, [%old], carried=1, body=func(%i: i64[], %go: boolean[], %s: f32[?, 2]) {
    %t = If(%go, [%s], then_body=func(%v: f32[?, 2]) { %r = Abs(%v) return %r },
                       else_body=func(%v: f32[?, 2]) { return %v })
    return %go, %t, %t
  })
  %stored = Assign(%last, variable_id="v")
  sinks %stored
  return %all, string{"a", "b"}, u4{1, 2, 3}
}"""


def mutated(text, rng):
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        numbers = [index for index, token in enumerate(tokens) if token.lstrip("-").isdigit()]
        at, kind = rng.randrange(len(tokens)), rng.random()
        if kind < 0.5 and numbers:
            tokens[rng.choice(numbers)] = rng.choice(NUMBERS)
        elif kind < 0.8:
            words = [index for index, token in enumerate(tokens) if token[-1:].isalnum()]
            tokens[rng.choice(words)] = rng.choice([rng.choice(WORDS), tokens[rng.choice(words)]])
        elif kind < 0.9:
            tokens[at : at + rng.randrange(1, 6)] = [rng.choice(tokens)]
        else:
            lines = "".join(tokens).splitlines(keepends=True)
            lines[rng.randrange(len(lines))] = rng.choice([" ", rng.choice(lines)])
            tokens = TOKEN.findall("".join(lines))
    return "".join(tokens)


@pytest.mark.filterwarnings("ignore:OpenVINO IR has no default")
@pytest.mark.parametrize("suffix", [".irc", ".xml"])
def test_only_irc_errors(suffix, tmp_path):
    path, read = tmp_path / f"model{suffix}", 0
    sample = HERE / {".irc": "text/version1.irc", ".xml": "openvino/loop.xml"}[suffix]
    for seed in range(COUNT // 6):
        rng = random.Random(seed)
        if seed % 6:
            irc.save(parse(CONTROL) if seed % 6 == 1 else model(*rng.choice(EXAMPLES))[0], path)
        else:
            shutil.copy(sample, path)
        original = path.read_text("utf-8")
        for _ in range(6):
            path.write_text(mutated(original, rng), "utf-8")
            with contextlib.suppress(irc.IrcError):
                function = irc.load(path)
                read += 1
                to_text(function)
                irc.save(function, tmp_path / "copy.irc")
                irc.save(function, tmp_path / "copy.xml")
    assert COUNT // 20 < read < COUNT * 0.9
