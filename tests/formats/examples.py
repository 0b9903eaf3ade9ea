"""For each op, arguments that serve all its versions or, after `.vN`, one. `fed` marks a model's input."""

from typing import NamedTuple

import numpy as np

import irc
from irc import ops
from irc.core.registry import find_op, op_versions

RNG = np.random.default_rng(0)


class Fed(NamedTuple):
    array: np.ndarray


def w(*shape, low=-1.0):
    return RNG.uniform(low, 1, shape).astype(np.float32)


def x(*shape, low=-1.0):
    return Fed(w(*shape, low=low))


def fed(values, dtype=None):
    return Fed(np.array(values, dtype))


def f(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


FLAGS = fed([True, False, True, False]), fed([True, True, False, False])
BITS = fed([5, 12, 7], np.int32), fed([1, 3, 0], np.int32)
IMAGE = x(1, 4, 6, 6)
WINDOW = {"strides": (2, 1), "pads_begin": (1, 0), "pads_end": (0, 1)}
POOL = WINDOW | {"kernel": (3, 2)}
OVERHANGING = {"kernel": (3, 2), "strides": (2, 2), "pads_begin": (1, 1), "pads_end": (1, 1)}
OVERHANGING |= {"exclude_pad": False, "rounding_type": "ceil_torch"}
MASKS = {"begin_mask": (1, 1), "end_mask": (1,), "shrink_axis_mask": (0, 1)}
BOXES = (
    fed([[[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 2, 1, 3]]], np.float32),
    fed([[[0.9, 0.7, 0.6]]], np.float32),
)
ROIS = f([[0, 1, 4, 5], [1, 1, 3, 3]])
STEPS, STATE, LENGTHS = x(2, 3, 4), x(2, 2, 5), fed([3, 3], np.int32)
BOTH_WAYS = {"hidden_size": 5, "direction": "bidirectional"}
STATISTICS = w(4), w(4), w(4), w(4, low=0.5)


def weights(gates, *directions):
    return w(*directions, gates * 5, 4), w(*directions, gates * 5, 5), w(*directions, gates * 5)


ROWS = [
    ("Abs Acos Asin Asinh Atan Atanh Ceiling Cos Cosh Erf Exp Floor Identity Negative Relu", x(2, 3)),
    ("Sigmoid Sign Sin Sinh Tan Tanh", x(2, 3)),
    ("Gelu HSigmoid HSwish Mish SoftPlus SoftSign Swish IsFinite IsNaN ShapeOf NonZero", x(2, 3)),
    ("Log Sqrt", x(2, 3, low=0.1)),
    ("Acosh", fed([1.5, 3], np.float32)),
    ("Add Subtract Multiply Divide Maximum Minimum SquaredDifference Mod FloorMod", x(2, 3), x(3, low=0.1)),
    ("Equal NotEqual Less LessEqual Greater GreaterEqual PRelu", x(2, 3), x(3)),
    ("Power", x(2, 3, low=0.1), x(3)),
    ("Divide", fed([-7, 7], np.int32), fed([2, 2], np.int32), {"pythondiv": False}),
    ("Divide FloorMod Mod", fed([-7, 7], np.int32), fed([2, 2], np.int32)),
    ("LogicalAnd LogicalOr LogicalXor Xor", *FLAGS),
    ("LogicalNot", FLAGS[0]),
    ("BitwiseAnd BitwiseOr BitwiseXor BitwiseLeftShift BitwiseRightShift", *BITS),
    ("BitwiseNot", BITS[0]),
    ("Select", FLAGS[0], x(4), x(2, 4)),
    ("IsInf", fed([np.inf, -np.inf, 0], np.float32), {"detect_negative": False}),
    ("Clamp", x(8), {"min": -np.inf, "max": 0.25}),
    ("Round", fed([0.5, -2.5], np.float32), {"mode": "half_away_from_zero"}),
    ("Convert", fed([1.5, -2.5], np.float32), {"destination_type": irc.i32}),
    ("ConvertLike", BITS[0], x(3)),
    ("ConvertPromoteTypes", BITS[0], x(3), {"promote_unsafe": True}),
    ("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", IMAGE, [1, -1]),
    ("ReduceLogicalAnd ReduceLogicalOr", FLAGS[0], 0, {"keep_dims": True}),
    ("MatMul", x(2, 3, 4), w(5, 4), {"transpose_b": True}),
    ("Einsum", [x(2, 3), x(3, 4)], {"equation": "ij, jk -> ki"}),
    ("Inverse", fed([[2, 1], [1, 3]], np.float32), {"adjoint": True}),
    # Movement.
    ("Broadcast", x(3, 1), [2, 3, 4]),
    ("Broadcast", x(3), [3, 4], [0], {"mode": "explicit"}),
    ("Broadcast.v3", x(3, 2), [2, 1, 1], [0], {"mode": "bidirectional"}),
    ("Concat", [x(2, 3), x(2, 1)], {"axis": -1}),
    ("Split", IMAGE, [1], {"num_splits": 2}),
    ("VariadicSplit", IMAGE, 2, [1, -1]),
    ("Reshape", IMAGE, [0, -1], {"special_zero": True}),
    ("Reshape", IMAGE, -1),
    ("Squeeze Unsqueeze", IMAGE, [0]),
    ("Squeeze.v0", IMAGE, [0, 1]),
    ("Squeeze.v15", IMAGE, [0, 1], {"allow_axis_skip": True}),
    ("Transpose", IMAGE, [0, 2, 3, 1]),
    ("Tile", x(2, 3), [2, 1, 2]),
    ("Range.v0", 1, fed([7]), 2),
    ("Range.v4", 1, fed(7), 2, {"output_type": irc.f32}),
    ("Pad", x(2, 3), [1, 0], [0, 2], f([7])),
    *[
        ("Pad.v12", x(3, 4), before, after, {"pad_mode": mode})
        for mode in ("edge", "reflect", "symmetric", "wrap")
        for before, after in (([1, 2], [0, 1]), ([7, 0], [0, 9]), ([-1, 2], [1, -2]))
    ],
    ("Slice", x(4, 5), [-9, 1], [-20, 9], [-1, 2]),
    ("StridedSlice", IMAGE, [0, 1], [0, 3], [1, 1], MASKS),
    ("SliceScatter", x(4, 5), x(2, 5), [1], [3], [1]),
    ("Gather", IMAGE, fed([3, -1]), 1),
    ("Gather.v8", x(2, 5), fed([[3], [0]]), 1, {"batch_dims": 1}),
    ("GatherElements", x(2, 3), fed([[2], [0]]), {"axis": 1}),
    ("GatherElements", x(3, 3), fed([[2], [0]]), {"axis": -1}),
    ("GatherND", x(2, 3, 2), fed([[2], [0]]), {"batch_dims": 1}),
    ("ScatterUpdate", x(3, 2), [2], x(1, 2), 0),
    ("ScatterElementsUpdate", x(2, 3), [[2], [0]], x(2, 1), 1),
    ("ScatterElementsUpdate.v12", x(3), [2, 2], x(2), 0, {"reduction": "sum", "use_init_val": False}),
    ("ScatterNDUpdate", x(3, 2), [[1]], x(1, 2)),
    ("ScatterNDUpdate.v15", x(3, 2), [[1]], x(1, 2), {"reduction": "sub"}),
    ("Reverse", x(2, 3), [1], {"mode": "index"}),
    ("ReverseSequence", x(2, 3), i32([2, 3])),
    ("Roll", x(2, 3), [1], [1]),
    ("DepthToSpace SpaceToDepth", IMAGE, {"mode": "depth_first", "block_size": 2}),
    ("SpaceToBatch", IMAGE, [1, 1, 2, 2], [0, 0, 1, 0], [0, 0, 1, 0]),
    ("BatchToSpace", x(4, 1, 2, 2), [1, 1, 2, 2], [0, 0, 1, 0], [0, 0, 0, 0]),
    ("ShuffleChannels", IMAGE, {"group": 2}),
    ("ReorgYolo", IMAGE, {"stride": (2, 2)}),
    ("ExtractImagePatches", IMAGE, {"sizes": (2, 3), "strides": (2, 2), "auto_pad": "same_lower"}),
    ("Col2Im", x(1, 4, 4), [3, 3], [2, 2]),
    # Order and counting.
    ("TopK", x(2, 5), [2], {"axis": 1, "mode": "min"}),
    ("Unique", fed([3, 1, 3, 2], np.float32), {"sorted": False}),
    ("CumSum", x(2, 3), 1, {"exclusive": True, "reverse": True}),
    ("CumSum", x(2, 3)),
    ("OneHot", fed([0, 2]), [3], f(2), f(-1)),
    ("OneHot.v16", fed([0, -1]), 3, f(2), f(-1), {"negative_indices_mode": "normalize"}),
    ("Eye", 2, 3, fed(1), {"output_type": irc.f32}),
    ("Bucketize", x(6), f([-0.5, 0.5]), {"with_right_bound": False}),
    ("SearchSorted", f([-0.5, 0, 0.5]), x(6), {"right_mode": True}),
    ("SegmentMax", x(3, 2), i32([0, 0, 2]), {"fill_mode": "zero"}),
    ("EmbeddingBagOffsets EmbeddingBagOffsetsSum", x(4, 2), i32([0, 2, 3]), i32([0, 2])),
    ("EmbeddingBagPacked EmbeddingBagPackedSum", x(4, 2), i32([[0, 2], [3, 1]])),
    ("EmbeddingSegmentsSum", x(4, 2), i32([0, 2, 3]), i32([0, 0, 1]), i32(2)),
    ("RandomUniform", fed([2, 3]), f(0), f(1), {"output_type": irc.f32, "global_seed": 3, "op_seed": 5}),
    ("RandomNormal", fed([2, 3]), {"output_type": irc.f32, "mean": 2.0, "scale": 0.0}),
    ("Multinomial", fed([[0, 1, 0]], np.float32), 2),
    # Layers.
    ("Convolution", IMAGE, w(3, 4, 3, 2), WINDOW),
    ("Convolution", IMAGE, w(3, 4, 3, 2), {"auto_pad": "same_lower", "dilations": (2, 1)}),
    ("GroupConvolution GroupConvolutionBackpropData", IMAGE, w(2, 2, 2, 3, 2), WINDOW),
    ("ConvolutionBackpropData", IMAGE, w(4, 3, 3, 2), WINDOW | {"output_padding": (1, 0)}),
    ("DeformableConvolution", IMAGE, x(1, 8, 5, 5, low=0), w(3, 4, 2, 2)),
    ("MaxPool AvgPool", IMAGE, POOL),
    ("MaxPool.v14 AvgPool.v14 AvgPool.v16", IMAGE, POOL | {"rounding_type": "ceil_torch"}),
    ("AvgPool", IMAGE, POOL | {"exclude_pad": False}),
    ("AvgPool.v16", x(1, 1, 6, 5), OVERHANGING),
    ("AdaptiveAvgPool", IMAGE, [2, 4]),
    ("AdaptiveMaxPool", IMAGE, [2, 4], {"index_element_type": irc.i32}),
    ("BatchNormInference.v0", *STATISTICS[:2], IMAGE, *STATISTICS[2:], {"epsilon": 0.25}),
    ("BatchNormInference.v5", IMAGE, *STATISTICS, {"epsilon": 0.25}),
    ("Softmax LogSoftmax", IMAGE, {"axis": 2}),
    ("Softmax.v8", IMAGE, {"axis": -2}),
    ("Gelu.v7", IMAGE, {"approximation_mode": "tanh"}),
    ("Elu", IMAGE, {"alpha": 0.5}),
    ("Selu HardSigmoid", IMAGE, f([0.5]), f([0.25])),
    ("Swish", IMAGE, f([0.5])),
    ("MVN.v0", IMAGE, {"across_channels": False, "eps": 0.25}),
    ("MVN.v6", IMAGE, [2, 3], {"eps": 0.25, "eps_mode": "outside_sqrt"}),
    ("GroupNormalization", IMAGE, w(4), w(4), {"num_groups": 2, "epsilon": 0.25}),
    ("LRN", IMAGE, [1], {"alpha": 0.5, "beta": 0.75, "bias": 1.0, "size": 3}),
    ("GRN", IMAGE, {"bias": 0.5}),
    ("NormalizeL2", IMAGE, [1], {"eps": 0.25, "eps_mode": "max"}),
    ("LayerNormalization RMSNormalization", IMAGE, w(6)),
    ("ScaledDotProductAttention", x(1, 2, 3, 4), x(1, 2, 3, 4), x(1, 2, 3, 4), {"causal": True}),
    ("ScaledDotProductAttention", x(1, 2, 3, 4), x(1, 2, 5, 4), x(1, 2, 5, 4), None, f(0.3)),
    ("LSTMCell", x(2, 4), x(2, 5), x(2, 5), *weights(4), {"hidden_size": 5}),
    ("GRUCell", x(2, 4), x(2, 5), *weights(3), {"hidden_size": 5}),
    ("RNNCell", x(2, 4), x(2, 5), *weights(1), {"hidden_size": 5, "activations": ("relu",)}),
    ("LSTMSequence", STEPS, STATE, STATE, LENGTHS, *weights(4, 2), BOTH_WAYS),
    ("GRUSequence", STEPS, STATE, LENGTHS, *weights(3, 2), BOTH_WAYS),
    ("RNNSequence", STEPS, STATE, LENGTHS, *weights(1, 2), BOTH_WAYS),
    ("FakeQuantize", IMAGE, f(-0.5), f(0.5), f(0), f(3), {"levels": 4}),
    ("FakeConvert", IMAGE, f([2]), {"destination_type": "f8e5m2"}),
    ("QuantizeLinear", IMAGE, f(0.005), np.uint8(100)),
    ("DequantizeLinear", fed([1, 200], np.uint8), f(0.5), np.uint8(100)),
    ("RotaryEmbedding", IMAGE, w(6, 2), w(6, 2), {"interleaved": True}),
    ("UpdateCache", x(2, 1, 3, 2), x(2, 1, 1, 2), fed([3, 1]), 4),
    ("ExpectSizes", x(2, 3), [3], {"axes": (1,)}),
    ("DynamicQuantizeLinear", IMAGE),
    ("MatMulInteger", fed([[1, 200]], np.uint8), np.array([[3], [-4]], np.int8), np.uint8(7)),
    # Images and signals.
    ("Interpolate.v0", IMAGE, [12, 12], {"axes": (2, 3), "mode": "linear"}),
    ("Interpolate.v4", IMAGE, [9, 4], f([1.5, 0.67]), [2, 3], {"mode": "linear_onnx"}),
    ("Interpolate.v11", IMAGE, f([2, 1.5]), [2, 3], {"mode": "cubic", "shape_calculation_mode": "scales"}),
    ("GridSample", IMAGE, x(1, 2, 3, 2), {"align_corners": True, "padding_mode": "border"}),
    ("ROIAlign", IMAGE, ROIS, i32([0, 0]), {"pooled_h": 2, "pooled_w": 3, "sampling_ratio": 2}),
    ("ROIPooling", IMAGE, f([[0, 0, 1, 4, 5]]), {"pooled_h": 2, "pooled_w": 3}),
    ("NonMaxSuppression", *BOXES, 2, f(0.5), f(0)),
    ("CTCGreedyDecoder", x(4, 1, 3), f([[1], [1], [1], [1]])),
    ("CTCGreedyDecoderSeqLen", x(1, 4, 3), i32([4])),
    ("GatherTree", fed([[[1, 2]], [[3, 4]]], np.int32), i32([[[0, 0]], [[1, 0]]]), i32([2]), i32(9)),
    ("DFT IDFT IRDFT", x(3, 4, 2), [1]),
    ("RDFT", x(3, 4), [1], [3]),
    ("STFT", x(1, 16), w(4), 4, 2),
    ("ISTFT", x(3, 5, 2), w(4, low=0.5), 4, 2),
]


def _examples():
    for names, *arguments in ROWS:
        attributes = arguments.pop() if isinstance(arguments[-1], dict) else {}
        for name, _, version in (word.partition(".v") for word in names.split()):
            for number in [int(version)] if version else op_versions(name):
                yield find_op(name, number), arguments, attributes


EXAMPLES = list(_examples())


def model(kind, arguments, attributes):
    """A Function of one node, and its feed."""
    feed = {}

    def value(argument):
        if isinstance(argument, Fed):
            parameter = ops.Parameter(argument.array.dtype, argument.array.shape)
            feed[parameter] = argument.array
            return parameter
        return [value(item) for item in argument] if isinstance(argument, list) else argument

    node = kind(*map(value, arguments), **attributes)
    return irc.Function(node.outputs, list(feed)), list(feed.values())
