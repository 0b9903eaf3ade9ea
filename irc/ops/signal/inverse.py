"""Inverse."""

import numpy as np

from irc.core.element_type import FLOAT, Array
from irc.core.fields import In
from irc.core.node import Node
from irc.core.registry import op
from irc.ops.indexing.checks import check_least_rank


@op("Inverse", version=14)
class Inverse(Node):
    """The inverse of each square matrix or, with `adjoint`, of its transpose. A singular one is an error."""

    data: In
    adjoint: bool = False

    def validate_and_infer_types(self) -> None:
        check_least_rank(self, self.data, 2)
        shape = self.data.partial_shape
        side = self.equal_size(shape[-2], shape[-1], "the sides of the matrix")
        self.set_output_type(
            0, self.common_type(self.data, kinds=FLOAT), shape.replaced(-2, side).replaced(-1, side)
        )

    def compute(self, data: Array) -> Array:
        return np.linalg.inv(data.mT if self.adjoint else data)
