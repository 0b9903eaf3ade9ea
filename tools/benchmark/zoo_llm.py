"""Makes the forms that people ship of one language model, for the benchmark `generation`.

    python -m tools.benchmark.zoo_llm [FORM ...]

It fills the zoo's folder `llm`, and keeps what is there already. Beside what `zoo_shipped` needs, it needs
onnxruntime-genai and gguf. optimum-intel pins its own transformers, so install `optimum-intel[openvino]` in
another environment, and set $OPTIMUM_CLI to its `optimum-cli`.

    f32.onnx          the torch export, which the benchmark `quantize` starts from
    genai             4 bits, by onnxruntime-genai's builder: MatMulNBits, GroupQueryAttention and their kin
    nbits             a torch export whose products became MatMulNBits
    qdq               the same in standard ops, with DequantizeLinear in blocks
    ov_int4, ov_int8  stateful OpenVINO models, by optimum-intel
    model.gguf        Q4_0 for llama.cpp. It is for timing only: its rotary weights are not permuted.
"""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from tools.benchmark import samples, zoo
from tools.benchmark.common import ZOO

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TEXT_LENGTH = 2048


class MissingTool(Exception):
    pass


def by_genai(target):
    from huggingface_hub.constants import HF_HUB_CACHE

    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", REPO, "-c", HF_HUB_CACHE]
    options = ["-o", target, "-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
    subprocess.run([*builder, *options], check=True)


@cache
def _exported():
    """The torch export in f32, with each weight a constant of its own, as the quantizer needs."""
    import onnxruntime
    from transformers import AutoConfig

    config, options = AutoConfig.from_pretrained(REPO), onnxruntime.SessionOptions()
    with tempfile.TemporaryDirectory() as folder:
        plain, folded = Path(folder, "plain.onnx"), Path(folder, "folded.onnx")
        sizes = config.num_hidden_layers, config.num_key_value_heads, config.head_dim
        zoo.decoder(REPO, *sizes, plain, dynamo=True)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded)
        onnxruntime.InferenceSession(plain, options)
        return folded.read_bytes()


def by_torch(form, op_types, target):
    import onnx
    from transformers import AutoTokenizer

    from tools.benchmark.zoo_shipped import QuantFormat, in_blocks

    AutoTokenizer.from_pretrained(REPO).save_pretrained(target)
    onnx.save(
        in_blocks(onnx.load_from_string(_exported()), QuantFormat[form], op_types), target / "model.onnx"
    )


def by_optimum(options, target):
    if not (command := shutil.which(os.environ.get("OPTIMUM_CLI", "optimum-cli"))):
        raise MissingTool("there is no optimum-cli; set $OPTIMUM_CLI")
    export = [command, "export", "openvino", "-m", REPO, "--task", "text-generation-with-past"]
    subprocess.run([*export, *options.split(), target], check=True)


def for_llama_cpp(target):
    import gguf
    from transformers import AutoModelForCausalLM

    net, writer = AutoModelForCausalLM.from_pretrained(REPO).float(), gguf.GGUFWriter(target, "llama")
    config, q4 = net.config, gguf.GGMLQuantizationType.Q4_0
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for own_name, tensor in net.named_parameters():
        name, array = names.get_name(own_name, try_suffixes=(".weight",)), tensor.detach().numpy()
        if array.ndim > 1:
            writer.add_tensor(name, gguf.quantize(array, q4), raw_dtype=q4)
        else:
            writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


FORMS = {
    "text.npy": lambda target: np.save(target, samples.passage(REPO, 0, _TEXT_LENGTH)),
    "f32.onnx": lambda target: target.write_bytes(_exported()),
    "genai": by_genai,
    "nbits": partial(by_torch, "QOperator", ("MatMul", "Gather")),
    "qdq": partial(by_torch, "QDQ", ("MatMul",)),
    "ov_int4": partial(by_optimum, "--weight-format int4 --group-size 64"),
    "ov_int8": partial(by_optimum, "--weight-format int8"),
    "model.gguf": for_llama_cpp,
}


def main(folder):
    names = zoo.asked_for(FORMS)
    folder.mkdir(parents=True, exist_ok=True)
    for name in dict.fromkeys(["text.npy", *names]):
        try:
            if not (folder / name).exists():
                with tempfile.TemporaryDirectory(dir=folder) as scratch:  # So that nothing is left half made.
                    FORMS[name](draft := Path(scratch, name))
                    draft.rename(folder / name)
            print(folder / name)
        except MissingTool as error:
            print(f"{name} is left out: {error}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main(ZOO / "llm")
