"""Kernels for batches of sequences that each have their own length."""

import numpy as np

from irc.core.element_type import Array
from irc.reference.indexing import positions


def _within(lengths: Array, batch: int, steps: int) -> Array:
    """A mask of [batch, steps] that is true before each sequence's end."""
    if lengths.shape != (batch,) or (lengths < 0).any() or (lengths > steps).any():
        raise ValueError(f"there must be {batch} lengths, each in 0..{steps}")
    return np.arange(steps) < lengths[:, None]


def reverse_sequences(data: Array, lengths: Array, batch_axis: int, time_axis: int) -> Array:
    rows = np.moveaxis(data, (batch_axis, time_axis), (0, 1))
    batch, steps = rows.shape[:2]
    lengths, times = lengths.astype(np.int64), np.arange(steps)
    sources = np.where(_within(lengths, batch, steps), lengths[:, None] - 1 - times, times)
    return np.moveaxis(rows[np.arange(batch)[:, None], sources], (0, 1), (batch_axis, time_axis))


def ctc_greedy(logits: Array, lengths: Array, blank: int, *, merge_repeated: bool) -> list[Array]:
    """For [batch, time, classes]: the best classes without blanks, padded with -1, and their counts."""
    best = logits.argmax(-1)
    kept = _within(lengths, *best.shape) & (best != blank)
    if merge_repeated:
        kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    kept_first = np.argsort(~kept, kind="stable")
    return [np.take_along_axis(np.where(kept, best, -1), kept_first, 1), kept.sum(1)]


def gather_tree(tokens: Array, parents: Array, lengths: Array, end_token: Array) -> Array:
    """Follow each beam of [time, batch, beam] back from its last step."""
    beams = np.broadcast_to(np.arange(tokens.shape[2]), tokens.shape[1:])
    paths = np.empty_like(tokens)
    for time in reversed(range(len(tokens))):
        is_live = (time < lengths)[:, None]
        beams = positions(beams, tokens.shape[2], from_end=False)
        paths[time] = np.where(is_live, np.take_along_axis(tokens[time], beams, 1), end_token)
        beams = np.where(is_live, np.take_along_axis(parents[time], beams, 1), beams)
    return np.where(np.logical_or.accumulate(paths == end_token), end_token, paths)
