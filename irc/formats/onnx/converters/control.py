"""If, Loop and Scan."""

from collections.abc import Callable, Sequence

import numpy as np

from irc import ops
from irc.core.body import inlined
from irc.core.element_type import boolean, i64
from irc.core.errors import IrcError, UnsupportedError, ValidationError
from irc.core.function import Function
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.formats.onnx import bodies
from irc.formats.onnx.converters.registry import Ints, Subgraph, Whole, converter
from irc.ops.idioms import Made, fixed, flipped, ints, moved, reshape, size

Step = Callable[[list[Output], Sequence[Output]], list[Output]]
"""A body, as a function of its own inputs and of what it captures."""


@converter("If", in_parts=True)
def branch(condition: Output, *, then_branch: Subgraph, else_branch: Subgraph) -> Made | list[Output]:
    def body(graph: Subgraph) -> Function:
        return bodies.lenient_body(lambda captured: graph([], captured), list, graph.captures)

    captures = then_branch.captures
    if (known := fixed(condition)) is None or known.size != 1:
        return ops.If(condition, captures, body(then_branch), body(else_branch))
    taken = body(then_branch if known.item() else else_branch)
    try:
        both = (taken, body(else_branch)) if known.item() else (body(then_branch), taken)
        return ops.If(condition, captures, *both)
    except IrcError:  # Work on constants can fail in a branch that a constant condition rules out.
        return inlined(taken, captures, keep_names=True)


@converter("Loop", in_parts=True)
def loop(
    trip_count: Output | None = None, condition: Output | None = None, *initial: Output, body: Subgraph
) -> Made:
    def step(own: list[Output], captured: Sequence[Output]) -> list[Output]:
        # A body may declare the counter and the condition as lists of one.
        first = [
            ops.Unsqueeze(v, [0]).output() if rank == 1 else v
            for v, rank in zip(own[:2], body.input_ranks, strict=False)
        ]
        results = body([*first, *own[2:]], captured)
        # Runtimes hand the condition back to the body, which in irc takes a scalar.
        return [reshape(v, ints([])) if v.rank else v for v in results[:1]] + results[1:]

    # Any negative count means no iteration in ONNX, but -1 means no limit in irc.
    if trip_count is None:
        trip_count = ops.Constant(-1).output()
    elif (known := fixed(trip_count)) is not None and known.min() < 0:
        trip_count = ops.Constant(0).output()
    elif trip_count.bounds().min < 0:
        trip_count = ops.Maximum(trip_count, 0).output()
    return _loop(trip_count, condition, initial, body.captures, step, body.lost_ranks)


def _loop(
    trip_count: Output,
    condition: Output | None,
    initial: Sequence[Output],
    captures: Sequence[Output],
    step: Step,
    lost_ranks: set[int],
) -> ops.Loop:
    count = len(initial)

    def body(ranks: Sequence[int | None]) -> Function:
        def own() -> list[ops.Parameter]:
            carried = [
                ops.Parameter(v.element_type, PartialShape.of_rank(r))
                for v, r in zip(initial, ranks, strict=True)
            ]
            return [ops.Parameter(i64, []), ops.Parameter(boolean, []), *carried]

        return bodies.lenient_body(
            lambda values: step(values[: 2 + count], values[2 + count :]), own, captures
        )

    # Converters rely on ranks, so a carried value may claim only one that it keeps. A loop around this
    # one may read it again, and without `lost_ranks` the readings would double with each level.
    while True:
        ranks = [None if index in lost_ranks else value.rank for index, value in enumerate(initial)]
        built = body(ranks)
        if len(built.results) <= count:
            raise IrcError(f"its body has too few outputs for {count} carried values")
        carried = [result.value for result in built.results[1:]]
        lost = {index for index, rank in enumerate(ranks) if rank not in (None, carried[index].rank)}
        if not lost:
            break
        lost_ranks |= lost
    return ops.Loop(
        trip_count, np.True_ if condition is None else condition, [*initial, *captures], built, count
    )


def scanned(
    step: Step,
    states: Sequence[Output],
    rows: Sequence[Output],
    captures: Sequence[Output] = (),
    lost_ranks: set[int] | None = None,
) -> list[Output]:
    """Run `step` on the states and one slice of each of `rows` at a time.

    It gives the next states and then values to stack. The result is the last states, and the stacks.
    """

    def iteration(own: list[Output], captured: Sequence[Output]) -> list[Output]:
        slices = [ops.Gather(value, own[0], 0).output() for value in captured[: len(rows)]]
        return [own[1], *step([*own[2:], *slices], captured[len(rows) :])]

    lost_ranks = set() if lost_ranks is None else lost_ranks
    return _loop(size(rows[0], 0), None, states, [*rows, *captures], iteration, lost_ranks).outputs


@converter("Scan", since=9)
def scan(
    *values: Output,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Whole:
    count = _state_count(values, num_scan_inputs)
    rows = [moved(v, _at(scan_input_axes, i), 0) for i, v in enumerate(values[count:])]
    outputs = scanned(
        body, values[:count], _directed(rows, scan_input_directions), body.captures, body.lost_ranks
    )
    stacks = _directed(outputs[count:], scan_output_directions)
    return Whole([*outputs[:count], *[moved(v, 0, _at(scan_output_axes, i)) for i, v in enumerate(stacks)]])


@converter("Scan", since=8)
def scan_of_batches(
    lengths: Output | None = None,
    *values: Output,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> Whole:
    if lengths is not None:
        raise UnsupportedError("the input sequence_lens is not supported")
    count = _state_count(values, num_scan_inputs)

    def one_batch(own: list[Output], captured: Sequence[Output]) -> list[Output]:
        return scanned(body, own[:count], _directed(own[count:], directions), captured, body.lost_ranks)

    return Whole(scanned(one_batch, [], values, body.captures))


def _state_count(values: Sequence[Output], scan_inputs: int) -> int:
    if not 0 < scan_inputs <= len(values):
        raise ValidationError(f"num_scan_inputs is {scan_inputs}, but it has {len(values)} inputs")
    return len(values) - scan_inputs


def _at(settings: Ints, index: int) -> int:
    return settings[index] if settings else 0


def _directed(values: Sequence[Output], directions: Ints) -> list[Output]:
    return [flipped(value, 0) if _at(directions, index) else value for index, value in enumerate(values)]
