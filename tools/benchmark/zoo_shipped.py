"""Makes the forms that people ship of the zoo's models, with onnxruntime's tools: quantized, halved or fused.

    python -m tools.benchmark.zoo_shipped [NAME ...]

It fills the zoo's folder `shipped`, where NAME.source links to the f32 model. Beside what `zoo` needs,
it needs onnxruntime and scikit-image.
"""

import logging
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType, matmul_nbits_quantizer
from onnxruntime.transformers import float16, optimizer
from onnxruntime.transformers.onnx_model import OnnxModel

from tools.benchmark import samples, zoo
from tools.benchmark.common import ZOO

MODELS = {}
_CALIBRATED_ON = 8
_OPSET_OF_AXES = 13


def sentence(number):
    ids = samples.passage("sentence-transformers/all-MiniLM-L6-v2", number, 128)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def picture(number):
    return {"image": samples.photo(number, 224)}


def form_of(name):
    """Register `convert(source, target)` as a form of the zoo's model of this name."""

    def register(convert):
        def build(path):
            source, link = zoo.built(zoo.MODELS, ZOO, name), path.with_suffix(".source")
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(source, path.parent))
            convert(source, path)
            if name == "minilm":
                return [sentence(_CALIBRATED_ON), zoo.sentence(3, 17)]
            unseen = picture(_CALIBRATED_ON)
            return [unseen, {"image": unseen["image"].repeat(2, 0)}]

        MODELS[convert.__name__] = build
        return convert

    return register


def in_blocks(model, form=QuantFormat.QOperator, op_types=("MatMul",), *, symmetric=True):
    """4-bit weights in blocks of 32. Accuracy level 4 lets activations be rounded to 8 bits."""
    config = matmul_nbits_quantizer.DefaultWeightOnlyQuantConfig(
        block_size=32,
        is_symmetric=symmetric,
        accuracy_level=4,
        quant_format=form,
        op_types_to_quantize=op_types,
    )
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(model, algo_config=config)
    quantizer.process()
    return quantizer.model.model


def quantize_statically(source, target, sample, form, count=_CALIBRATED_ON, **options):
    """u8 activations, and i8 weights with a scale for each channel."""
    feeds, model = map(sample, range(count)), onnx.load(source)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    if max(entry.version for entry in model.opset_import if not entry.domain) < _OPSET_OF_AXES:
        model = onnx.version_converter.convert_version(model, _OPSET_OF_AXES)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, prepared := Path(folder, "prepared.onnx"))
        quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
        options |= {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8, "per_channel": True}
        quantization.quantize_static(prepared, target, Reader(), form, **options)


def save_sorted(model, target):
    model.topological_sort()
    onnx.save(model.model, target)


@form_of("minilm")
def minilm_q4(source, target):
    onnx.save(in_blocks(onnx.load(source)), target)


@form_of("minilm")
def minilm_fp16(source, target):
    save_sorted(OnnxModel(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True)), target)


@form_of("minilm")
def minilm_fused(source, target):
    save_sorted(
        optimizer.optimize_model(str(source), "bert", num_heads=12, hidden_size=384, opt_level=1), target
    )


@form_of("minilm")
def minilm_dynamic(source, target):
    """As optimum's presets have it, products of two activations are quantized too."""
    options = {"per_channel": True, "extra_options": {"MatMulConstBOnly": False}}
    quantization.quantize_dynamic(source, target, ["MatMul", "Gather"], **options)


@form_of("minilm")
def minilm_qdq(source, target):
    quantize_statically(source, target, sentence, QuantFormat.QDQ, op_types_to_quantize=["MatMul"])


@form_of("resnet50")
def resnet50_qdq(source, target):
    quantize_statically(source, target, picture, QuantFormat.QDQ)


@form_of("resnet50")
def resnet50_qlinear(source, target):
    quantize_statically(source, target, picture, QuantFormat.QOperator)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    zoo.main(MODELS, ZOO / "shipped")
