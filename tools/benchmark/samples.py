"""Real text and real photographs, on which quantized models are calibrated and judged."""

import re
from functools import cache
from pydoc_data.topics import topics

import numpy as np

_PHOTOS = ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "hubble_deep_field")
_MEAN, _DEVIATION = 0.45, 0.225


@cache
def _manual(repo: str) -> np.ndarray:
    """The paragraphs of plain prose in Python's reference manual, as tokens."""
    from transformers import AutoTokenizer

    paragraphs = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    prose = sorted(text for text in paragraphs if re.fullmatch(r"[A-Z][^=|>*]{150,}\.", text))
    return np.array(AutoTokenizer.from_pretrained(repo)(" ".join(prose), verbose=False)["input_ids"])


def passage(repo: str, number: int, length: int) -> np.ndarray:
    """[1, length] tokens of `repo`'s tokenizer. Passages of one length do not overlap."""
    return _manual(repo)[None, number * length :][:, :length]


def photo(number: int, side: int) -> np.ndarray:
    """[1, 3, side, side], normalized: two thirds of one of scikit-image's photographs."""
    import skimage

    image, rng = getattr(skimage.data, _PHOTOS[number % len(_PHOTOS)])(), np.random.default_rng(number)
    starts = [rng.integers(size // 3) for size in image.shape[:2]]
    crop = tuple(
        slice(start, start + 2 * size // 3) for start, size in zip(starts, image.shape, strict=False)
    )
    scaled = skimage.transform.resize(image[crop], (side, side), order=1, anti_aliasing=False)
    return np.ascontiguousarray((scaled.transpose(2, 0, 1)[None] - _MEAN) / _DEVIATION, np.float32)
