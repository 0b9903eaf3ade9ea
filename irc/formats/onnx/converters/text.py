"""TfIdfVectorizer, which counts the n-grams of rows of tokens."""

import numpy as np

from irc import ops
from irc.core.element_type import Array, f32, i64, string
from irc.core.errors import ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.ml.common import listed, rows_of
from irc.formats.onnx.converters.registry import Floats, Ints, Strings, Whole, converter
from irc.ops.idioms import Made, cast, chosen, joined, rank_of, sizes, sliced, type_of

_MOST_SKIPS = 1024


def _matches(tokens: Output, grams: Array, gap: int, vocabulary: int) -> Output:
    """At each start, which of `grams` [count, n] the tokens `gap` apart spell, or -1.

    Each step numbers the prefixes that occur, so that a prefix and the next token make one key.
    """
    length = grams.shape[1]
    found, prefixes = ops.Constant(np.int64(0)).output(), np.zeros(len(grams), np.int64)
    for place in range(length):
        token = sliced(tokens, place * gap, (place + 1 - length) * gap or None, 1)
        keys = prefixes * (vocabulary + 1) + grams[:, place]
        if place < length - 1:
            keys, prefixes = np.unique(keys, return_inverse=True)
        # An absent token or prefix is -1, which gives a key that no n-gram has.
        found = ops.Lookup(found * (vocabulary + 1) + token, keys).output()
    return found


@converter("TfIdfVectorizer", since=9)
def vectorizer(
    x: Output,
    *,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Strings = (),
    weights: Floats = (),
) -> Whole:
    if max_skip_count > _MOST_SKIPS or min(ngram_indexes) < 0:
        raise ValidationError(f"an index is negative, or it skips more than {_MOST_SKIPS} tokens")
    words, pool = np.unique(listed(pool_int64s=pool_int64s, pool_strings=pool_strings), return_inverse=True)
    tokens = ops.Lookup(rows_of(x, string if type_of(x) is string else i64), words).output()
    width, columns, first = max(ngram_indexes) + 1, list[Made](), 0
    for length, part in enumerate(np.split(pool, ngram_counts[1:]), 1):
        grams = part.reshape(-1, length)
        places = np.array([*ngram_indexes[first : first + len(grams)], width])  # The last column is dropped.
        if len(grams) and min_gram_length <= length <= max_gram_length:
            gaps = range(1, 2 + max_skip_count * (length > 1))
            columns += [ops.Gather(places, _matches(tokens, grams, gap, len(words)), 0) for gap in gaps]
        first += len(grams)
    counts: Made = ops.Broadcast(np.float32(0), joined(sizes(tokens, 0, 1), [width + 1]))
    for found in columns:
        ones = ops.Broadcast(np.float32(1), ops.ShapeOf(found))
        counts = ops.ScatterElementsUpdate(counts, found, ones, 1, reduction="sum")
    counts = sliced(counts, 0, width, 1)
    if chosen("mode", mode, {"TF": False, "IDF": True, "TFIDF": False}):
        counts = cast(counts > 0, f32)
    if weights and mode != "TF":
        counts = counts * np.array(weights, np.float32)
    return Whole(ops.Squeeze(counts, [0]) if rank_of(x) == 1 else counts)
