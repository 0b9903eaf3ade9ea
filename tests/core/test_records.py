"""Public records are attrs classes, and whatever works on a dataclass works on them."""

import dataclasses
import pickle
from collections import Counter

import attrs
import pytest

from irc import IrcError, passes
from irc.passes.base import PASSES, parse_pass
from irc.rewrite import Decline, Rewriter

RECORDS = [passes.ConstantFolding(7), passes.FixedPoint(()), Decline("no"), Rewriter(limit=3)]


@pytest.mark.parametrize("record", [*RECORDS, passes.Report(Counter())], ids=lambda r: type(r).__name__)
def test_both_libraries_see_the_same_fields(record):
    assert list(dataclasses.asdict(record)) == list(attrs.asdict(record))
    assert dataclasses.replace(record) == attrs.evolve(record) == pickle.loads(pickle.dumps(record)) == record


def test_options_are_read_only_and_hashable():
    step = dataclasses.replace(passes.ConstantFolding(), budget=0)
    assert {step: 1}[passes.ConstantFolding(0)] and passes.ConstantFolding.budget == 2048
    with pytest.raises(dataclasses.FrozenInstanceError):
        step.budget = 1


@pytest.mark.parametrize("define", [dataclasses.dataclass(frozen=True), attrs.frozen])
def test_a_users_pass_adds_options_with_either_library(define, monkeypatch):
    @define
    class Mine(passes.ConstantFolding):
        rounds: int = 1

    monkeypatch.setitem(PASSES, "mine", Mine)
    assert parse_pass("mine:budget=5:rounds=2") == Mine(5, False, False, 2) != Mine(5)


@pytest.mark.parametrize("base", [passes.Pass, passes.ConstantFolding])
def test_a_plain_subclass_keeps_state(base):
    class Counting(base):
        def __init__(self):
            self.runs = 0

    assert Counting().runs == 0


def test_a_dataclass_inherits_factories():
    @dataclasses.dataclass
    class Logged(Rewriter):
        log: str = ""

    assert Logged(log="x").counts == Counter() and Logged().counts is not Logged().counts


@pytest.mark.parametrize(
    ("record", "name"), [(passes.ConstantFolding(), "budgt"), (Rewriter(), "allow_roundng")]
)
def test_a_misspelt_option_is_an_error(record, name):
    with pytest.raises(AttributeError, match="did you mean"):
        setattr(record, name, 1)


def test_a_record_takes_a_name_that_is_unlike_its_fields():
    report = passes.Report(Counter())
    report.model = "a.onnx"
    assert report.model == "a.onnx"


def test_a_limit_must_be_a_number():
    assert passes.ConstantFolding(1e9).budget == 1e9
    with pytest.raises(IrcError, match="budget must be a number, not '1k'"):
        passes.ConstantFolding("1k")
