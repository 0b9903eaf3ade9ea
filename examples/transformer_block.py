"""Builds a transformer block the way exporters write one, with random weights, and saves it.

python examples/transformer_block.py block.onnx [FOLDER]

The folder gets eight feeds to calibrate on.
"""

import math
import sys
from pathlib import Path

import numpy as np

import irc
from irc import ops

WIDTH, HEADS = 256, 4
rng = np.random.default_rng(0)


def weights(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) / np.float32(math.sqrt(shape[0]))


def linear(x: irc.Output, inputs: int, outputs: int) -> irc.Output:
    return x @ weights(inputs, outputs) + weights(outputs)


def layer_norm(x: irc.Output) -> irc.Output:
    centred = x - ops.ReduceMean(x, [-1], keep_dims=True)
    variance = ops.ReduceMean(centred**2, [-1], keep_dims=True)
    return centred / ops.Sqrt(variance + 1e-5) * (1 + weights(WIDTH)) + weights(WIDTH)


def view(x: irc.Output, *last: int) -> ops.Reshape:
    """`x.view(x.size(0), x.size(1), *last)`, as a tracer records it."""
    sizes = [ops.ShapeOf(x)[axis][None] for axis in (0, 1)]
    return ops.Reshape(x, ops.Concat([*sizes, list(last)], axis=0), special_zero=True)


def attention(x: irc.Output) -> irc.Output:
    q, k, v = (view(linear(x, WIDTH, WIDTH), HEADS, WIDTH // HEADS) for _ in range(3))
    scores = ops.Transpose(q, [0, 2, 1, 3]) @ ops.Transpose(k, [0, 2, 3, 1]) / math.sqrt(WIDTH // HEADS)
    mixed = ops.Softmax(scores, axis=-1) @ ops.Transpose(v, [0, 2, 1, 3])
    return linear(view(ops.Transpose(mixed, [0, 2, 1, 3]).output(), WIDTH).output(), WIDTH, WIDTH)


def feed_forward(x: irc.Output) -> irc.Output:
    wide = linear(x, WIDTH, 4 * WIDTH)
    return linear(wide * (ops.Erf(wide / math.sqrt(2)) + 1) * 0.5, 4 * WIDTH, WIDTH)


def block() -> irc.Function:
    tokens = ops.Parameter(irc.f32, f"[batch:1..8, seq:1..512, {WIDTH}]", name="tokens")
    x = layer_norm(tokens + attention(tokens.output()))
    return irc.Function({"encoded": layer_norm(x + feed_forward(x))}, [tokens], name="block")


def save_feeds(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for number in range(8):
        tokens = np.random.default_rng(number).standard_normal((1, 64, WIDTH), np.float32)
        np.savez(folder / f"{number}.npz", tokens=tokens)


if __name__ == "__main__":
    irc.save(block(), sys.argv[1])
    if sys.argv[2:]:
        save_feeds(Path(sys.argv[2]))
