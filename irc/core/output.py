"""The two ends of an edge, and what is known about the tensor on it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from irc.core.element_type import Array, ElementType, dynamic
from irc.core.limits import MAX_TRACKED_ELEMENTS
from irc.core.operators import Operators
from irc.core.shape import PartialShape
from irc.core.symint import SymInt, hull, sym

if TYPE_CHECKING:
    from irc.core.node import Node

Value: TypeAlias = Operators | ArrayLike
"""What an op takes as an input: an Output, a node with one output, a number or an array."""


class Descriptor(NamedTuple):
    """Everything that type inference knows about a tensor. See `Output` for the meanings."""

    element_type: ElementType = dynamic
    partial_shape: PartialShape = PartialShape()
    constant: Array | None = None
    tracked: Array | None = None
    envelope: SymInt | None = None

    def says_same(self, other: Descriptor) -> bool:
        return (
            self.element_type is other.element_type
            and self.partial_shape == other.partial_shape
            and self.envelope == other.envelope
            and _same_array(self.constant, other.constant)
            and _same_array(self.tracked, other.tracked)
        )


def _same_array(a: Array | None, b: Array | None) -> bool:
    if a is b or a is None or b is None or a.size > MAX_TRACKED_ELEMENTS:
        return a is b
    return a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes()


class Input(NamedTuple):
    """One input of a node."""

    node: Node
    index: int  # type: ignore[assignment]

    @property
    def source_output(self) -> Output:
        return self.node.inputs[self.index]


class Output(Operators):
    """One value in the graph, with its descriptor, its names and its uses.

    `constant` is the value itself, where inference knows it. `tracked` holds one symbolic integer
    for each element of a small tensor. `envelope` holds for every element of a tensor of any
    size; when it has an expression, all elements equal it.
    """

    __slots__ = (
        "constant", "element_type", "envelope", "index", "names", "node", "partial_shape",
        "tracked", "uses",
    )  # fmt: skip

    def __init__(self, node: Node, index: int) -> None:
        self.node, self.index = node, index
        self.names: tuple[str, ...] = ()
        self.uses: dict[Input, None] = {}
        self.descriptor = _NOTHING_KNOWN

    def output(self, index: int | None = None) -> Output:
        """Itself, so that code can take an Output and a node with one output alike."""
        return self

    @property
    def descriptor(self) -> Descriptor:
        known = self.element_type, self.partial_shape, self.constant, self.tracked, self.envelope
        return tuple.__new__(Descriptor, known)

    @descriptor.setter
    def descriptor(self, known: Descriptor) -> None:
        self.element_type, self.partial_shape, self.constant, self.tracked, self.envelope = known

    @property
    def shape(self) -> tuple[int, ...]:
        """The static shape. It is an error to ask when the shape is dynamic."""
        return self.partial_shape.to_shape()

    @property
    def rank(self) -> int | None:
        return self.partial_shape.rank

    @property
    def target_inputs(self) -> list[Input]:
        """The inputs that read this value, among the nodes of its Function."""
        return list(self.uses)

    @property
    def is_small(self) -> bool:
        """Is the shape static, with few enough elements to follow them one by one?"""
        shape = self.partial_shape
        return shape.is_static and math.prod(shape.to_shape()) <= MAX_TRACKED_ELEMENTS

    def elements(self) -> Array | None:
        """An object array of SymInt for a small integer or boolean tensor; else None."""
        if self.tracked is not None:
            return self.tracked
        if not (self.element_type.is_integral and self.is_small):
            return None
        if self.constant is not None:
            return symbolic_array([sym(int(x)) for x in self.constant.ravel().tolist()], self.shape)
        return symbolic_array([self.bounds()] * math.prod(self.shape), self.shape)

    def ints(self) -> list[int] | None:
        """The elements of a known constant, flattened, such as axes or a permutation."""
        return None if self.constant is None else list(map(int, self.constant.ravel().tolist()))

    def bounds(self) -> SymInt:
        """What holds for every element of an integer or boolean tensor."""
        if self.constant is not None and self.constant.size == 1:
            return sym(int(self.constant.item()))
        if self.constant is not None and self.constant.size:
            return SymInt(int(self.constant.min()), int(self.constant.max()))
        if self.tracked is not None and self.tracked.size:
            return hull(self.tracked.flat)
        return SymInt(*self.element_type.range) if self.envelope is None else self.envelope

    @property
    def label(self) -> str:
        """A name for messages."""
        if self.names:
            return self.names[0]
        base = self.node.name or self.node.type_info.name
        return f"{base}:{self.index}" if len(self.node.outputs) > 1 else base

    def __repr__(self) -> str:
        return f"%{self.label} : {self.element_type}{self.partial_shape}"


_NOTHING_KNOWN = Descriptor()


def symbolic_array(items: list[SymInt], shape: tuple[int, ...] | None = None) -> Array:
    """An object array of symbolic integers; by default with one axis."""
    array = np.fromiter(items, object, len(items))
    return array if shape is None else array.reshape(shape)
