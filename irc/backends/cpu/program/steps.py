"""The lowered form of a Function: steps that read and write buffers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from attrs import define, field

from irc.backends.cpu.program.buffers import Address, Buffer, Matrix
from irc.backends.cpu.program.operations import Operation
from irc.backends.cpu.program.sizes import Shape, Size
from irc.backends.cpu.program.terms import Access, loads_in
from irc.core.element_type import Array
from irc.core.function import Function
from irc.core.node import Node

Arguments: TypeAlias = "tuple[Size | Arguments, ...]"
"""What a kernel's `plan` takes."""

Relation = Literal["equal", "at_most", "stretches"]


class Label(NamedTuple):
    """What is remembered of a node, so that the graph and its weights can be dropped."""

    op: str
    text: str
    sources: tuple[str, ...]

    @staticmethod
    def of(node: Node) -> Label:
        return Label(node.type_info.name, repr(node), node.sources)


@define(eq=False, repr=False)
class Step:
    labels: tuple[Label, ...] = field(default=(), kw_only=True)
    """The nodes whose work this is."""

    @property
    def reads(self) -> Sequence[Buffer]:
        return ()

    @property
    def writes(self) -> Sequence[Buffer]:
        return ()

    @property
    def bodies(self) -> Sequence[Program]:
        return ()

    @property
    def title(self) -> str:
        return "+".join(dict.fromkeys(label.op for label in self.labels)) or "Copy"


@define(eq=False, repr=False)
class Check(Step):
    """Something that the generated code assumes about sizes. `message` has a place for each of the two."""

    relation: Relation
    a: Size
    b: Size
    message: str


class KernelStep(Step):
    """Work on elements, which becomes the launch of a kernel."""

    __slots__ = ()


@define(eq=False, repr=False)
class LoopNest(KernelStep):
    """Runs `stores` at each position of `shape`, walking memory in `order`. Reductions run over `rows`."""

    shape: Shape
    order: Sequence[int]
    rows: Sequence[int]
    stores: Sequence[Access]

    @cached_property
    def loads(self) -> list[Access]:
        return loads_in(self.stores)

    @property
    def reads(self) -> Sequence[Buffer]:
        return list(dict.fromkeys(load.buffer for load in self.loads))

    @property
    def writes(self) -> Sequence[Buffer]:
        return [store.buffer for store in self.stores]


@define(eq=False, repr=False)
class Invoke(KernelStep):
    """An operation. Its packed `weights`, if it has any, come second among the addresses."""

    operation: Operation
    addresses: Sequence[Address]
    arguments: Arguments
    outputs: Sequence[Buffer]
    elements: Size
    """How many it writes. Without any, it is skipped."""
    flops: Size = 0
    weights: tuple[Array | None, ...] = ()

    @property
    def reads(self) -> Sequence[Buffer]:
        return [address.buffer for address in self.addresses if address.buffer not in self.outputs]

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs


@define(eq=False, repr=False)
class Producer(KernelStep):
    """An operation with weights that makes `rows` by `columns` elements, and can take an epilogue."""

    operation: Operation
    source: Matrix
    result: Matrix
    rows: Size
    columns: int
    weights: tuple[Array | None, ...]
    arguments: Arguments
    """Those before the strides."""
    flops: Size
    extras: Sequence[Address] = ()

    @property
    def reads(self) -> Sequence[Buffer]:
        return [address.buffer for address in (self.source.start, *self.extras)]

    @property
    def writes(self) -> Sequence[Buffer]:
        return [self.result.start.buffer]


@define(eq=False, repr=False)
class ArrayStep(Step):
    """Work on whole arrays, whose results may bring new sizes."""

    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]

    @property
    def reads(self) -> Sequence[Buffer]:
        return self.inputs

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs


@define(eq=False, repr=False)
class ReadSizes(ArrayStep):
    """Makes measures of the `count` integers of its input."""

    source: int
    count: int


@define(eq=False, repr=False)
class ReadEntropy(ArrayStep):
    """Makes a measure of 64 unpredictable bits."""

    source: int


@define(eq=False, repr=False)
class ReadState(ArrayStep):
    """What a variable holds, or else `zeros` of that shape, or else the input."""

    variable: str
    zeros: Shape | None = None
    axis: int | None = None
    """The one along which the result may have spare room. How much is the measure after its sizes."""


@define(eq=False, repr=False)
class Extend(ArrayStep):
    """The first input with `length` along `axis`, or its own if that is more, and with spare room.

    The steps after it write `added` items at the old end, or else at each row's entry of `starts`.
    """

    axis: int
    added: Size
    length: Size
    rows: Buffer | None
    """If given, the positions along the first axis that are kept."""
    starts: Buffer | None


@define(eq=False, repr=False)
class WriteState(ArrayStep):
    variable: str
    is_extended: bool = False
    """Whether the input comes from an `Extend`, and so is the machine's own already."""


@define(eq=False, repr=False)
class Fallback(ArrayStep):
    """A node's reference kernel. `function` is that node alone, with its constants."""

    function: Function
    reason: str


@define(eq=False, repr=False)
class Branch(ArrayStep):
    """An If. Its bodies read the inputs in place; text is why a body must fail."""

    condition: Size
    choices: Sequence[Program | str]

    @property
    def bodies(self) -> Sequence[Program]:
        return [choice for choice in self.choices if isinstance(choice, Program)]


@define(eq=False, repr=False)
class Repeat(ArrayStep):
    """A Loop. The first inputs start its body's parameters, and the body reads the others in place.

    The body gives the parameters' next values, and then an item for each stacked output.
    """

    body: Program
    trips: Size
    """-1 for no limit."""
    starts: Size
    proceeds: Size
    """The condition after an iteration, in the measures of the body."""
    counter: int
    """The source of the measure that counts the iterations."""
    empty_stacks: Sequence[tuple[int, ...]]
    """The shapes of the stacked outputs if no iteration runs."""

    @property
    def bodies(self) -> Sequence[Program]:
        return [self.body]


@define(eq=False, repr=False)
class Program:
    parameters: Sequence[Buffer]
    steps: Sequence[Step]
    results: Sequence[Buffer]

    def programs(self) -> Iterator[Program]:
        """This one and all the bodies within it."""
        yield self
        for step in self.steps:
            for body in step.bodies:
                yield from body.programs()
