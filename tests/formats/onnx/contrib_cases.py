"""Random nodes of onnxruntime's own ops. Each maker takes a seeded `Draw` and gives a `Case`."""

import random
from typing import NamedTuple

import numpy as np

import irc
from tests.formats.examples import Fed

MAKERS = {}


class Case(NamedTuple):
    inputs: list
    attributes: dict = {}  # noqa: RUF012
    outputs: tuple = (True,)
    tolerance: float = 2e-5


class Draw:
    def __init__(self, seed):
        self._random, self._numbers = random.Random(seed), np.random.default_rng(seed)

    def __call__(self, *options):
        return self._random.choice(options)

    def maybe(self, value):
        return self(None, value)

    def floats(self, *shape, low=-1.0, high=1.0):
        return self._numbers.uniform(low, high, shape).astype(np.float32)

    def fed(self, *shape):
        return Fed(self.floats(*shape))

    def ints(self, *shape, low=0, high, dtype=np.int32):
        return np.asarray(self._numbers.integers(low, high, shape)).astype(dtype)

    def bytes(self, *shape):
        return self.ints(*shape, high=256, dtype=np.uint8)

    def scale(self, *shape):
        return self.floats(*shape, low=0.01, high=0.03)

    def quantized(self, kind, *shape):
        """Codes, their scale and their zero point."""
        return [Fed(self.bytes(*shape).view(kind)), *self.grid(kind)]

    def grid(self, kind, step=1):
        middle = 128 * (kind is np.uint8)
        return [np.asarray(self.scale() * step), self.ints(low=middle - 9, high=middle + 9, dtype=kind)]

    def weights(self, *shape):
        """Of 7 bits, since onnxruntime's sums saturate on some processors otherwise."""
        return self.ints(*shape, low=-64, high=64, dtype=np.int8)


def makes(*op_types):
    def register(maker):
        MAKERS.update({name: lambda d, name=name: maker(d, name) for name in op_types})

    return register


def packed(codes, bits):
    """Along the last axis."""
    stream = np.unpackbits(codes.astype(np.uint8)[..., None], -1, bits, "little")
    return np.packbits(stream.reshape(*codes.shape[:-1], -1), -1, "little")


# Weights in blocks.


@makes("MatMulNBits")
def _(d, _):
    bits, block, depth, width = d(2, 4, 4, 8), d(16, 32), d(64, 40, 96), d(5, 80)
    count = -(-depth // block)
    zeros = d.ints(width, count, high=1 << bits)
    zeros = d(None, packed(zeros, bits), *[zeros + d.floats(width, count)] * (bits == 4))
    groups = d(None, None, d.ints(depth, high=count)) if bits == 4 else None
    shape = d((width, count), (-1,))
    inputs = [d.fed(*d((3,), (2, 3)), depth), d.bytes(width, count, block * bits // 8)]
    inputs += [d.scale(width, count).reshape(shape), zeros, groups, d.maybe(d.floats(width))]
    if zeros is not None and zeros.dtype.kind == "f":
        inputs[3] = zeros.astype(np.float32)
    elif zeros is not None and groups is not None:
        inputs[3] = None  # With g_idx, onnxruntime ignores packed zero points.
    level = d(0, 1, 4)
    attributes = {"K": depth, "N": width, "bits": bits, "block_size": block, "accuracy_level": level}
    return Case(inputs, attributes, tolerance=2e-2 if level == 4 else 2e-5)


@makes("MatMulBnb4")
def _(d, _):
    block, depth, width = d(16, 64), d(64, 24, 7), d(5, 96)
    inputs = [d.fed(3, depth), d.bytes((depth * width + 1) // 2)]
    attributes = {"K": depth, "N": width, "block_size": block, "quant_type": d(0, 1)}
    return Case([*inputs, d.floats(-(-depth * width // block))], attributes)


@makes("GatherBlockQuantized")
def _(d, _):
    kind, bits, shape, axes = d(irc.u8, irc.u8, irc.u4, irc.i4), 4, [20, d(48, 256)], (0, 1)
    if kind is irc.u8:
        bits = d(2, 4, 8)
    else:
        axes = d(0, 1), d(0, -1)
    grid = list(shape)
    grid[axes[1]] = -(-grid[axes[1]] // 16)
    data, zeros = (d.ints(*sizes, high=1 << bits, dtype=np.uint8) for sizes in (shape, grid))
    data, zeros = (packed(x, bits) if kind is irc.u8 else x.view(kind.dtype) for x in (data, zeros))
    indices = Fed(d.ints(*d((4,), (2, 3)), low=-22, high=23, dtype=d(np.int32, np.int64)))
    attributes = {"bits": bits, "block_size": 16, "gather_axis": axes[0], "quantize_axis": axes[1]}
    return Case([data, indices, d.floats(*grid), d.maybe(zeros)], attributes)


# Normalizations and fused ops.


@makes("SimplifiedLayerNormalization")
def _(d, _):
    axis = d(-1, 1)
    inputs = [d.fed(2, 3, 8), d.floats(*(2, 3, 8)[axis:])]
    return Case(inputs, {"axis": axis, "epsilon": d(None, 0.1)}, (True,) * d(1, 2))


@makes("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _(d, name):
    inputs = [d.fed(2, 3, 8), d.fed(*d((2, 3, 8), (1, 3, 8), (3, 8))), d.floats(8)]
    inputs += [d.maybe(d.floats(8)) for _ in range(1 if "Simplified" in name else 2)]
    return Case(inputs, {"epsilon": d(None, 0.1)}, d((True,), (True, False, False, True), (True,) * 4))


@makes("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _(d, name):
    has_segments, mask = d(True, True, False), d.maybe(Fed(np.int32([[1, 1, 0], [1, 1, 1]])))
    ids = [Fed(d.ints(2, 3, high=9)), Fed(d.ints(2, 3, high=2)) if has_segments else None]
    shapes = [(9, 8), (5, 8), (2, 8) if has_segments else None, (8,), (8,)]
    if name.startswith("Q"):
        parts = [[None] * 3 if shape is None else [d.bytes(*shape), *d.grid(np.uint8)] for shape in shapes]
        tables, scales, zeros = zip(*parts, strict=True)
        return Case([*ids, *tables, mask, *scales, *zeros], {}, (True, True))
    tables, positions = [shape and d.floats(*shape) for shape in shapes], Fed(d.ints(d(1, 2), 3, high=5))
    return Case([*ids, *tables, mask, d.maybe(positions)], {"epsilon": d(None, 0.1)}, (True,) * d(2, 3))


@makes("GatedRMSNorm")
def _(d, _):
    inputs = [d.fed(2, 3, 8), d.floats(d(4, 8)), d.fed(2, 3, 8)]
    return Case(inputs, {"activation": d(None, "sigmoid"), "epsilon": d(None, 0.1)})


@makes("Gelu", "BiasGelu", "FastGelu", "QuickGelu", "ScaledSiLU")
def _(d, name):
    second = {"BiasGelu": d.floats(8), "FastGelu": d.maybe(d.floats(8)), "ScaledSiLU": d.maybe(d.floats())}
    alpha = d(None, 1.0, 0.5) if name in ("QuickGelu", "ScaledSiLU") else None
    return Case([d.fed(2, 3, 8), second.get(name)], {"alpha": alpha})


@makes("GatedAdd")
def _(d, _):
    return Case([d.fed(2, 3, 8), d.fed(2, 3, 8), d.fed(2, 3, 1)])


@makes("FusedMatMul", "TransposeMatMul")
def _(d, name):
    flags = ["transA", "transB", *["transBatchA", "transBatchB"] * (name == "FusedMatMul")]
    return Case(
        [d.fed(3, 3, 3, 3), d.fed(3, 3, 3, 3)], {"alpha": d(None, 0.3), **{f: d(0, 1) for f in flags}}
    )


@makes("FusedGemm")
def _(d, _):
    attributes = {"transA": d(0, 1), "transB": d(0, 1), "alpha": d(1.0, 0.5), "beta": d(1.0, 2.0)}
    name, *given = d(
        ["Relu"], ["Tanh"], ["Sigmoid"], ["Softplus"], ["Softsign"], ["Elu", "alpha"], ["LeakyRelu", "alpha"],
        ["ThresholdedRelu", "alpha"], ["HardSigmoid", "alpha", "beta"], ["Selu", "alpha", "gamma"],
    )  # fmt: skip
    attributes |= {"activation": name, **{f"activation_{key}": d(0.3, 0.6) for key in given}}
    return Case([d.fed(4, 4), d.floats(4, 4), d.maybe(d.floats(4))], attributes)


@makes("FusedConv")
def _(d, _):
    name, *numbers = d(
        ["Relu"], ["Tanh"], ["Sigmoid"], ["LeakyRelu", 0.2], ["Clip", -0.1, 0.4], ["HardSigmoid", 0.3, 0.4]
    )
    group, stride = d(1, 2), d(1, 2)
    inputs = [d.fed(1, 4, 6, 6), d.floats(6, 4 // group, 3, 3), d.maybe(d.floats(6))]
    attributes = {"activation": name, "activation_params": numbers or None, "group": group}
    attributes |= {"pads": [1] * 4, "strides": [stride] * 2}
    return Case([*inputs, d.maybe(d.fed(1, 6, 6 // stride, 6 // stride))], attributes)


@makes("GatherND")
def _(d, _):
    return Case([d.fed(3, 4, 2), d.ints(5, d(1, 2), high=3, dtype=np.int64)])


@makes("Trilu")
def _(d, _):
    return Case([d.fed(3, 4), d.maybe(np.array(1))], {"upper": d(0, 1)})


@makes("GridSample")
def _(d, _):
    attributes = {"mode": d(None, "nearest"), "align_corners": d(0, 1), "padding_mode": d(None, "border")}
    return Case([d.fed(1, 2, 4, 4), d.fed(1, 3, 3, 2)], attributes)


# Integers.


@makes("QuantizeLinear", "DequantizeLinear")
def _(d, name):
    kind, axis = d(np.uint8, np.int8, np.int16), d(None, 0, -1)
    shape = () if axis is None else (3,)
    data = d.fed(3, 3) if name == "QuantizeLinear" else Fed(d.ints(3, 3, high=99, dtype=kind))
    return Case([data, d.scale(*shape), d.ints(*shape, high=9, dtype=kind)], {"axis": axis})


@makes("QLinearAdd", "QLinearMul", "QLinearWhere", "QLinearConcat")
def _(d, name):
    kind = d(np.uint8, np.int8)
    a, b, result = d.quantized(kind, 3, 8), d.quantized(kind, 3, 8), d.grid(kind)
    if name == "QLinearConcat":
        return Case([*result, *a, *b], {"axis": d(0, -1)})
    if name == "QLinearWhere":
        return Case([Fed(d.floats(3, 8) > 0), *a, *b, *result])
    return Case([*a, *d(b, d.quantized(kind, 8)), result[0], d.maybe(result[1])])


@makes("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
def _(d, name):
    kind = d(np.uint8, np.int8)
    x = d.quantized(kind, 2, 3, 4)
    if name == "QLinearSoftmax":
        result = [np.array(1 / 256, np.float32), np.array(np.iinfo(kind).min, kind)]
        return Case([*x, *result], {"axis": d(1, -1), "opset": d(11, 13)})
    return Case([*x, *d.grid(kind)], {"alpha": d(None, 0.3)} if "Relu" in name else {})


@makes("QLinearAveragePool", "QLinearGlobalAveragePool", "NhwcMaxPool")
def _(d, name):
    kind = d(np.uint8, np.int8)
    x, window = d.quantized(kind, 2, 5, 6, 7), {"kernel_shape": [3, 2], "strides": d(None, [2, 2])}
    window |= d({"pads": [1, 0, 1, 1]}, {"auto_pad": "SAME_UPPER"}, {"ceil_mode": 1})
    if name == "NhwcMaxPool":
        return Case(x[:1], window)
    window["count_include_pad"] = 0 if "ceil_mode" in window else d(0, 1)
    return Case([*x, *d.grid(kind)], {"channels_last": d(0, 1)} | ({} if "Global" in name else window))


@makes("QLinearConv")
def _(d, _):
    group, each = d(1, 2), d((), (6,))
    filters = [d.weights(6, 4 // group, 3, 3), d.scale(*each), np.zeros(each, np.int8)]
    inputs = [
        *d.quantized(np.uint8, 1, 4, 4, 4),
        *filters,
        *d.grid(np.uint8, 9),
        d.maybe(d.ints(6, high=999)),
    ]
    return Case(inputs, {"channels_last": d(0, 1), "group": group, "pads": [1, 0, 1, 1]})


@makes("QGemm")
def _(d, _):
    each = d((), (6,))
    inputs = [
        *d.quantized(np.uint8, 6, 6),
        d.weights(6, 6),
        d.scale(*each),
        d.ints(*each, high=3, dtype=np.int8),
    ]
    inputs += [d.maybe(d.ints(*d((6,), (6, 1), ()), high=999)), *d([], d.grid(np.uint8, 9))]
    return Case(inputs, {"alpha": d(1.0, 0.5), "transA": d(0, 1), "transB": d(0, 1)})


@makes("MatMulIntegerToFloat", "DynamicQuantizeMatMul")
def _(d, name):
    each = d((), (5,))
    b, scale, zero = d.weights(8, 5), d.scale(*each), d.maybe(d.ints(*each, high=3, dtype=np.int8))
    if name == "DynamicQuantizeMatMul":
        return Case([d.fed(2, 3, 8), b, scale, zero, d.maybe(d.floats(5))])
    a, a_scale, a_zero = d.quantized(np.uint8, 2, 3, 8)
    return Case([a, b, a_scale, scale, d.maybe(a_zero), zero, d.maybe(d.floats(5))])


@makes("MatMulInteger16")
def _(d, _):
    return Case([Fed(d.ints(*shape, low=-999, high=999, dtype=np.int16)) for shape in ((2, 3), (3, 4))])


@makes("DynamicQuantizeLSTM")
def _(d, _):
    direction = d("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    each = d((count,), (count, 16))
    inputs = [
        d.fed(3, 2, 5),
        d.weights(count, 5, 16),
        d.weights(count, 4, 16),
        d.maybe(d.floats(count, 32)),
        None,
    ]
    inputs += [d.maybe(d.fed(count, 2, 4)), d.maybe(d.fed(count, 2, 4)), d.maybe(d.floats(count, 12))]
    inputs += [d.scale(*each) / 2, np.zeros(each, np.int8)] * 2
    return Case(inputs, {"direction": direction, "hidden_size": 4}, (True,) * 3, tolerance=1e-2)


# Attention.


def key_mask(d, queries, keys, *, has_starts):
    ends, shown = d.ints(2, low=1, high=keys + 1), d.ints(2, *d((), (queries,)), keys, high=2)
    return d(None, Fed(ends), Fed(shown), *[Fed(np.concatenate([ends, ends // 2]))] * has_starts)


def softmax_options(d):
    return {
        "num_heads": 2,
        "scale": d(None, 0.3),
        "mask_filter_value": d(None, -3.0, -3e38),
        "unidirectional": d(0, 1),
    }


@makes("Attention", "QAttention")
def _(d, name):
    queries, old = d(1, 3), d(None, 2)
    keys, past = queries + (old or 0), old and d.fed(2, 2, 2, old, 4)
    mask, outputs = key_mask(d, queries, keys, has_starts=True), (True,) * (2 if old else 1)
    if name == "QAttention":
        (x, scale, zero), each = d.quantized(np.uint8, 2, queries, 6), d((), (24,))
        inputs = [
            x,
            d.weights(6, 24),
            d.floats(24),
            scale,
            d.scale(*each),
            mask,
            zero,
            np.zeros(each, np.int8),
        ]
        return Case([*inputs, past], softmax_options(d), outputs, tolerance=2e-3)
    widths = None if old else d.maybe([8, 8, 12])
    width, bias = sum(widths or [24]), d.maybe(d.fed(d(1, 2), d(1, 2), queries, keys))
    inputs = [d.fed(2, queries, 6), d.floats(6, width), d.floats(width), mask, past, None if old else bias]
    return Case(inputs, softmax_options(d) | {"qkv_hidden_sizes": widths}, outputs, tolerance=1e-3)


@makes("MultiHeadAttention")
def _(d, _):
    queries, old, is_apart = d(1, 3), d(None, None, 2), d(False, False, True)
    new, options = queries if old else d(queries, 4), softmax_options(d)
    if is_apart and not old:
        inputs = [d.fed(2, queries, 8), d.fed(2, 2, new, 4), d.fed(2, 2, new, 4), None]
    else:
        width = 8 if old else d(8, 12)
        inputs = [d.fed(2, queries, 8), d.fed(2, new, 8), d.fed(2, new, width), d.maybe(d.floats(16 + width))]
    keys = new + (old or 0)
    inputs += [key_mask(d, queries, keys, has_starts=False), d.maybe(d.fed(d(1, 2), d(1, 2), queries, keys))]
    inputs += [d.fed(2, 2, old, 4), d.fed(2, 2, old, 4)] if old else []
    return Case(inputs, options, (True,) * (d(3, 4) if old else 1), tolerance=1e-3)


@makes("RotaryEmbedding", "MRotaryEmbedding")
def _(d, name):
    depth, shape = d(0, 12), d((2, 3, 32), (2, 2, 3, 16))
    pairs, heads = (depth or 16) // 2, 2 if depth else d(None, 2)
    attributes = {
        "interleaved": d(0, 1),
        "num_heads": heads,
        "rotary_embedding_dim": depth,
        "scale": d(None, 0.5),
    }
    positions = d(np.array([2]), d.ints(2, 3, high=9, dtype=np.int64))
    if name == "MRotaryEmbedding":
        positions = d.ints(3, 2, 3, high=9, dtype=np.int64)
        attributes |= {"mrope_section": [pairs - 3, 2, 1], "mrope_layout": d(0, 1), "num_heads": 2}
    return Case([d.fed(*shape), Fed(positions), d.floats(9, pairs), d.floats(9, pairs)], attributes)


def grouped_heads(d, batch, queries, heads, shared):
    if d(False, True):
        return [d.fed(batch, queries, (heads + 2 * shared) * 16), None, None]
    return [d.fed(batch, queries, count * 16) for count in (heads, shared, shared)]


@makes("GroupQueryAttention")
def _(d, _):
    """A prompt, a token for padded rows, or more of a prompt; in a cache that may have room to spare."""
    (batch, queries, old), shared, spare = d((2, 4, 0), (2, 1, 5), (1, 3, 4)), d(1, 2, 4), d(0, 0, 6)
    length = old + queries
    totals = np.int32([length, length - d(0, 2) * (old > 0)][:batch])
    inputs = grouped_heads(d, batch, queries, 4, shared)
    inputs += [d.fed(batch, shared, old + spare, 16) if old + spare else None for _ in range(2)]
    inputs += [Fed(totals - 1), Fed(np.array(length, np.int32))]
    pairs, causal = d(None, 8, 8), d(1, 1, 1, 0)
    positions = d.maybe(Fed(d.ints(batch, queries, high=9, dtype=np.int64)))
    inputs += [d.floats(20, pairs), d.floats(20, pairs), positions] if pairs else [None] * 3
    inputs += [d.maybe(d.fed(d(1, batch), d(1, 4), queries, length)), d(None, None, d.floats(4))]
    attributes = {"num_heads": 4, "kv_num_heads": shared, "do_rotary": int(bool(pairs)), "causal": causal}
    attributes |= {"rotary_interleaved": d(0, 1), "scale": d(None, 0.3), "softcap": d(None, None, 0.7)}
    attributes |= {"local_window_size": d(None, 1, 3) if causal else None, "smooth_softmax": d(None, None, 1)}
    attributes["qk_output"] = 0 if spare else d(0, 0, 2)
    if old and not attributes["qk_output"] and (bits := d(None, 4, 8)):
        mode, each = d(("PER_TENSOR", (1,)), ("PER_CHANNEL", (shared * 16,)))
        codes = d.bytes(2, batch, shared, old + spare, 2 * bits).view(np.int8 if bits == 8 else np.uint8)
        inputs[3:5] = map(Fed, codes)
        inputs += [d.scale(*each) * 64 / 2**bits for _ in range(2)]
        attributes |= {"k_quant_type": mode, "v_quant_type": mode, "kv_cache_bit_width": bits}
    return Case(inputs, attributes, (True,) * (3 + bool(attributes["qk_output"])))


@makes("SparseAttention")
def _(d, _):
    (queries, old), pairs = d((40, 0), (1, 37)), d(None, 8)
    inputs = [
        *grouped_heads(d, 1, queries, 4, 2),
        *(Fed(np.zeros((1, 2, 48, 16), np.float32)) for _ in range(2)),
    ]
    for cache in inputs[3:]:
        cache.array[:, :, :old] = d.floats(1, 2, old, 16)
    inputs += [np.int32([[0, 1, 3, 5], [0, 1, 2, 4]]), np.int32([[0, 0, 1, 1, 2], [0, 1, 0, 2, -1]])]
    inputs += [Fed(np.array(old + queries, np.int32)), Fed(np.int32([old + queries]))]
    inputs += [d.floats(48, pairs), d.floats(48, pairs)] if pairs else []
    attributes = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": int(bool(pairs))}
    return Case(inputs, attributes | {"rotary_interleaved": d(0, 1), "scale": d(None, 0.3)}, (True,) * 3)


# Experts, and layers with a state.


@makes("MoE", "QMoE")
def _(d, name):
    activation = d("relu", "gelu", "silu", "identity", "swiglu", "swiglu")
    attributes = {"activation_type": activation, "k": d(1, 2), "normalize_routing_weights": d(0, 1)}
    if activation == "swiglu":
        attributes |= {"swiglu_fusion": 1, "swiglu_limit": d(None, 0.5)}
        attributes |= {"activation_alpha": d(None, 1.7), "activation_beta": d(None, 1.0)}
    inputs, shapes = (
        [d.fed(*d((6,), (2, 3)), 32), d.fed(6, 4)],
        [(128 if activation == "swiglu" else 64, 32), (32, 64)],
    )
    if name == "MoE":
        return Case(
            inputs + [x for s in shapes for x in (d.floats(4, *s) / 4, d.maybe(d.floats(4, s[0])))],
            attributes,
            tolerance=1e-4,
        )
    bits, block, zeros = d(2, 4, 8), d(None, 16), []
    has_zeros = block and d(False, True)
    for rows, depth in shapes:
        grid = (4, rows, depth // block) if block else (4, rows)
        inputs += [
            d.bytes(4, rows, depth * bits // 8),
            d.scale(*grid) * 16 / 2**bits,
            d.maybe(d.floats(4, rows)),
        ]
        zeros.append(packed(d.ints(*grid, high=1 << bits), bits) if has_zeros else None)
    inputs += [None] * 3 + zeros + [None, d(None, None, Fed(d.floats(6, 4, low=0.1)))]
    tolerance = 2e-2 if block and bits == 8 else 1e-4  # There onnxruntime always rounds the activations.
    attributes |= {"expert_weight_bits": bits, "block_size": block, "weights_prepacked": d(None, 0)}
    return Case(inputs, attributes, tolerance=tolerance)


@makes("CausalConvWithState")
def _(d, _):
    taps, dilation, is_last = d(2, 4), d(1, 2), d(0, 1)
    x, past = (d.fed(2, *(6, length)[:: -1 if is_last else 1]) for length in (d(1, 5), (taps - 1) * dilation))
    attributes = {"activation": d(None, "silu"), "dilation": dilation, "channels_last": is_last}
    attributes["state_window"] = d(None, 0)
    return Case([x, d.floats(6, 1, taps), d.maybe(d.floats(6)), d.maybe(past)], attributes, (True, True))


@makes("LinearAttentionGate")
def _(d, _):
    b = d.maybe(d.fed(2, 3, 4))
    return Case([d.fed(2, 3, 4), d.floats(4), d.floats(4), b], {}, (True,) * (1 + (b is not None)))


@makes("LinearAttention")
def _(d, _):
    rule, (queries, keys, values) = (
        d("linear", "gated", "delta", "gated_delta"),
        d((2, 2, 2), (4, 2, 2), (2, 2, 4)),
    )
    inputs = [
        d.fed(2, 3, queries * 4),
        d.fed(2, 3, keys * 4),
        d.fed(2, 3, values * 6),
        d.maybe(d.fed(2, values, 4, 6)),
    ]
    inputs.append(d.fed(2, 3, values * d(1, 4)) if "gated" in rule else None)
    inputs.append(d.fed(2, 3, d(1, values)) if "delta" in rule else None)
    attributes = {"q_num_heads": queries, "kv_num_heads": values, "update_rule": rule, "scale": d(None, 0.3)}
    return Case(inputs, attributes | {"state_window": d(None, 0)}, (True, True))


@makes("GatedDeltaNet")
def _(d, _):
    rule, tokens, keys = d("linear", "gated", "delta", "gated_delta", "gated_delta"), d((2, 3), (6,)), d(2, 4)
    apart = [d.fed(*tokens, keys, 4), d.fed(*tokens, keys, 4), d.fed(*tokens, 4, 6)]
    inputs = [*d(apart, [d.fed(*tokens, 8 * keys + 24), None, None]), None]
    each, gate = d((4,), (4, 4)), d(None, "softplus", "sigmoid") if "gated" in rule else None
    inputs += [
        d.fed(*tokens, *each) if "gated" in rule else None,
        d.fed(*tokens, 4) if "delta" in rule else None,
    ]
    inputs += [d.fed(2, 4, 6, 4), *([d.floats(4), d.floats(*each)] if gate else [])]
    attributes = {"update_rule": rule, "gate_activation": gate, "qk_l2_norm": d(0, 1), "scale": d(None, 0.3)}
    return Case(
        inputs,
        attributes | {"beta_activation": d(None, "sigmoid") if "delta" in rule else None},
        (True, True),
    )
