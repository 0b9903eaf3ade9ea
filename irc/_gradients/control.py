"""Rules for If, Loop and recurrent layers. Their bodies run again in the backward pass."""

from collections.abc import Sequence
from itertools import compress

from irc import ops
from irc._gradients.registry import Gradients, filled, rule, spelling
from irc._gradients.tape import Tape
from irc.core.body import inlined
from irc.core.element_type import boolean, i64
from irc.core.errors import UnsupportedError
from irc.core.function import Function
from irc.core.output import Output
from irc.ops.idioms import Made, cast, flipped, moved, ports_like, reshape, size, sizes
from irc.ops.nn.recurrent import AllSteps


def _pulled_back(
    body: Function, arguments: Sequence[Output], is_active: Sequence[bool], gradients: Sequence[Output | None]
) -> list[Output]:
    """The gradients of the active arguments, from those of the body's results."""
    if not all(node.is_pure for node in body.ordered_ops()):
        raise UnsupportedError("a body with randomness or state cannot run again for its gradient")
    tape, own = Tape(), [parameter.output() for parameter in body.parameters]
    twins = dict(zip(own, arguments, strict=True))
    tape.replay(body.ordered_ops(), twins, watched=set(compress(own, is_active)))
    seeds: dict[Output, Output] = {}
    for result, g in zip(body.results, gradients, strict=True):
        if g is not None:
            value = twins[result.value]
            seeds[value] = seeds[value] + g if value in seeds else reshape(g, sizes(value))
    return tape.backward(seeds, [twins[value] for value in compress(own, is_active)])


def _spread(found: Sequence[Output | None], is_given: Sequence[bool]) -> list[Output | None]:
    rest = iter(found)
    return [next(rest) if flag else None for flag in is_given]


@rule(ops.If)
def branch(node: ops.If, *gradients: Output | None, is_active: list[bool]) -> Gradients:
    values, count = [*node.values, *(g for g in gradients if g is not None)], len(node.values)

    def backward(body: Function) -> Function:
        ports = ports_like(values)
        inside = [port.output() for port in ports]
        given = _spread(inside[count:], [g is not None for g in gradients])
        return Function(_pulled_back(body, inside[:count], is_active[1:], given), ports, body.name)

    bodies = node.viable_bodies()
    return _spread(
        ops.If(node.condition, values, backward(bodies[0]), backward(bodies[-1])).outputs, is_active
    )


def _history(node: ops.Loop) -> list[Output]:
    """The iteration numbers, and each carried value as every iteration found it.

    They must keep their shapes.
    """
    ports = ports_like([parameter.output() for parameter in node.body.parameters])
    inside = [port.output() for port in ports]
    kept = inlined(node.body, inside)[: 1 + node.carried]
    body = Function([*kept, inside[0], *inside[2 : 2 + node.carried]], ports, node.body.name)
    return ops.Loop(node.trip_count, node.condition, node.values, body, node.carried).outputs[node.carried :]


@rule(ops.Loop)
def loop(node: ops.Loop, *gradients: Output | None, is_active: list[bool]) -> Gradients:
    """A second loop goes back through the history. It carries the gradients of the state and of the rest."""
    steps, *states = _history(node)
    count, fixed = node.carried, node.values[node.carried :]
    is_state_float = [g is not None for g in gradients[:count]]
    is_watched = [*is_state_float, *is_active[2 + count :]]
    sums = [g for g in gradients[:count] if g is not None] + [
        filled(v, 0) for v in compress(fixed, is_watched[count:])
    ]
    scans = [g for g in gradients[count:] if g is not None]

    groups = [sums, [steps], states, fixed, scans]
    values = [value for group in groups for value in group]
    ports = [ops.Parameter(i64, []), ops.Parameter(boolean, []), *ports_like(values)]
    rest = (port.output() for port in ports[2:])
    sums_in, [steps_in], states_in, fixed_in, scans_in = ([next(rest) for _ in group] for group in groups)
    step = size(steps_in, 0) - 1 - ports[0]
    arguments = [step, ports[1].output(), *(state[step] for state in states_in), *fixed_in]
    given = [None, *_spread(sums_in, is_state_float)]
    given += _spread([scan[step] for scan in scans_in], [g is not None for g in gradients[count:]])
    found = _pulled_back(node.body, arguments, [False, False, *is_watched], given)
    floats = sum(is_state_float)
    later = [*found[:floats], *(a + b for a, b in zip(sums_in[floats:], found[floats:], strict=True))]
    later = [reshape(new, sizes(old)) for new, old in zip(later, sums_in, strict=True)]
    backward = ops.Loop(size(steps, 0), True, values, Function([ports[1], *later], ports, "body"), len(sums))
    return [None, None, *_spread(backward.outputs, is_watched)]


@spelling(ops.RNNSequence, ops.GRUSequence, ops.LSTMSequence)
def as_loops(node: AllSteps) -> list[Made]:
    runs = [_one_direction(node, index) for index in range(len(node.backward))]
    return [ops.Concat([ops.Unsqueeze(part, [1]) for part in parts], 1) for parts in zip(*runs, strict=True)]


def _one_direction(node: AllSteps, index: int) -> list[Made]:
    """Every hidden state, and the last states. A row's states stand still past its length."""
    names = [name for name in "wrbp" if getattr(node, name, None) is not None]
    lengths = ops.Unsqueeze(cast(node.operand("sequence_lengths"), i64), [1]).output()
    count = len(node.states)
    values = [
        *(state[:, index] for state in node.states),
        node.x,
        lengths,
        *(node.operand(n)[index] for n in names),
    ]
    ports = [ops.Parameter(i64, []), ops.Parameter(boolean, []), *ports_like(values)]
    inside = [port.output() for port in ports[2:]]
    states, (x, limits, *weights) = inside[:count], inside[count:]
    time = size(x, 1) - 1 - ports[0] if node.backward[index] else ports[0].output()
    stepped = node.step(x[:, time], states, dict(zip(names, weights, strict=True)).__getitem__, index)
    later = [ops.Select(time < limits, new, old) for new, old in zip(stepped, states, strict=True)]
    body = Function([ports[1], *later, ops.Select(time < limits, stepped[0], 0)], ports, "body")
    *last, scan = ops.Loop(size(node.x, 1), True, values, body, count).outputs
    every = moved(flipped(scan, 0) if node.backward[index] else scan, 0, 1)
    return [every, *(ops.Select(lengths > 0, state, 0) for state in last)]
