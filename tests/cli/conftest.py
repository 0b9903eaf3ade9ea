import pytest

import irc
from examples.transformer_block import block
from irc.cli import opt, run
from irc.passes.base import PASSES


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = dict(PASSES)
    yield
    PASSES.clear()  # Plugins register passes.
    PASSES.update(known)


def command(main, capsys):
    def call(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return call


@pytest.fixture
def irc_opt(capsys):
    return command(opt.main, capsys)


@pytest.fixture
def irc_run(capsys):
    return command(run.main, capsys)


@pytest.fixture
def model():
    function = block()
    function.reshape({"tokens": "[batch:1..2, seq:1..16, 256]"})
    irc.save(function, "block.onnx")
    return "block.onnx"
