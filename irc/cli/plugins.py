"""Loads the user's own ops, rules and passes, and says where their code fails."""

import runpy
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from irc.backends.plugins import defined_backends
from irc.core.errors import IrcError
from irc.core.registry import registered_ops
from irc.passes import Pass, rule_pass
from irc.passes.base import PASSES
from irc.rewrite import Rule

_OWN_PASSES = frozenset(PASSES)


def load_plugins(paths: Sequence[str]) -> list[Pass]:
    """Run each file. Its rules become a pass named after it; that and its own passes are returned."""
    return [step for path in dict.fromkeys(map(Path, paths)) for step in _load(path)]


def _load(path: Path) -> list[Pass]:
    if not path.is_file():
        raise IrcError(f"{path}: there is no such plugin file")
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.append(folder)
    known_passes, known_ops, known_backends = dict(PASSES), set(registered_ops()), defined_backends()
    try:
        defined = runpy.run_path(str(path), run_name=path.stem)
    except SyntaxError as error:
        raise IrcError(f"{error.filename or path}, line {error.lineno or 1}: {error.msg}") from None
    except OSError as error:
        if _frames_in([str(path)], error):
            raise
        raise IrcError(f"{path}: {error.strerror}") from None
    found = [kind() for name, kind in PASSES.items() if known_passes.get(name) is not kind]
    taken = {rule for kind in PASSES.values() for rule in kind.rules}
    if rules := [value for value in defined.values() if isinstance(value, Rule) and value not in taken]:
        if path.stem in _OWN_PASSES:
            raise IrcError(f"{path}: irc has a pass named {path.stem} already; rename the file")
        found.append(rule_pass(path.stem, rules, f"The rules of {path.name}."))
    if not found and set(registered_ops()) == known_ops and defined_backends() == known_backends:
        warnings.warn(f"{path} defines no op, rule, pass or backend", stacklevel=1)
    return found


@contextmanager
def blaming_plugins(paths: Sequence[str]) -> Iterator[None]:
    """Report whatever is raised below a plugin's code as an IrcError with the plugin's line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if not (frames := _frames_in(paths, error)):
            raise
        cause = error if isinstance(error, IrcError) else f"{type(error).__name__}: {error}"
        frame = frames[-1]
        raise IrcError(f"{cause}\n  at {frame.filename}, line {frame.lineno}: {frame.line}") from error


def _frames_in(paths: Sequence[str], error: BaseException) -> list[traceback.FrameSummary]:
    files = {Path(path) for path in paths}
    return [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
