"""Draws which pixels decide an ONNX classifier's answer: python examples/saliency.py MODEL IMAGE OUT.png

The model takes [batch, 3, height, width], normalized as for ImageNet, and gives a score for each class.
"""

import sys

import numpy as np
from PIL import Image

import irc
from irc import ops

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def saliency(function, pixels):
    """For each pixel of [height, width, 3] bytes, how much the best score changes with it, from 0 to 1."""
    image, scores = function.parameters[0].name, function.results[0].name
    function = function.clone()
    function.postprocess(scores, lambda value: ops.ReduceMax(value, [1]))
    batch = ((pixels / np.float32(255) - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
    [slopes] = irc.compile(irc.gradient(function, of=scores, wrt=[image]))({image: batch})
    strengths = np.abs(slopes[0]).max(axis=0)
    return np.minimum(strengths / (np.quantile(strengths, 0.99) or 1), 1)


def main(model, source, target):
    function = irc.load(model)
    height, width = (int(n) if n.is_static else 224 for n in function.parameters[0].shape[2:])
    pixels = np.asarray(Image.open(source).convert("RGB").resize((width, height)))
    lit = pixels * (0.15 + 0.85 * saliency(function, pixels)[..., None])
    Image.fromarray(np.hstack([pixels, lit.astype(np.uint8)])).save(target)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
