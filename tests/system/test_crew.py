import threading
from contextlib import closing
from functools import partial

import pytest

from irc._system import crew


@pytest.fixture(params=[1, 4], ids=["alone", "with three others"])
def workers(request, monkeypatch):
    monkeypatch.setattr(crew, "usable_cores", lambda: request.param)
    before = threading.active_count()
    with closing(crew.Crew()) as made:
        yield made
    assert threading.active_count() <= before


def test_each_job_runs_once(workers):
    done = []
    for batch in (range(100), range(100, 200)):
        for number in batch:
            workers.start(partial(done.append, number))
        workers.finish()
        assert sorted(done) == list(range(batch.stop))


def test_the_caller_gets_the_error_of_any_thread(workers):
    for divisor in (2, 1, 0, 1, 2):
        workers.start(partial(divmod, 1, divisor))
    with pytest.raises(ZeroDivisionError):
        workers.finish()
