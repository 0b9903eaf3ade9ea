"""Shows the progress of long work to someone who is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PROGRESS_DELAY = 1.0


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[str], None]]:
    """Gives a function to call after each step. A bar appears on a terminal, if the work is long."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=" steps", delay=_PROGRESS_DELAY, leave=False) as bar:

        def advance(step: str) -> None:
            bar.set_postfix_str(step, refresh=False)
            bar.update()

        yield advance
