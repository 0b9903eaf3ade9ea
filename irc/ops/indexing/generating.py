"""Ops that make a pattern of two values."""

from typing import Literal

import numpy as np

from irc.core.element_type import INTEGER, NUMBER, Array, ElementType, f32
from irc.core.fields import Aux, In, OptionalAux, optional
from irc.core.node import Node
from irc.core.output import Value
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import SymInt
from irc.ops.indexing.checks import check_scalars, count_in
from irc.ops.indexing.spelling import positions, scalar, vector
from irc.ops.tensor import Broadcast, Concat, Convert, Equal, Unsqueeze
from irc.ops.tensor.growing import sizes_in
from irc.reference import indexing


class OneHotBase(Node):
    indices: Aux
    depth: Aux
    on_value: In
    off_value: In
    axis: int = -1
    moves = ("on_value", "off_value")
    scalar_inputs = ("depth", "on_value", "off_value")

    def validate_and_infer_types(self) -> None:
        self.common_type(self.indices, kinds=INTEGER)
        check_scalars(self, self.on_value, self.off_value)
        shape, depth = self.indices.partial_shape, count_in(self, self.depth)
        if shape.rank is not None:
            axis = self.normal_axis(self.axis, shape.rank + 1)
            shape = PartialShape([*shape[:axis], depth, *shape[axis:]])
        self.set_output_type(0, self.common_type(self.on_value, self.off_value), shape)

    def compute(self, indices: Array, depth: Array, on_value: Array, off_value: Array) -> Array:
        from_end = self.attributes.get("negative_indices_mode") == "normalize"
        hot = indexing.one_hot(indices, depth.item(), self.axis, from_end=from_end)
        return np.where(hot, on_value.reshape(()), off_value.reshape(()))


@op("OneHot", version=1)
class OneHotV1(OneHotBase):
    """Version 16, where a negative index is out of range."""


@op("OneHot", version=16)
class OneHot(OneHotBase):
    """A new `axis` of size `depth`, with `on_value` at each index and `off_value` elsewhere.

    An index out of range gives only `off_value`. With "normalize", a negative one counts from the end.
    """

    negative_indices_mode: Literal["ignore_negative", "normalize"] = "ignore_negative"


@op("Eye", version=9)
class Eye(Node):
    """Matrices with ones on the diagonal that lies `diagonal_index` above the main one."""

    num_rows: Aux
    num_columns: Aux
    diagonal_index: Aux
    batch_shape: OptionalAux = optional()
    output_type: ElementType = f32

    def validate_and_infer_types(self) -> None:
        self.check(self.output_type.kind in (*NUMBER, "boolean"), "output_type must be numeric or boolean")
        self.common_type(self.diagonal_index, kinds=INTEGER)
        check_scalars(self, self.diagonal_index)
        matrix = count_in(self, self.num_rows), count_in(self, self.num_columns)
        batch = PartialShape([]) if self.batch_shape is None else sizes_in(self, self.batch_shape)
        self.set_output_type(0, self.output_type, None if batch.rank is None else [*batch, *matrix])

    def compute(self, rows: Array, columns: Array, diagonal: Array, batch_shape: Array | None) -> Array:
        matrix = np.eye(rows.item(), columns.item(), diagonal.item(), bool)
        batch = [] if batch_shape is None else batch_shape.ravel().tolist()
        return np.broadcast_to(matrix, [*batch, *matrix.shape])

    def infer_envelope(self) -> SymInt:
        return SymInt(0, 1)

    def decompose(self) -> Value:
        rows = Unsqueeze(positions(self.num_rows), [1]) + scalar(self.diagonal_index)
        matrix = Convert(Equal(rows, positions(self.num_columns)), self.output_type)
        if self.batch_shape is None:
            return matrix
        return Broadcast(matrix, Concat([vector(self.batch_shape), [1, 1]], axis=0), mode="bidirectional")
