"""Runs every case under cases/."""

from pathlib import Path

import pytest

from irc.testing import check, read_cases

FOLDER = Path(__file__).parent / "cases"
CASES = {
    f"{path.relative_to(FOLDER).with_suffix('').as_posix()}/{name}": text
    for path in sorted(FOLDER.rglob("*.irc"))
    for name, text in read_cases(path).items()
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(CASES[name])
