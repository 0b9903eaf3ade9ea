"""Tensors whose elements share bytes, so that 2-bit and 4-bit weights can stay as a file has them."""

import math
from collections.abc import Sequence

import numpy as np

from irc.core.element_type import Array, ElementType, i32, u4, u8
from irc.core.evaluator import evaluate_outputs
from irc.core.limits import MAX_INFERRED_INPUT
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.terminals import Constant
from irc.ops.indexing import BitCast
from irc.ops.nn.layer import Layer
from irc.ops.tensor import Convert, Reshape, Slice, Split
from irc.ops.tensor.reshaping import Relabelling
from irc.reference import packing


@op("UnpackBits")
class UnpackBits(Layer):
    """The tensor of 2-bit or 4-bit elements that the bytes of `data` hold, both in row-major order.

    A byte's first element is in its lowest bits, or with `high_first` in its highest.
    """

    element_type: ElementType
    shape: tuple[int, ...]
    high_first: bool = False
    in_opsets = False
    keeps_types = decompresses = True

    def validate_and_infer_types(self) -> None:
        self.check(self.data.element_type.merge(u8), "data must be of u8")
        self.check(self.element_type.bitwidth in (2, 4), "the elements must have 2 or 4 bits")
        self.set_output_type(0, self.element_type, self.shape)
        self.check(
            self.data.partial_shape.size.compatible(self._byte_count),
            f"a {self.element_type}{list(self.shape)} takes {self._byte_count} bytes",
        )

    @property
    def _byte_count(self) -> int:
        return -(-math.prod(self.shape) * self.element_type.bitwidth // 8)

    def compute(self, data: Array) -> Array:
        fields = packing.unpack(data.reshape(self._byte_count), self.element_type.bitwidth, self.high_first)
        return fields[: math.prod(self.shape)].view(self.element_type.dtype).reshape(self.shape)

    def decompose(self) -> Node:
        kind, levels = self.element_type, 1 << self.element_type.bitwidth
        places = levels ** np.arange(8 // kind.bitwidth, dtype=np.int32)
        column = Reshape(Convert(self.data, i32), [self._byte_count, 1]).output()
        fields = column // (places[::-1] if self.high_first else places)
        half = levels // 2
        codes = (fields + half) % levels - half if kind.kind == "signed" else fields % levels
        shaped = Reshape(Slice(Reshape(codes, [-1]), [0], [math.prod(self.shape)], [1]), list(self.shape))
        return Convert(shaped, kind) if kind.is_integer else BitCast(Convert(shaped, u4), kind)

    @property
    def stored(self) -> Array | None:
        """The bytes as a flat array, if they are a view of a Constant."""
        source = self.data
        while isinstance(source.node, Relabelling | Split):
            if not all(isinstance(other.node, Constant) for other in source.node.inputs[1:]):
                return None
            source = source.node.data
        return evaluate_outputs([self.data], {})[0].reshape(-1) if isinstance(source.node, Constant) else None

    def stored_low_first(self) -> Array | None:
        """`stored`, in the order in which ONNX and OpenVINO pack their narrow types."""
        stored, bits = self.stored, self.element_type.bitwidth
        if stored is None or not self.high_first:
            return stored
        return packing.pack(packing.unpack(stored, bits, high_first=True), bits)


def stays_packed(kind: ElementType, shape: Sequence[int]) -> bool:
    """Should a reader keep such a constant as bytes? Type inference reads smaller ones."""
    return kind.bitwidth in (2, 4) and math.prod(shape) > MAX_INFERRED_INPUT


def relabelled(value: Output, shape: Sequence[int]) -> Output:
    """`value` in a static shape. Constant and packed data take it without a Reshape, and are not copied."""
    node = value.node
    if value.partial_shape == tuple(shape):
        return value
    if isinstance(node, UnpackBits):
        return node.clone_with_new_inputs(node.inputs, shape=tuple(shape)).output()
    if isinstance(node, Constant):
        return Constant(node.value.reshape(shape)).output()
    return Reshape(value, np.array(shape, np.int64)).output()
