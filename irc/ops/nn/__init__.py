"""Layers of neural networks."""

from irc.ops.nn.activation import (
    Elu,
    Gelu,
    HardSigmoid,
    HSigmoid,
    HSwish,
    Mish,
    PRelu,
    Selu,
    SoftPlus,
    SoftSign,
    Swish,
)
from irc.ops.nn.attention import ScaledDotProductAttention
from irc.ops.nn.convolution import (
    Convolution,
    ConvolutionBackpropData,
    DeformableConvolution,
    GroupConvolution,
    GroupConvolutionBackpropData,
)
from irc.ops.nn.decoders import RotaryEmbedding, UpdateCache
from irc.ops.nn.einsum import Einsum
from irc.ops.nn.interpolate import Interpolate
from irc.ops.nn.normalization import (
    GRN,
    LRN,
    MVN,
    BatchNormInference,
    GroupNormalization,
    LayerNormalization,
    LogSoftmax,
    NormalizeL2,
    RMSNormalization,
    Softmax,
)
from irc.ops.nn.packing import UnpackBits
from irc.ops.nn.pooling import AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, MaxPool
from irc.ops.nn.quantization import (
    DequantizeLinear,
    DynamicQuantizeLinear,
    FakeConvert,
    FakeQuantize,
    MatMulInteger,
    QuantizeLinear,
)
from irc.ops.nn.recurrent import GRUCell, GRUSequence, LSTMCell, LSTMSequence, RNNCell, RNNSequence

__all__ = [
    "GRN",
    "LRN",
    "MVN",
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "BatchNormInference",
    "Convolution",
    "ConvolutionBackpropData",
    "DeformableConvolution",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "Einsum",
    "Elu",
    "FakeConvert",
    "FakeQuantize",
    "GRUCell",
    "GRUSequence",
    "Gelu",
    "GroupConvolution",
    "GroupConvolutionBackpropData",
    "GroupNormalization",
    "HSigmoid",
    "HSwish",
    "HardSigmoid",
    "Interpolate",
    "LSTMCell",
    "LSTMSequence",
    "LayerNormalization",
    "LogSoftmax",
    "MatMulInteger",
    "MaxPool",
    "Mish",
    "NormalizeL2",
    "PRelu",
    "QuantizeLinear",
    "RMSNormalization",
    "RNNCell",
    "RNNSequence",
    "RotaryEmbedding",
    "ScaledDotProductAttention",
    "Selu",
    "SoftPlus",
    "SoftSign",
    "Softmax",
    "Swish",
    "UnpackBits",
    "UpdateCache",
]
