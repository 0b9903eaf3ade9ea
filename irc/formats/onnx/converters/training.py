"""The optimizers of the domain ai.onnx.preview.training. Each takes lists of tensors, one after another."""

import functools
from collections.abc import Callable, Sequence

from irc import ops
from irc.core.errors import ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.registry import Whole, converter
from irc.ops.idioms import Made, cast, chosen, type_of

training = functools.partial(converter, domain="ai.onnx.preview.training")


def _each(lists: Sequence[Output], count: int, step: Callable[..., Sequence[Made]]) -> Whole:
    """`step` takes a tensor of each of `count` lists."""
    length, rest = divmod(len(lists), count)
    if rest or not length:
        raise ValidationError(f"it needs {count} lists of one length")
    results = [step(*lists[at::length]) for at in range(length)]
    return Whole([result for kind in zip(*results, strict=True) for result in kind])


@training("Adagrad")
def adagrad(
    rate: Output,
    time: Output,
    *lists: Output,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> Whole:
    decayed = rate / (1 + cast(time, type_of(rate)) * decay_factor)

    def step(x: Output, gradient: Output, squares: Output) -> list[Made]:
        gradient += norm_coefficient * x
        squares += gradient * gradient
        return [x - cast(decayed, type_of(x)) * gradient / (ops.Sqrt(squares) + epsilon), squares]

    return _each(lists, 3, step)


@training("Momentum")
def momentum(
    rate: Output, time: Output, *lists: Output, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> Whole:
    looks_ahead = chosen("mode", mode, {"standard": False, "nesterov": True})

    def step(x: Output, gradient: Output, velocity: Output) -> list[Made]:
        gradient += norm_coefficient * x
        velocity = alpha * velocity + ops.Select(time > 0, beta * gradient, gradient)
        return [
            x - cast(rate, type_of(x)) * (gradient + alpha * velocity if looks_ahead else velocity),
            velocity,
        ]

    return _each(lists, 3, step)


@training("Adam")
def adam(
    rate: Output,
    time: Output,
    *lists: Output,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> Whole:
    steps = cast(time, type_of(rate))
    corrected = ops.Select(
        time > 0, rate * ops.Sqrt(1 - ops.Power(beta, steps)) / (1 - ops.Power(alpha, steps)), rate
    )

    def step(x: Output, gradient: Output, mean: Output, squares: Output) -> list[Made]:
        gradient += norm_coefficient * x
        mean, squares = (
            alpha * mean + (1 - alpha) * gradient,
            beta * squares + (1 - beta) * gradient * gradient,
        )
        moved = x - cast(corrected, type_of(x)) * mean / (ops.Sqrt(squares) + epsilon)
        return [(1 - norm_coefficient_post) * moved, mean, squares]

    return _each(lists, 4, step)
