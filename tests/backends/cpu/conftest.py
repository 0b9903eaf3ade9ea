import pytest

from irc.backends.cpu.target import named_target


@pytest.fixture(params=["host", "avx2"])
def width(request, monkeypatch):
    """Run the test at this machine's vector width, and at AVX2's."""
    if request.param != "host":
        if not named_target(request.param).runs_here:
            pytest.skip(f"this machine has no {request.param}")
        monkeypatch.setenv("IRC_TARGET", request.param)
