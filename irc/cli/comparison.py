"""What irc-run does for --compare and --reduce."""

import argparse
from collections.abc import Callable

import irc
from irc.backends import Executable
from irc.cli.console import note, show
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.debug.inputs import Feed
from irc.debug.reduce import first_failing_node, reduce
from irc.debug.verify import default_tolerance, repeatable, samples
from irc.passes.manager import count_ops


def compare(
    function: Function, feed: Feed, build: Callable[[Function], Executable], args: argparse.Namespace
) -> bool:
    """Does what `build` makes of the model agree with the interpreter? If not, say where they part."""
    tolerance = 0.1 if args.precision == "bf16" else default_tolerance(function)
    tolerance = tolerance if args.tolerance is None else args.tolerance
    function, faults = repeatable(function), []

    def fails(part: Function, feed: Feed) -> bool:
        [sample] = samples(part, [feed], by_element=False)
        try:
            second_call = [None] * len(sample.again or ())
            fault = sample.allowance.difference([*build(part)(feed), *second_call], tolerance)
        except IrcError as error:
            fault = f"the backend fails: {error}"
        faults.extend([fault] if fault else [])
        return fault is not None

    if not fails(function, feed):
        show(f"the backends agree within {tolerance} of each output's largest magnitude")
        return True
    node = first_failing_node(function, feed, fails)
    show(f"the backends part at {node!r}\n  {faults[-1]}")
    if args.reduce:
        small = reduce(function, feed, fails)
        irc.save(small, args.reduce)
        note(f"{args.reduce} shows the same with {count_ops(small).total()} nodes")
    return False
