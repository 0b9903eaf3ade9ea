"""Non-maximum suppression."""

from typing import NamedTuple

import numpy as np

from irc.core.element_type import Array


class Suppression(NamedTuple):
    """How the boxes of one class are chosen."""

    limit: int
    iou_threshold: float
    score_threshold: float
    sigma: float
    """When positive, a chosen box lowers the scores of those that it overlaps."""


def _overlaps(low: Array, high: Array, chosen: int) -> Array:
    """The intersection over union of each box with the chosen one."""
    areas = (high - low).prod(-1)
    shared = (np.minimum(high, high[chosen]) - np.maximum(low, low[chosen])).clip(0).prod(-1)
    return np.where(shared > 0, shared / (areas + areas[chosen] - shared), 0)


def _choose(low: Array, high: Array, scores: Array, rule: Suppression) -> list[tuple[int, float]]:
    chosen: list[tuple[int, float]] = []
    left = np.flatnonzero(scores > rule.score_threshold)
    scores = scores[left]
    while len(left) and len(chosen) < rule.limit:
        best = int(scores.argmax())
        chosen.append((left[best], scores[best]))
        overlaps = _overlaps(low[left], high[left], best)
        if rule.sigma > 0:
            scores = scores * np.exp(-0.5 / rule.sigma * overlaps**2)
        kept = (overlaps <= rule.iou_threshold) & (scores > rule.score_threshold)
        kept[best] = False
        left, scores = left[kept], scores[kept]
    return chosen


def suppress(boxes: Array, scores: Array, rule: Suppression, *, centred: bool) -> Array:
    """Rows of (batch, class, box, score), by batch, by class and then as they were chosen."""
    if boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError("the boxes do not fit the scores")
    first, second = boxes[..., :2], boxes[..., 2:]
    if centred:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    rows = [
        (batch, kind, *choice)
        for batch, kind in np.ndindex(scores.shape[:2])
        for choice in _choose(low[batch], high[batch], scores[batch, kind], rule)
    ]
    return np.array(rows, np.float64).reshape(-1, 4)
