"""What irc-run does for --compare and --reduce."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import irc
from irc.backends import Executable
from irc.cli.console import note, show
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.debug.inputs import Feed
from irc.debug.reduce import first_failing_node, reduce
from irc.debug.verify import default_tolerance, repeatable, samples
from irc.debug.weights import with_rounding_marked
from irc.passes.manager import count_ops


def compare(
    function: Function, feed: Feed, build: Callable[..., Executable], args: argparse.Namespace
) -> bool:
    """Does what `build` makes of the model agree with the interpreter? If not, say where they part.

    The interpreter never rounds activations, and the noise of doing so could hide a fault. So a model that
    may round them is first compared without.
    """
    function, marked = repeatable(function), None
    if args.round_activations is not False:
        marked = with_rounding_marked(function, everywhere=bool(args.round_activations))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "slow numpy kernels")  # The first compilation has said so.
        if marked is None:
            return _agree(function, feed, build, args)
        exactly = partial(build, round_activations=False)
        return _agree(function, feed, exactly, args, "without rounding activations, ") and _agree(
            marked, feed, build, args, "with activations rounded, "
        )


def _agree(
    function: Function,
    feed: Feed,
    build: Callable[[Function], Executable],
    args: argparse.Namespace,
    mode: str = "",
) -> bool:
    tolerance = 0.1 if args.precision == "bf16" else default_tolerance(function)
    tolerance = tolerance if args.tolerance is None else args.tolerance
    faults, noisy, undecided = [], set[str](), set[str]()

    def fails(part: Function, feed: Feed) -> bool:
        [sample] = samples(part, [feed], by_element=False)
        try:
            outputs = [array for call in map(build(part), sample.feeds) for array in call]
            fault = sample.allowance.difference(outputs, tolerance)
        except IrcError as error:
            fault = f"the backend fails: {error}"
        faults.extend([fault] if fault else [])
        noisy.update(sample.allowance.noisy)
        undecided.update(sample.allowance.undecided)
        return fault is not None

    if not fails(function, feed):
        measure = "the noise of quantization" if noisy else f"{tolerance} of each output's largest magnitude"
        show(f"{mode}the backends agree within {measure}")
        if undecided:
            show(f"  except where rounding decides {', '.join(sorted(undecided))}, as at a near-tie")
        return True
    node = first_failing_node(function, feed, fails)
    show(f"{mode}the backends part at {node!r}\n  {faults[-1]}")
    if args.reduce:
        small = reduce(function, feed, fails)
        irc.save(small, args.reduce)
        note(f"{args.reduce} shows the same with {count_ops(small).total()} nodes")
    return False
