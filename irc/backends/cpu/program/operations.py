"""The work that has tuned kernels, described by what its weights and attributes fix.

Scheduling picks a kernel for each, by the target. The kernels say which addresses and sizes they take.
"""

from enum import IntEnum
from typing import Literal, NamedTuple

from attrs import frozen

Pair = tuple[int, int]
"""A height and a width. One-dimensional data has the height 1."""

Cell = Literal["rnn", "gru", "linear_gru", "lstm"]
"""With the usual activations. A "linear_gru" resets after its product, and a "gru" before."""

PoolingMode = Literal["max", "average", "average_with_pads"]


class Window(NamedTuple):
    kernel: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    def extent(self, axis: int) -> int:
        """How many inputs lie under one output."""
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1


@frozen
class Operation:
    pass


@frozen
class Multiply(Operation):
    """Rows by a constant matrix."""

    depth: int
    columns: int
    may_narrow: bool = True
    """Whether the option `precision` applies."""


@frozen
class MultiplyBatches(Operation):
    """Matrices that are both known only at run time."""

    transpose_b: bool


@frozen
class MultiplyIntegerBatches(Operation):
    """Matrices of bytes that are both known only at run time."""

    transpose_b: bool
    gives_floats: bool
    columns: int | None


@frozen
class ConvolveIntegers(Operation):
    """Bytes, less their zero point, with constant bytes. Rows by a matrix have a window of one pixel."""

    channels: int
    outputs: int
    window: Window
    groups: int
    is_transposed: bool
    has_weight_offsets: bool


@frozen
class ConvolveBytesDepthwise(Operation):
    """As `ConvolveIntegers`, with a zero point for each channel."""

    channels: int
    window: Window
    has_weight_offsets: bool


@frozen
class Convolve(Operation):
    channels: int
    outputs: int
    window: Window
    groups: int
    pixels: int | None
    """Of one output image, if that is static."""
    tolerates_noise: bool


@frozen
class ConvolveTransposed(Operation):
    channels: int
    outputs: int
    window: Window
    groups: int


@frozen
class Pool(Operation):
    channels: int
    window: Window
    mode: PoolingMode
    takes_bytes: bool = False


class Reach(IntEnum):
    """What is worked out once for each row of an attention mask."""

    FIRST, END = 0, 1
    """The keys before and after these are hidden."""
    UNTOUCHED = 2
    """How many scores it leaves as they are."""


PARTIAL_EXTRAS = 2
"""The numbers that follow the outputs of attention over a part of the keys."""


@frozen
class Attend(Operation):
    """A boolean mask is true where a key may be seen. With `causal`, query i sees the keys up to i."""

    head_size: int
    value_size: int
    masked: Literal["additive", "boolean"] | None = None
    causal: bool = False
    zeroes_nan: bool = False
    """Whether weights that are NaN count as 0."""
    group: int = 1
    """How many neighbouring heads share their keys and values."""
    may_part_keys: bool = False


@frozen
class MergeParts(Operation):
    attend: Attend


@frozen
class Rank(Operation):
    """The positions of each row's least keys, which are integers of that many bits."""

    bits: int
    skips_greatest: bool
    """Whether the type's greatest key counts as absent. A row that then has too few ends with a -1."""


@frozen
class Suppress(Operation):
    """Chooses among ranked boxes those that overlap no better one."""


@frozen
class WalkTrees(Operation):
    """Finds the leaves for rows of floats of that many bits."""

    bits: int


@frozen
class Recur(Operation):
    cell: Cell
    hidden: int
    directions: int
    starts_backward: bool
