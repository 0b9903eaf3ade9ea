"""Matrix products and convolutions as steps, and the fusing of the loops after them into epilogues."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from irc.backends.cpu.loops.arithmetic import compute, is_scalar_only
from irc.backends.cpu.loops.code import Instruction, flattened
from irc.backends.cpu.native import Arena, Builder, Target, Value
from irc.backends.cpu.sizes import Size, nominal, product
from irc.backends.cpu.steps import Launch, Loop, NativeStep, Pointer, Program, Step
from irc.backends.cpu.tensor import Tensor
from irc.backends.cpu.terms import COSTLY, Affine, Buffer, Term
from irc.core.element_type import Array, f32, u8

_MOST_OPERANDS = 8
_FEWEST_COLUMNS = 5
"""With fewer, a costly epilogue would leave most lanes idle."""


@dataclass(frozen=True)
class Epilogue:
    """Elementwise code on the "result" of a kernel and on "operand"s, which the kernel loads."""

    code: tuple[Instruction, ...]
    operands: tuple[str, ...]

    def __call__(self, b: Builder, result: Value, operands: Sequence[Value]) -> Value:
        values: list[Value] = []
        for at, (op, _, args, detail) in enumerate(self.code):
            if op in ("result", "operand"):
                values.append(result if op == "result" else operands[detail])
            else:
                values.append(compute(b, self.code, at, [values[arg] for arg in args]))
        return values[-1].splat(result.lanes)


@dataclass(frozen=True)
class Matrix:
    """Rows of adjacent elements, `stride` apart."""

    start: Pointer
    stride: Size


@dataclass(eq=False)
class Producer(NativeStep):
    """A kernel with packed weights that makes `rows` by `columns` elements, and can take an epilogue."""

    make: Callable[..., Any]
    """Gives the kernel for the keyword `epilogue`."""
    source: Matrix
    result: Matrix
    rows: Size
    columns: int
    weights: Array
    bias: Array | None
    arguments: Sequence[Any]
    """What the kernel's `plan` takes before the strides."""
    flops: Size
    extras: Sequence[Pointer] = ()
    packing: Mapping[str, Any] = field(default_factory=dict)
    epilogue: Epilogue | None = None
    operands: Sequence[Matrix] = ()

    @property
    def _inputs(self) -> list[Pointer]:
        return [self.source.start, *self.extras, *(operand.start for operand in self.operands)]

    @property
    def reads(self) -> Sequence[Buffer]:
        return [pointer.buffer for pointer in self._inputs]

    @property
    def writes(self) -> Sequence[Buffer]:
        return [self.result.start.buffer]

    def launches(self, target: Target) -> list[Launch]:
        kernel = self.make(epilogue=self.epilogue)
        packed = packed_buffer(kernel, self.weights, self.bias, **self.packing)
        pointers = [self.source.start, Pointer(packed), self.result.start, *self._inputs[1:]]
        kinds = self.epilogue.operands if self.epilogue else ()
        full = [operand for operand, kind in zip(self.operands, kinds, strict=True) if kind == "full"]
        strides = tuple(matrix.stride for matrix in (self.source, self.result, *full))
        in_step = [
            m.start.buffer
            for m in full
            if (m.start.offset, m.stride) == (self.result.start.offset, strides[1])
        ]
        spare = [buffer for buffer in in_step if self.reads.count(buffer) == 1]
        launch = Launch(
            kernel, kernel.plan, pointers, self.arguments, self.writes, self.rows, self.flops, spare
        )
        launch.keywords, launch.labels = {"strides": strides}, self.labels
        return [launch]


def packed_buffer(kernel: Any, weights: Array, *others: Array | None, **options: Any) -> Buffer:
    """Weights as `kernel` wants them. They are packed when the program is linked."""

    def pack(array: Array, arena: Arena) -> Array:
        out = arena.take(kernel.packed_bytes)
        kernel.pack(array, *others, out, **options)
        return out

    return Buffer(u8, (kernel.packed_bytes,), weights, pack)


def fuse_epilogues(program: Program) -> None:
    """Where one elementwise loop alone reads a producer's result, let the producer do the loop's work."""
    readers: dict[Buffer, set[Step | None]] = {buffer: {None} for buffer in program.results}
    for step in program.steps:
        for buffer in step.reads:
            readers.setdefault(buffer, set()).add(step)
    producers: dict[Buffer, tuple[int, Producer]] = {}
    steps: dict[int, Step] = dict(enumerate(program.steps))
    for at, step in enumerate(program.steps):
        if isinstance(step, Producer) and step.result.start.buffer.type is f32:
            producers[step.result.start.buffer] = at, step
        elif isinstance(step, Loop) and not step.rows and len(step.stores) == 1:
            found = [
                producers[buffer]
                for buffer in step.reads
                if buffer in producers and readers[buffer] == {step}
            ]
            for position, producer in sorted(found, key=lambda pair: -pair[0]):
                if fused := _fused(producer, step):
                    steps[at] = fused
                    del steps[position]
                    break
    program.steps = list(steps.values())


def _fused(producer: Producer, loop: Loop) -> Producer | None:
    buffer, rows, columns = producer.result.start.buffer, producer.rows, producer.columns
    own = next(term for term in loop.loads if term.detail is buffer)
    if product(loop.shape) != rows * columns:
        return None
    order = Tensor(loop.shape, own).natural_order()
    flat = Tensor(loop.shape, loop.stores[0]).transposed(order).reshaped((rows, columns))
    if flat is None or flat.type is not f32 or len(flat.term.args) > 2:
        return None
    operands: dict[tuple[Buffer, Affine], tuple[int, str, Matrix]] = {}

    def matrix(term: Term) -> tuple[str, Matrix]:
        offset, (down, across) = term.args[0].detail
        if down == 0 and across == 0:
            kind = "scalar"
        elif across == 1 or columns == 1:
            kind = "column" if down == 0 else "full" if nominal(down) >= columns else ""
        else:
            kind = ""
        return kind, Matrix(Pointer(term.detail, offset), columns if down == 0 else down)

    def is_whole(kind: str) -> bool:
        return kind == ("full" if rows != 1 else "column" if columns > 1 else "scalar")

    def leaf(term: Term) -> Instruction | None:
        if term.op in ("index", "checked") or (term.op == "load" and (term.args[1:] or term.type is not f32)):
            return Instruction("", f32)
        if term.op != "load":
            return None
        kind, place = matrix(term)
        if term.detail is buffer:
            return Instruction("result" if is_whole(kind) and place == producer.result else "", f32)
        number, _, _ = operands.setdefault((term.detail, term.args[0].detail), (len(operands), kind, place))
        return Instruction("operand" if kind else "", f32, (), number)

    code, (kind, result) = flattened([flat.term.args[1]], leaf), matrix(flat.term)
    if (
        not is_whole(kind)
        or len(operands) > _MOST_OPERANDS
        or any(not i.op or is_scalar_only(i) for i in code)
    ):
        return None
    if columns < _FEWEST_COLUMNS and any(i.op in COSTLY for i in code):
        return None
    epilogue = Epilogue(tuple(code), tuple(kind for _, kind, _ in operands.values())) if code[1:] else None
    places = [place for _, _, place in operands.values()]
    labels = tuple(dict.fromkeys(producer.labels + loop.labels))
    return replace(producer, result=result, epilogue=epilogue, operands=places, labels=labels)
