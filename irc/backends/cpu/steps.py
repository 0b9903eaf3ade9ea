"""The lowered form of a Function: steps that read and write buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from irc.backends.cpu.kernels.transposition import Transposition
from irc.backends.cpu.loops.code import Instruction
from irc.backends.cpu.loops.kernel import Argument, LoopKernel
from irc.backends.cpu.loops.nest import loop_nest
from irc.backends.cpu.native import Kernel, Plan, Target
from irc.backends.cpu.sizes import Shape, Size, nominal, product
from irc.backends.cpu.terms import Buffer, Term, ordered
from irc.core.element_type import Array
from irc.core.node import Node


class Label(NamedTuple):
    """What is remembered of a node, so that the graph and its weights can be dropped."""

    op: str
    text: str
    sources: tuple[str, ...]

    @staticmethod
    def of(node: Node) -> Label:
        return Label(node.type_info.name, repr(node), node.sources)


class Pointer(NamedTuple):
    buffer: Buffer
    offset: Size = 0
    """In elements."""


@dataclass(eq=False, kw_only=True)
class Step:
    labels: tuple[Label, ...] = ()
    """The nodes whose work this is."""

    @property
    def reads(self) -> Sequence[Buffer]:
        return ()

    @property
    def writes(self) -> Sequence[Buffer]:
        return ()

    @property
    def title(self) -> str:
        return "+".join(dict.fromkeys(label.op for label in self.labels)) or "Copy"


@dataclass(eq=False)
class Check(Step):
    """Something that the generated code assumes about sizes. `message` has a place for each of the two."""

    relation: Literal["equal", "at_most", "stretches"]
    a: Size
    b: Size
    message: str


@dataclass(eq=False)
class ShapeCheck(Step):
    """An array must have the shape that its buffer claims, even if no kernel reads it."""

    buffer: Buffer

    @property
    def reads(self) -> Sequence[Buffer]:
        return [self.buffer]


class NativeStep(Step):
    def launches(self, target: Target) -> list[Launch]:
        raise NotImplementedError


@dataclass(eq=False)
class Launch(NativeStep):
    """One row of the native table.

    `plan(threads, *arguments, **keywords)` gives the kernel's integers and tasks, once each Size within
    them has its value.
    """

    kernel: Kernel
    plan: Callable[..., Plan]
    pointers: Sequence[Pointer]
    arguments: Sequence[Any]
    outputs: Sequence[Buffer]
    elements: Size
    """How many it writes. Without any, it is skipped."""
    flops: Size = 0
    may_overwrite: Sequence[Buffer] = ()
    """Inputs that can share memory with the first output."""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    positions: Size = 0
    """For a loop, how many times its body runs."""

    @property
    def reads(self) -> Sequence[Buffer]:
        return [pointer.buffer for pointer in self.pointers if pointer.buffer not in self.outputs]

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs

    def launches(self, target: Target) -> list[Launch]:
        return [self]


@dataclass(eq=False)
class Loop(NativeStep):
    """Runs `stores` at each position of `shape`, walking memory in `order`. Reductions run over `rows`."""

    shape: Shape
    order: Sequence[int]
    rows: Sequence[int]
    stores: Sequence[Term]

    def __post_init__(self) -> None:
        self.loads = [term for term in ordered(self.stores) if term.op == "load"]

    @property
    def reads(self) -> Sequence[Buffer]:
        return list(dict.fromkeys(term.detail for term in self.loads))

    @property
    def writes(self) -> Sequence[Buffer]:
        return [store.detail for store in self.stores]

    def launches(self, target: Target) -> list[Launch]:
        kernel, buffers, sizes = loop_nest(self.shape, self.order, self.rows, self.stores, target)
        elements = product(size for axis, size in enumerate(self.shape) if axis not in self.rows)
        pointers, spare = [Pointer(buffer) for buffer in buffers], self._read_in_step()
        launch = Launch(kernel, kernel.plan, pointers, sizes, self.writes, elements, may_overwrite=spare)
        launch = self._as_transposition(kernel, sizes, target) or launch
        launch.labels, launch.positions = self.labels, product(self.shape)
        return [launch]

    def _as_transposition(self, loop: LoopKernel, sizes: Sequence[Size], target: Target) -> Launch | None:
        """For a plain copy whose two innermost axes swap, and are not too short for vectors."""
        [store, *others], count = self.stores, len(loop.extents)
        if others or self.rows or self.loads != list(store.args[1:]) or len(self.loads[0].args) > 1:
            return None
        if (
            count not in (2, 3)
            or store.type.bitwidth != 32
            or min(map(nominal, sizes[count - 2 : count])) < 8
        ):
            return None

        def resolved(access: Instruction) -> list[Size]:
            offset, strides = loop.code[access.args[0]].detail
            numbers = (offset, *[0] * (3 - count), *strides)
            return [sizes[count + n.number] if isinstance(n, Argument) else n for n in numbers]

        source, result = (resolved(access) for access in loop.code if access.op in ("load", "store"))
        if (source[2], result[3]) != (1, 1):
            return None
        kernel, (matrices, columns, rows) = Transposition(target), [1, *sizes[:count]][-3:]
        pointers = [Pointer(self.loads[0].detail, source[0]), Pointer(store.detail, result[0])]
        arguments = [matrices, rows, columns, (source[1], source[3]), (result[1], result[2])]
        return Launch(kernel, kernel.plan, pointers, arguments, self.writes, product(self.shape))

    def _read_in_step(self) -> list[Buffer]:
        """The inputs of which each element is read only to make the output's element at the same address."""
        [store, *others] = self.stores
        if others or self.rows or len(store.args) > 2:
            return []
        place, width = store.args[0].detail, store.type.bitwidth
        elsewhere = [t.detail for t in self.loads if len(t.args) > 1 or t.args[0].detail != place]
        return [buffer for buffer in self.reads if buffer not in elsewhere and buffer.type.bitwidth == width]


@dataclass(eq=False)
class HostStep(Step):
    """Work that Python does on numpy arrays."""

    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]

    @property
    def reads(self) -> Sequence[Buffer]:
        return self.inputs

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs

    @property
    def bodies(self) -> Sequence[Program]:
        return ()


@dataclass(eq=False)
class Fallback(HostStep):
    """A node's reference kernel."""

    run: Callable[[Sequence[Array]], list[Array]]
    reason: str


@dataclass(eq=False)
class Branch(HostStep):
    """An If on the first input. Its bodies read the other inputs in place; text is a body that must fail."""

    choices: Sequence[Program | str]

    @property
    def bodies(self) -> Sequence[Program]:
        return [choice for choice in self.choices if isinstance(choice, Program)]


@dataclass(eq=False)
class Repeat(HostStep):
    """A Loop. Its body takes the iteration and the carried values, and reads the others in place."""

    body: Program
    carried: int
    empty_scans: Sequence[Array]

    @property
    def bodies(self) -> Sequence[Program]:
        return [self.body]


@dataclass(eq=False)
class Program:
    parameters: Sequence[Buffer]
    steps: list[Step]
    results: Sequence[Buffer] = field(default_factory=list)

    def programs(self) -> Iterator[Program]:
        """This one and all the bodies within it."""
        yield self
        for step in self.steps:
            for body in step.bodies if isinstance(step, HostStep) else ():
                yield from body.programs()
