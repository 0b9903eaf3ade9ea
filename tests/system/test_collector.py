import gc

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
