"""ShapeOf, where sizes become values."""

import numpy as np

from irc.core.element_type import Array, ElementType, i32, i64
from irc.core.fields import In, internal
from irc.core.node import Node
from irc.core.output import Output, symbolic_array
from irc.core.registry import op
from irc.core.symint import SymInt
from irc.core.terminals import Constant
from irc.ops.tensor.joining import Concat
from irc.ops.tensor.slicing import Gather


class ShapeOfBase(Node):
    data: In
    widens_floats = False
    keeps_types = True

    def validate_and_infer_types(self) -> None:
        kind = getattr(self, "output_type", i64)
        self.check(kind in (i32, i64), f"output_type must be i32 or i64, not {kind}")
        self.set_output_type(0, kind, [self.data.rank])

    def compute(self, data: Array) -> Array:
        return np.array(data.shape, self.output().element_type.dtype)

    def infer_elements(self) -> Array | None:
        if self.data.rank is None:  # A later node has fixed the length of the result.
            return None
        kind = self.output().element_type
        sizes = [size.within(0, kind.range[1]) if kind is i32 else size for size in self.data.partial_shape]
        self.check(None not in sizes, f"a size does not fit output_type {kind}")
        return symbolic_array([size for size in sizes if size is not None])

    def infer_envelope(self) -> SymInt:
        return SymInt(0, self.output().element_type.range[1])

    def constant_fold(self) -> list[Output] | None:
        """A Constant for a static shape; for a static rank, a Concat of Constants and Gathers."""
        shape, output = self.data.partial_shape, self.output()
        if output.constant is not None:
            return [Constant(output.constant).output()]
        if shape.rank is None or not self.attributes["is_foldable"]:
            return None
        sizes = self.clone_with_new_inputs(self.inputs, is_foldable=False)
        parts = [
            Constant([int(size)], output.element_type) if size.is_static else Gather(sizes, [axis], 0)
            for axis, size in enumerate(shape)
        ]
        return [Concat(parts, axis=0).output()]


@op("ShapeOf", version=0)
class ShapeOfV0(ShapeOfBase):
    """The shape of `data` as a 1-D tensor of i64."""

    is_foldable: bool = internal(True)


@op("ShapeOf", version=3)
class ShapeOf(ShapeOfBase):
    """The shape of `data` as a 1-D tensor. Elements are never read."""

    output_type: ElementType = i64
    is_foldable: bool = internal(True)
