"""irc's quantizer beside onnxruntime's and NNCF. Every file is run in onnxruntime.

    python -m tools.benchmark.quantize int8 | int4 | f16 [MODEL ...]

It needs what `zoo_shipped` does, and nncf. int8 and int4 calibrate on 16 real samples and are judged on
16 others. f16 calibrates on a model's own feeds, and is judged on the same.
"""

import logging
import sys
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import irc
from tools.benchmark import common, samples

_SAMPLES, _PASSAGE = 16, 256


def session(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")  # Without VNNI, sums would saturate.
    return onnxruntime.InferenceSession(path, options)


def by_irc(to, sample, source, target):
    feeds = [sample(number) for number in range(_SAMPLES)]
    irc.save(irc.quantize(irc.load(source), to, calibration=feeds).function, target)


def compare(source, tools, sample, distance):
    feeds, exact = [sample(_SAMPLES + number) for number in range(_SAMPLES)], session(source)
    for name, write in tools.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds = timeit.timeit(partial(write, source, target := Path(folder, "out.onnx")), number=1)
            run, first = session(target), [exact.get_outputs()[0].name]
            found = np.mean([distance(run.run(first, feed)[0], exact.run(first, feed)[0]) for feed in feeds])
            call = min(timeit.repeat(partial(run.run, first, feeds[0]), number=1, repeat=10))
            size = target.stat().st_size / 2**20
        figures = f"{found:.4f} {size:6.1f} MiB {1e3 * call:7.1f} ms, made in {seconds:.0f} s"
        print(f"{source.stem:10} {name:22} {figures}", flush=True)


def relative(got, expected):
    if got.shape != expected.shape:
        return np.inf
    got, expected = got.astype(float), expected.astype(float)
    return np.linalg.norm(got - expected) / max(np.linalg.norm(expected), 1e-30)


def divergence(got, expected):
    """The mean Kullback-Leibler divergence of the next token's distribution."""
    shifted = [logits - logits.max(-1, keepdims=True) for logits in (got, expected)]
    ours, exact = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in shifted)
    return (np.exp(exact) * (exact - ours)).sum(-1).mean()


def int8():
    import nncf
    from onnxruntime import quantization

    from tools.benchmark import zoo_shipped as shipped

    def by_nncf(sample, kind, source, target):
        quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
        model = onnx.version_converter.convert_version(onnx.load(target), 17)
        feeds = nncf.Dataset([sample(number) for number in range(_SAMPLES)])
        onnx.save(nncf.quantize(model, feeds, model_type=kind, subset_size=_SAMPLES), target)

    for name, sample, kind in [
        ("minilm", shipped.sentence, nncf.ModelType.TRANSFORMER),
        ("resnet50", shipped.picture, None),
    ]:
        chosen = {"op_types_to_quantize": ["MatMul", "Gather"] if kind else None}
        static = {"sample": sample, "form": quantization.QuantFormat.QDQ, "count": _SAMPLES}
        tools = {
            "irc": partial(by_irc, "int8", sample),
            "nncf": partial(by_nncf, sample, kind),
            "onnxruntime, static": partial(shipped.quantize_statically, **static, **chosen),
        }
        if kind:
            tools["onnxruntime, dynamic"] = partial(quantization.quantize_dynamic, per_channel=True, **chosen)
        compare(common.ZOO / f"{name}.onnx", tools, sample, relative)


def int4():
    from tools.benchmark.zoo_llm import REPO
    from tools.benchmark.zoo_shipped import in_blocks

    source = common.ZOO / "llm/f32.onnx"
    caches = [port for port in session(source).get_inputs() if port.name.startswith("past")]
    empty = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in caches}

    def sample(number):
        ids = samples.passage(REPO, number, _PASSAGE)
        places = np.arange(_PASSAGE)[None]
        return empty | {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": places}

    def by_peer(source, target):
        onnx.save(in_blocks(onnx.load(source), op_types=("MatMul", "Gather"), symmetric=False), target)

    compare(source, {"irc": partial(by_irc, "int4", sample), "onnxruntime": by_peer}, sample, divergence)


def f16(*names):
    for source in common.models(names):
        feeds = common.feeds_of(source)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            irc.save(
                irc.quantize(irc.load(source), "f16", calibration=feeds).function,
                target := Path(folder, "o.onnx"),
            )
            narrow, exact, share = (
                session(target),
                session(source),
                target.stat().st_size / source.stat().st_size,
            )
        errors = [max(map(relative, narrow.run(None, feed), exact.run(None, feed))) for feed in feeds]
        print(
            f"{source.stem:16} {max(errors):8.3%} at {share:.2f} of the size",
            *(w.message for w in said),
            flush=True,
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    if len(sys.argv) < 2 or sys.argv[1] not in ("int8", "int4", "f16"):
        sys.exit(__doc__)
    {"int8": int8, "int4": int4, "f16": f16}[sys.argv[1]](*sys.argv[2:])
