"""What irc-opt does for --verify and --reduce."""

import argparse
import gc
import tempfile
from pathlib import Path
from typing import Any

import irc
from irc.cli.common import load_feed
from irc.cli.console import note, progress
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.debug.inputs import Feed
from irc.debug.reduce import reduce
from irc.debug.verify import Transform, blame, default_tolerance, first_fault, samples
from irc.passes.manager import count_ops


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
    with tempfile.TemporaryDirectory() as folder, progress("verifying", 3) as advance:
        known, stored = samples(original, [load_feed(path) for path in args.input]), result
        advance("ran the original")
        if args.output and Path(args.output).suffix.lower() not in (".dot", ".svg"):
            try:
                irc.save(result, draft := Path(folder, Path(args.output).name), **options)
                stored = irc.load(draft)
            except IrcError as error:
                raise IrcError(str(error).replace(str(draft), args.output)) from None
        advance("read the result back")
        found = first_fault(stored, known, tolerance)
    if found is None:
        if not args.quiet:
            note(f"verified on {len(known)} inputs, within {tolerance} of each output's largest magnitude")
        return True
    sample, fault = found
    note(f"irc-opt: the results differ, so nothing was written\n  for {sample}, {fault}")
    if sample.fault(result, tolerance) is None:
        note(f"  no rewrite is at fault: writing {args.output} and reading it back changes the results")
        return False
    note(f"  {blame(original, transform, sample, tolerance)}")

    def fails(part: Function, feed: Feed) -> bool:
        try:
            [before], changed = samples(part, [feed]), part.clone()
            transform(changed, None, None)
        except IrcError:
            return False
        return before.fault(changed, tolerance) is not None

    if args.reduce:
        small = reduce(original, sample.feed, fails)
        irc.save(small, args.reduce)
        note(f"  {args.reduce} shows the same with {count_ops(small).total()} nodes")
    return False
