"""How each op is written in ONNX. Importing this package registers the emitters.

Emitters that are registered later are tried first, so the modules with fused forms come last.
"""

import importlib

for _family in (
    "control", "elementwise", "movement", "reduction", "indexing", "random", "activations", "quantization",
    "resize", "recurrent", "vision", "signal", "segments", "normalization", "matmul", "windows",
    "blocks", "sequences",
):  # fmt: skip
    importlib.import_module(f"{__name__}.{_family}")
