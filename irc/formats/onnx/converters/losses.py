"""Losses of classifiers. The classes lie along axis 1."""

from irc import ops
from irc.core.element_type import i64
from irc.core.output import Output
from irc.formats.onnx.converters.registry import converter
from irc.ops.idioms import Made, cast, chosen, ints, like, reshape, type_of, wide


@converter("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(
    logs: Output,
    target: Output,
    weights: Output | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Made:
    chosen("reduction", reduction, dict.fromkeys(("none", "sum", "mean")))
    target = cast(target, i64)
    counts = ops.Equal(target, target) if ignore_index is None else ops.NotEqual(target, ints(ignore_index))
    classes = ops.Select(counts, target, 0)
    picked = wide(ops.Squeeze(ops.GatherElements(logs, ops.Unsqueeze(classes, [1]), axis=1), [1]))
    shares = like(picked, 1) if weights is None else wide(ops.Gather(weights, classes, 0))
    losses = ops.Select(counts, -picked * shares, 0).output()
    if reduction != "none":
        losses = _total(losses)
    if reduction == "mean":
        losses = losses / _total(ops.Select(counts, shares, 0))
    return cast(losses, type_of(logs))


def _total(values: Made) -> Output:
    return ops.ReduceSum(reshape(values, [-1]), [0]).output()


@converter("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    scores: Output,
    labels: Output,
    weights: Output | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Made]:
    logs = ops.LogSoftmax(wide(scores), 1).output()
    loss = negative_log_likelihood(logs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [cast(result, type_of(scores)) for result in (loss, logs)]
