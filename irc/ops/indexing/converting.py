"""Conversions beyond Convert: to a common type, and of the bits as they are."""

from irc.core.composite import Composite
from irc.core.element_type import NUMBER, Array, ElementType, boolean, dynamic, f32, u64
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.output import Value
from irc.core.registry import op
from irc.ops.tensor import Convert


@op("ConvertPromoteTypes", version=14)
class ConvertPromoteTypes(Composite):
    """Both inputs in the narrowest type that suits the two.

    Unless `promote_unsafe`, that type must be one of theirs, and wide enough for both. With
    `pytorch_scalar_promotion`, a scalar takes a tensor's type if both are floats or both integers.
    """

    left: Aux
    right: Aux
    promote_unsafe: bool = False
    pytorch_scalar_promotion: bool = False
    u64_integer_promotion_target: ElementType = f32

    def validate_and_infer_types(self) -> None:
        kind = self._promoted()
        for index, source in enumerate(self.inputs):
            self.set_output_type(index, kind, source.partial_shape)
        if kind is not dynamic:
            super().validate_and_infer_types()

    def decompose(self) -> list[Value] | None:
        kind = self._promoted()
        return (
            None
            if kind is dynamic
            else [v if v.element_type is kind else Convert(v, kind) for v in self.inputs]
        )

    def _promoted(self) -> ElementType:
        a, b = (self.common_type(source, kinds=(*NUMBER, "boolean")) for source in self.inputs)
        if dynamic in (a, b):
            return dynamic
        if a is b or boolean in (a, b):
            return b if a is boolean else a
        ranks = self.left.rank, self.right.rank
        if self.pytorch_scalar_promotion and a.is_float == b.is_float and None in ranks:
            return dynamic
        if self.pytorch_scalar_promotion and a.is_float == b.is_float and ranks.count(0) == 1:
            kind, scalar = (a, b) if ranks[0] else (b, a)
            # OpenVINO trusts an unsigned scalar to fit a signed type of half its width.
            room = kind.bitwidth * (2 if (kind.kind, scalar.kind) == ("signed", "unsigned") else 1)
            is_safe = scalar.bitwidth <= room and (kind.kind, scalar.kind) != ("unsigned", "signed")
        else:
            kind = self._common(a, b)
            is_safe = kind in (a, b) and _holds(kind, a) and _holds(kind, b)
        self.check(is_safe or self.promote_unsafe, f"promoting {a} and {b} to {kind} needs promote_unsafe")
        return kind

    def _common(self, a: ElementType, b: ElementType) -> ElementType:
        if a.is_float != b.is_float:
            return a if a.is_float else b
        narrow, wide = sorted((a, b), key=lambda kind: (kind.bitwidth, kind.kind == "unsigned"))
        if _holds(wide, narrow):
            return wide
        if wide is u64:
            return self.u64_integer_promotion_target
        return ElementType.of(f"{'f' if wide.is_float else 'i'}{2 * wide.bitwidth}")


def _holds(wide: ElementType, narrow: ElementType) -> bool:
    """Is every value of `narrow` one of `wide`?"""
    if wide.is_float:
        return wide is narrow or wide.bitwidth >= 2 * narrow.bitwidth
    return wide.range[0] <= narrow.range[0] and narrow.range[1] <= wide.range[1]


@op("BitCast")
class BitCast(Node):
    """The bits of each element, read as another type of the same width."""

    data: In
    destination_type: ElementType
    in_opsets, widens_floats = False, False

    def validate_and_infer_types(self) -> None:
        source, target = self.common_type(self.data, kinds=(*NUMBER, "boolean")), self.destination_type
        self.check(
            target.bitwidth and source.bitwidth in (0, target.bitwidth),
            f"{source} and {target} differ in width",
        )
        self.set_output_type(0, target, self.data.partial_shape)

    def compute(self, data: Array) -> Array:
        target = self.destination_type
        return data.view("u1") != 0 if target is boolean else data.view(target.dtype)
