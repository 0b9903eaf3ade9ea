"""What irc-opt does for --verify and --reduce."""

import argparse
import gc
import itertools
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import irc
from irc._system.terminal import progress
from irc.cli.common import load_feed
from irc.cli.console import note
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.core.node import op_name_of
from irc.debug.inputs import Feed
from irc.debug.reduce import reduce
from irc.debug.stand_ins import lacks_kernel
from irc.debug.verify import (
    Sample,
    Transform,
    all_nodes,
    blame,
    default_tolerance,
    fault_at_unequal_sizes,
    first_fault,
    samples,
    special_samples,
)
from irc.passes.manager import count_ops

_UNEQUAL_SIZES = (
    "the file gives one name to two axes of an input, and the result is right only where they are equal; "
    "if they may differ, use --independent-dims"
)


def verify(
    original: Function,
    result: Function,
    transform: Transform,
    args: argparse.Namespace,
    options: dict[str, Any],
) -> bool:
    """Does the result, as it will be read from the output file, compute what the original does?"""
    gc.enable()  # Each step of a bisection leaves a whole graph behind.
    tolerance = default_tolerance(original, result) if args.tolerance is None else args.tolerance
    by_element = args.tolerance is None
    with tempfile.TemporaryDirectory() as folder, progress("verifying", 3) as advance:
        ordinary = samples(original, [load_feed(path) for path in args.input], by_element=by_element)
        stored, count, undecided, noisy = result, 0, set[str](), set[str]()

        def known() -> Iterator[Sample]:
            nonlocal count
            special = () if args.input else special_samples(original, ordinary, by_element=by_element)
            for sample in itertools.chain(ordinary, special):
                yield sample
                count += 1
                undecided.update(sample.allowance.undecided)
                noisy.update(sample.allowance.noisy)

        advance("ran the original")
        if args.output and Path(args.output).suffix.lower() not in (".dot", ".svg"):
            try:
                irc.save(result, draft := Path(folder, Path(args.output).name), **options)
                stored = irc.load(draft)
            except IrcError as error:
                raise IrcError(str(error).replace(str(draft), args.output)) from None
        advance("read the result back")
        found = first_fault(stored, known(), tolerance)
    if found is None:
        if not args.input and (unequal := fault_at_unequal_sizes(original, result, tolerance)):
            warnings.warn(f"{_UNEQUAL_SIZES}\n  {unequal}", stacklevel=1)
        if not args.quiet:
            measure = "element's magnitude" if by_element else "output's largest magnitude"
            note(f"verified on {count} inputs, within {tolerance} of each {measure}")
            _note_gaps(original, undecided, noisy)
        return True
    sample, fault = found
    note(f"irc-opt: the results differ, so nothing was written\n  for {sample}, {fault}")
    if sample.fault(result, tolerance) is None:
        note(f"  no rewrite is at fault: writing {args.output} and reading it back changes the results")
        return False
    note(f"  {blame(original, transform, sample, tolerance)}")

    def fails(part: Function, feed: Feed) -> bool:
        try:
            [before], changed = samples(part, [feed], by_element=by_element), part.clone()
            transform(changed, None, None)
        except IrcError:
            return False
        return before.fault(changed, tolerance) is not None

    if args.reduce:
        small = reduce(original, sample.feed, fails)
        irc.save(small, args.reduce)
        note(f"  {args.reduce} shows the same with {count_ops(small).total()} nodes")
    return False


def _note_gaps(original: Function, undecided: set[str], noisy: set[str]) -> None:
    """Say what was not verified."""
    missing = {op_name_of(n): None for n in all_nodes(original) if lacks_kernel(n)}
    if missing:
        note(f"  irc cannot run {', '.join(missing)}: the inputs were compared, and the results made up")
    if undecided:
        labels = _listed(undecided)
        note(f"  on some inputs, rounding decides part of the original's {labels}, as at a near-tie")
    if noisy:
        note(f"  {_listed(noisy)} differs by more, but within the noise of the model's own quantization")


def _listed(labels: set[str]) -> str:
    return ", ".join(sorted(labels)[:4]) + ", ..." * (len(labels) > 4)
