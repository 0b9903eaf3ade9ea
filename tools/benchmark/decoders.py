"""Language models in each engine, behind one interface."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from examples.chat import Decoder, cache_of, inputs_for
from tools.benchmark.common import onnxruntime_session

Read = Callable[[list[int], int], np.ndarray | None]
"""Reads tokens that follow so many others, where 0 starts anew. It may give the scores for the next."""


class Settings(NamedTuple):
    threads: int
    capacity: int
    """The length of the longest text."""


def start_irc(path: Path, settings: Settings, **options: object) -> Read:
    import irc

    decoder = Decoder(irc.load(path), threads=settings.threads, **options)

    def read(tokens, start):
        if not start:
            decoder.forget_from(0)
        return decoder.read(tokens)

    return read


def start_onnxruntime(path: Path, settings: Settings, optimized: bool = True) -> Read:
    session = onnxruntime_session(path, settings.threads, optimized=optimized)
    shapes = {port.name: port.shape for port in session.get_inputs()}
    carry = cache_of(shapes)
    empty, cache = {name: _empty_cache(shapes[name], path) for name in carry.values()}, {}

    def read(tokens, start):
        feed = {name: array for name, array in inputs_for(tokens, start).items() if name in shapes}
        logits, *present = session.run(["logits", *carry], feed | (cache if start else empty))
        cache.update(zip(carry.values(), present, strict=True))
        return logits[0, -1]

    return read


def _empty_cache(shape: list[int | str], model: Path) -> np.ndarray:
    """onnxruntime-genai's builder leaves the size of a head to its configuration."""
    _, *middle, width = shape
    if not isinstance(width, int):
        width = json.loads(model.with_name("genai_config.json").read_text())["model"]["decoder"]["head_size"]
    return np.zeros([1, *(size if isinstance(size, int) else 0 for size in middle), width], np.float32)


def start_genai(path: Path, settings: Settings) -> Read:
    import onnxruntime_genai as genai

    config, threads = genai.Config(str(path.parent)), {"intra_op_num_threads": settings.threads}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": threads}}}))
    search, generator = genai.GeneratorParams(model := genai.Model(config)), None
    search.set_search_options(max_length=settings.capacity)

    def read(tokens, start):
        nonlocal generator
        if not start:
            generator = None  # Its cache goes before the next is made.
            generator = genai.Generator(model, search)
        generator.append_tokens(np.array(tokens, np.int32))

    return read


def start_llama_cpp(path: Path, settings: Settings) -> Read:
    import llama_cpp as api

    api.llama_backend_init()
    wishes = api.llama_context_default_params()
    wishes.n_ctx, wishes.n_threads, wishes.n_threads_batch = (
        settings.capacity,
        settings.threads,
        settings.threads,
    )
    model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
    context = api.llama_init_from_model(model, wishes)

    def read(tokens, start):
        if not start:
            api.llama_memory_clear(api.llama_get_memory(context), False)
        array = (api.llama_token * len(tokens))(*tokens)
        if status := api.llama_decode(context, api.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError(f"llama_decode gave {status}")

    return read


def start_openvino(path: Path, settings: Settings, **config: object) -> Read:
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": settings.threads, **config})
    request, names = model.create_infer_request(), {port.any_name for port in model.inputs}

    def read(tokens, start):
        if not start:
            request.reset_state()
        feed = {name: array for name, array in inputs_for(tokens, start).items() if name in names}
        return request.infer(feed, share_inputs=True, share_outputs=True)["logits"][0, -1].copy()

    return read


class Engine(NamedTuple):
    start: Callable[[Path, Settings], Read]
    module: str
    takes: Callable[[Path], bool]


def _ends_in(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: path.suffix in suffixes


ENGINES = {
    "irc": Engine(start_irc, "irc", _ends_in(".onnx", ".xml")),
    # OpenVINO rounds activations to 8 bits by default, although its files do not say that one may.
    "irc-rounded": Engine(partial(start_irc, round_activations=True), "irc", _ends_in(".xml")),
    "onnxruntime": Engine(start_onnxruntime, "onnxruntime", _ends_in(".onnx")),
    "genai": Engine(
        start_genai, "onnxruntime_genai", lambda path: path.with_name("genai_config.json").exists()
    ),
    "llama.cpp": Engine(start_llama_cpp, "llama_cpp", _ends_in(".gguf")),
    # Its defaults compute in bf16 where the processor has it.
    "openvino": Engine(start_openvino, "openvino", _ends_in(".xml")),
    "openvino-f32": Engine(
        partial(start_openvino, INFERENCE_PRECISION_HINT="f32"), "openvino", _ends_in(".xml")
    ),
}


def start_oracle(path: Path, settings: Settings) -> Read:
    """The format's own runtime, with as little rounding and rewriting as it allows."""
    if path.suffix == ".onnx":
        return start_onnxruntime(path, settings, optimized=False)
    exact = {
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    return start_openvino(path, settings, **exact)
