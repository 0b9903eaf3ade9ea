"""Fits the last layer of a classifier to new labels by gradient descent: python examples/fit_last_layer.py"""

import numpy as np

import irc
from irc import ops


def fitted(function, name, feed, labels, steps=300, rate=0.5):
    """A copy of `function` in which the constant `name` lessens the cross entropy of its first output."""
    weights, scores = function.value(name).constant, function.results[0].name
    training = function.clone()
    port = training.add_input(ops.Parameter(irc.f32, weights.shape, name="weights"))
    training.replace(training.value(name), port)
    wanted = training.add_input(ops.Parameter(irc.i64, "[?]", name="labels"))
    chosen = ops.GatherElements(ops.LogSoftmax(training.value(scores), axis=1), wanted[:, None], 1)
    training.add_output("loss", -ops.ReduceMean(chosen, [0, 1]))

    slope = irc.compile(irc.gradient(training, of="loss", wrt=["weights"]))
    for _ in range(steps):
        weights = weights - rate * slope(feed | {"weights": weights, "labels": labels})["weights_grad"]
    result = function.clone()
    result.replace(result.value(name), ops.Constant(weights, name=name))
    return result


def main():
    rng, x = np.random.default_rng(0), ops.Parameter(irc.f32, "[n, 2]", name="x")
    features = ops.Tanh(x @ rng.standard_normal((2, 64), np.float32) + rng.standard_normal(64, np.float32))
    function = irc.Function(
        {"scores": features @ ops.Constant(np.zeros((64, 2), np.float32), name="head")}, [x]
    )
    feed = {"x": rng.standard_normal((500, 2), np.float32)}
    labels = (np.linalg.norm(feed["x"], axis=1) > 1.2).astype(np.int64)
    shares = [
        (irc.compile(f)(feed)[0].argmax(1) == labels).mean()
        for f in (function, fitted(function, "head", feed, labels))
    ]
    print("right before: {:.0%}, after: {:.0%}".format(*shares))
    return shares


if __name__ == "__main__":
    main()
