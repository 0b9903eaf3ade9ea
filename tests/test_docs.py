"""The examples in the docs run, and the links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import irc
from examples.dask_inference import predict_all
from irc import ops
from irc.cli import compile, opt, run
from tools import op_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = {"irc-opt": opt, "irc-run": run, "irc-compile": compile}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:python|sh)")], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "_BENCH_SECONDS", 0)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for line in filter(None, "".join(blocks(page, "sh")).splitlines()):
        program, *arguments = shlex.split(line, comments=True)
        if program in COMMANDS:
            assert COMMANDS[program].main(arguments) == 0, line
        elif program == "python" and arguments[0].startswith("examples/"):
            subprocess.run([sys.executable, *arguments], check=True)
    # In a process of its own, because examples register ops and passes.
    subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], check=True)


@each_page
def test_links_lead_to_files(page):
    links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("command", COMMANDS.values())
def test_every_flag_is_documented(command):
    text = (ROOT / "docs/commands.md").read_text("utf-8")
    flags = [action.option_strings for action in command._parser()._actions if action.option_strings]
    missing = [names for names in flags if not any(f"`{name}" in text for name in names)]
    assert missing == [["-h", "--help"], ["--version"]]


def test_every_pass_and_option_is_documented():
    # In a process of its own, because other tests register passes.
    command = [sys.executable, "-m", "irc.cli.opt", "--list-passes"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True, cwd=ROOT).stdout.splitlines()
    section = (ROOT / "docs/commands.md").read_text("utf-8").split("### Passes")[1].split("\n#")[0]
    rows = dict(re.findall(r"^\| `([\w-]+)` \|(.*)", section, re.MULTILINE))
    passes = {name: options for name, *options in (line.split(":") for line in lines if line[0] != " ")}
    assert set(passes) == {*rows, "standard"}
    for name, options in passes.items():
        assert [option for option in options if f"`{option.partition('=')[0]}`" not in rows[name]] == []
    assert [line for line in lines if re.fullmatch(r" {6}\w+", line)] == [], "these rules have no description"


def test_a_compiled_model_maps_over_a_dask_cluster():
    x = ops.Parameter(irc.f32, "[rows, 3]")
    weights = np.arange(6, dtype=np.float32).reshape(3, 2)
    batches = [np.full((rows, 3), rows, np.float32) for rows in (1, 5, 0)]
    results = predict_all(irc.compile(irc.Function([x @ weights], [x]), threads=1), batches)
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(result, batch @ weights, strict=True)


def test_the_op_reference_is_current():
    assert op_reference.PAGE.read_text("utf-8") == op_reference.page(), "run python -m tools.op_reference"
