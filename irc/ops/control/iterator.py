"""TensorIterator, a Loop over the slices of tensors."""

from irc.core.body import BodyNode, inlined
from irc.core.composite import Composite
from irc.core.element_type import boolean, i64
from irc.core.fields import InList
from irc.core.function import Function
from irc.core.output import Output, Value
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import INT64_MAX
from irc.core.terminals import Constant, Parameter
from irc.ops.control.loop import Loop
from irc.ops.indexing.spelling import reshaped, scalar, size_of, sizes_of
from irc.ops.tensor import Gather, Maximum, Slice, Transpose

_MAX_NESTING = 4  # Inference builds the Loop anew, at a cost that multiplies with nesting.
_MAX_STRIDE = 1 << 20


@op("TensorIterator", version=0)
class TensorIterator(Composite, BodyNode):
    """Runs `body` once for each part of its sliced inputs. The body has a Parameter for each value.

    The first `carried` values are replaced by the body's first Results after each iteration. The
    next are sliced, one for each of `slices`: (axis, start, end, stride) takes parts of |stride|
    elements from `start` to `end`, inclusive. The rest are invariant. The outputs are the final
    carried values, then the other Results joined as `joins` says: (axis, stride) joins along that
    axis, last part first for a negative stride.
    """

    values: InList
    body: Function
    carried: int
    slices: tuple[tuple[int, ...], ...]
    joins: tuple[tuple[int, ...], ...] = ()
    has_bodies = False

    def _check_ports(self) -> None:
        self.check(
            self.nesting <= _MAX_NESTING, f"its bodies are nested deeper than the limit of {_MAX_NESTING}"
        )
        self.check(not self.body.sinks, "its body has sinks")
        self.check(len(self.body.parameters) == len(self.values), "the body needs a Parameter for each value")
        self.check(0 <= self.carried <= len(self.values) - len(self.slices), "there are too few values")
        self.check(
            len(self.body.results) == self.carried + len(self.joins),
            "the body needs a Result for each carried value and each join",
        )
        self.check({*map(len, self.slices)} == {4}, "it needs slices, each (axis, start, end, stride)")
        self.check({*map(len, self.joins)} <= {2}, "a join is (axis, stride)")
        strides = (abs(port[-1]) for port in (*self.slices, *self.joins))
        self.check(all(0 < n <= _MAX_STRIDE for n in strides), f"a stride is 0 or beyond {_MAX_STRIDE}")

    def decompose(self) -> list[Output]:
        self._check_ports()
        iteration, proceeds = Parameter(i64, []), Parameter(boolean, [])
        ports = [Parameter(v.element_type, PartialShape.of_rank(v.rank)) for v in self.values]
        inputs, counts = [port.output() for port in ports], []
        for at, (axis, start, end, stride) in enumerate(self.slices, self.carried):
            first, last = (_position(self.values[at], axis, n) for n in (start, end))
            counts.append((last - first + (1 if stride > 0 else -1)) // stride)
            offsets = list(range(stride) if stride > 0 else range(stride + 1, 1))
            origin = _position(inputs[at], axis, start) + iteration * stride
            inputs[at] = Gather(inputs[at], origin + offsets, axis).output()
        self.check(
            all(counts[0].bounds().compatible(n.bounds()) for n in counts), "the slices differ in number"
        )
        body = Function(
            [proceeds, *inlined(self.body, inputs)], [iteration, proceeds, *ports], self.body.name
        )
        outputs = Loop(Maximum(counts[0], 0), True, self.values, body, self.carried).outputs
        joined = [
            self._joined(out, *join) for out, join in zip(outputs[self.carried :], self.joins, strict=True)
        ]
        return [*outputs[: self.carried], *joined]

    def _joined(self, stacked: Output, axis: int, stride: int) -> Output:
        if stacked.rank is None:
            self.fail("the rank of a joined Result must be known")
        count, *sizes = sizes_of(stacked)
        axis = self.normal_axis(axis, len(sizes))
        parts: Value = stacked if stride > 0 else Slice(stacked, [-1], [-INT64_MAX - 1], [-1], [0])
        if axis:
            parts = Transpose(parts, [*range(1, axis + 1), 0, *range(axis + 1, stacked.rank)])
        return reshaped(parts, [*sizes[:axis], count * sizes[axis], *sizes[axis + 1 :]])


def _position(value: Output, axis: int, at: int) -> Output:
    return Constant(at).output() if at >= 0 else scalar(size_of(value, axis)) + at
