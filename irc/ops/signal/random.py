"""Ops that draw random numbers. They are never folded or merged."""

import math
import os
import zlib
from typing import Literal

import numpy as np

from irc.core.element_type import FLOAT, Array, ElementType, bf16, f16, f32, f64, i32, i64
from irc.core.errors import UnsupportedError
from irc.core.evaluator import VARIABLES
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.output import Value
from irc.core.registry import op
from irc.core.spans import Span
from irc.core.symint import SymInt
from irc.ops.indexing.checks import bound_output, check_scalars, count_in, index_type
from irc.ops.tensor import Convert, Cos, Log, Sqrt
from irc.ops.tensor.growing import sizes_in
from irc.reference import sampling

_BLOCKS_PER_NUMBER = 256  # How far TensorFlow and OpenVINO move on after a run.


class Random(Node):
    """With seeds, a compiled model repeats its sequence of results after each reset of its state."""

    is_pure, widens_floats = False, False

    def source(self, key: int, stream: int, count: int) -> sampling.Philox:
        """Words for one run that draws `count` numbers. Two seeds of 0 ask for unpredictable ones."""
        if key == stream == 0:
            return sampling.Philox(int.from_bytes(os.urandom(8)), 0, 0)
        variables, name = VARIABLES.get({}), f"random position {id(self)}"
        start = int(variables.get(name, 0))
        variables[name] = np.array(start + count * _BLOCKS_PER_NUMBER)
        return sampling.Philox(key, stream, start)


@op("RandomUniform", version=8)
class RandomUniform(Random):
    """Numbers from `min_value` up to `max_value`. With seeds they are those that TensorFlow draws."""

    shape: Aux
    min_value: In
    max_value: In
    output_type: ElementType
    global_seed: int = 0
    op_seed: int = 0
    alignment: Literal["tensorflow", "pytorch"] = "tensorflow"

    def validate_and_infer_types(self) -> None:
        kind = self.output_type
        self.check(kind in (f16, bf16, f32, f64, i32, i64), f"it cannot draw numbers of type {kind}")
        self.check(
            self.common_type(self.min_value, self.max_value).merge(kind),
            f"the limits must have the type {kind}",
        )
        check_scalars(self, self.min_value, self.max_value)
        self.set_output_type(0, kind, sizes_in(self, self.shape))

    def infer_envelope(self) -> SymInt:
        low, high = self.min_value.bounds().min, self.max_value.bounds().max
        self.check(low < high, "min_value must be below max_value")
        return SymInt(low, high - 1)

    def compute(self, shape: Array, min_value: Array, max_value: Array) -> Array:
        if self.alignment == "pytorch" and (self.global_seed or self.op_seed):
            raise UnsupportedError(f'{self!r}: seeds with the alignment "pytorch" are not implemented')
        sizes = shape.ravel().tolist()
        source = self.source(self.global_seed, self.op_seed, count := math.prod(sizes))
        return sampling.uniform(source, count, min_value.reshape(()), max_value.reshape(())).reshape(sizes)

    def infer_spans(self, _: Span, low: Span, high: Span) -> Span:
        return low.whole().hull(high.whole(), ((high - low).stored_as(self.output_type) + low).whole())


@op("RandomNormal")
class RandomNormal(Random):
    """Numbers from the normal distribution with the standard deviation `scale`."""

    shape: Aux
    output_type: ElementType
    mean: float = 0.0
    scale: float = 1.0
    seed: float | None = None
    in_opsets = False

    def validate_and_infer_types(self) -> None:
        self.check(self.output_type.is_float, f"output_type must be a float type, not {self.output_type}")
        self.set_output_type(0, self.output_type, sizes_in(self, self.shape))

    @property
    def _seeds(self) -> tuple[int, int]:
        return (0, 0) if self.seed is None else (zlib.crc32(self.seed.hex().encode()), 1)

    def compute(self, shape: Array) -> Array:
        sizes = shape.ravel().tolist()
        if self.seed is None:  # No sequence has to be repeated, and numpy's generator is far quicker.
            drawn = np.random.default_rng().standard_normal(
                sizes, np.float64 if self.output_type is f64 else np.float32
            )
            return drawn * self.scale + self.mean
        source = self.source(*self._seeds, count := math.prod(sizes))
        return (sampling.normal(source, count) * self.scale + self.mean).reshape(sizes)

    def decompose(self) -> Value:
        """The Box-Muller transform: the same distribution, from other numbers."""
        key, stream = self._seeds
        radius, angle = (RandomUniform(self.shape, 0.0, 1.0, f32, key, stream * n) for n in (1, 2))
        drawn = Sqrt(Log(1.0 - radius) * -2.0) * Cos(angle * math.tau) * self.scale + self.mean
        return drawn if self.output_type is f32 else Convert(drawn, self.output_type)


@op("Multinomial", version=13)
class Multinomial(Random):
    """For each row of `probs`, which need not sum to 1, `num_samples` classes drawn by those weights."""

    probs: In
    num_samples: Aux
    convert_type: ElementType = i64
    with_replacement: bool = True
    log_probs: bool = False
    global_seed: int = 0
    op_seed: int = 0

    def validate_and_infer_types(self) -> None:
        self.common_type(self.probs, kinds=FLOAT)
        (batch, classes), count = self.ranked(self.probs, 2), count_in(self, self.num_samples)
        self.check(self.with_replacement or count.min <= classes.max, "there are more samples than classes")
        self.set_output_type(0, index_type(self, "convert_type"), [batch, count])
        bound_output(self.output(), 0, classes.max - 1)

    def compute(self, probs: Array, num_samples: Array) -> Array:
        weights, shape = probs.astype(np.float64), (len(probs), num_samples.item())
        if self.log_probs:
            weights = np.exp(weights - weights.max(-1, keepdims=True))
        source = self.source(self.global_seed, self.op_seed, count := math.prod(shape))
        draws = source.fractions(count).reshape(shape)
        return sampling.multinomial(weights, draws, with_replacement=self.with_replacement)
