import gc
import os

import pytest

import irc
from irc._system.collector import collecting_rarely


@pytest.fixture
def thresholds():
    usual = gc.get_threshold()
    yield gc.set_threshold
    gc.set_threshold(*usual)


def test_the_programs_thresholds_return_after_an_error(thresholds, tmp_path):
    thresholds(123, 4, 5)
    with pytest.raises(irc.IrcError):
        irc.load(tmp_path / "absent.onnx")
    assert gc.get_threshold() == (123, 4, 5)


def test_blocks_may_end_in_any_order(thresholds):
    thresholds(123, 4, 5)
    first, second = collecting_rarely(), collecting_rarely()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold()[0] > 123
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == (123, 4, 5)


def test_a_collector_that_is_off_stays_off(thresholds):
    thresholds(0)
    with collecting_rarely():
        assert gc.get_threshold()[0] == 0


def test_a_threshold_that_is_set_meanwhile_stays(thresholds):
    with collecting_rarely():
        thresholds(321)
    assert gc.get_threshold()[0] == 321


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_the_programs_threshold(thresholds):
    thresholds(123)
    with collecting_rarely():
        if (child := os.fork()) == 0:
            os._exit(min(gc.get_threshold()[0], 255))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 123
