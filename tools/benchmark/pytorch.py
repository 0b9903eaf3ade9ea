"""torch.compile with irc, beside eager mode and Inductor: python -m tools.benchmark.pytorch [NAME ...]

It needs torch, transformers and, for Inductor, a C++ compiler. Each engine has a process of its own and an
empty cache. Inductor freezes the weights, as irc does.
"""

import os
import statistics
import sys
import timeit

import torch
import transformers

from tools.benchmark import common

_ENGINES = ("irc", "eager", "inductor")
_MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "inputs_embeds", (2, 64, 384)),
    "distilgpt2": ("distilbert/distilgpt2", "inputs_embeds", (2, 64, 768)),
    "resnet50": ("microsoft/resnet-50", "pixel_values", (2, 3, 160, 160)),
}


@torch.no_grad()
def time_one(engine, name):
    """Prints the seconds of the first call, and the median of later ones."""
    source, port, shape = _MODELS[name]
    torch.manual_seed(0)
    torch.set_num_threads(2)
    model, x = transformers.AutoModel.from_pretrained(source).float().eval(), torch.randn(shape)
    model.config.use_cache = False

    def eager(x):
        return model(**{port: x})[0]

    run = eager if engine == "eager" else torch.compile(eager, backend=engine, fullgraph=True)
    first, *later = timeit.repeat(lambda: run(x), number=1, repeat=50)
    expected = eager(x)
    torch.testing.assert_close(run(x), expected, rtol=0, atol=1e-3 * float(expected.abs().max()))
    print(first, statistics.median(later))


def main(names):
    for name in names or _MODELS:
        for engine in _ENGINES:
            with common.fresh_cache() as folder:
                os.environ |= {"TORCHINDUCTOR_CACHE_DIR": folder, "TORCHINDUCTOR_FREEZING": "1"}
                done = common.measured([sys.executable, "-m", __spec__.name, "--one", engine, name])
            first, later = map(float, done.output[-1].split())
            print(f"{name:12} {engine:9} {1e3 * later:7.1f} ms, first call {first:5.1f} s", flush=True)


if __name__ == "__main__":
    time_one(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main(sys.argv[1:])
