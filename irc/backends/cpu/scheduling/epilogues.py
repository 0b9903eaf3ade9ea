"""Fuses the loop after a product or a convolution into it, as its epilogue."""

from collections.abc import Sequence

from attrs import define, fields, frozen

from irc.backends.cpu.codegen import Builder, Type, Value
from irc.backends.cpu.loops.arithmetic import compute, in_memory, is_scalar_only
from irc.backends.cpu.loops.code import Instruction, flattened
from irc.backends.cpu.program.buffers import Address, Buffer, Matrix
from irc.backends.cpu.program.sizes import nominal, product
from irc.backends.cpu.program.steps import LoopNest, Producer, Step
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import COSTLY, Access, Affine, Coordinate, Op, Term
from irc.core.element_type import f32, i8, i32, u8

_MOST_OPERANDS, _MOST_SCALARS = 8, 24
_TYPES = (f32, i32, i8, u8)
_FEWEST_COLUMNS = 5
"""With fewer, a costly epilogue would leave most lanes idle."""


@frozen(cache_hash=True)
class EpilogueCode:
    """Elementwise code on the result of a kernel and on operands, which the kernel loads."""

    code: tuple[Instruction, ...]
    operands: tuple[str, ...]
    types: tuple[Type, ...]

    def __call__(self, b: Builder, result: Value, operands: Sequence[Value]) -> Value:
        values: list[Value] = []
        for at, instruction in enumerate(self.code):
            if instruction.op in (Op.RESULT, Op.OPERAND):
                values.append(result if instruction.op is Op.RESULT else operands[instruction.pointer])
            else:
                values.append(compute(b, self.code, at, [values[arg] for arg in instruction.args]))
        return values[-1].splat(result.lanes)


@define(eq=False, repr=False, kw_only=True)
class FusedProducer(Producer):
    epilogue: EpilogueCode | None
    operands: Sequence[Matrix]

    @property
    def reads(self) -> Sequence[Buffer]:
        return [*super().reads, *(operand.start.buffer for operand in self.operands)]


class _Unfit(Exception):
    """A loop reads something that an epilogue cannot."""


def with_epilogues(given: Sequence[Step], results: Sequence[Buffer]) -> list[Step]:
    """Where one elementwise loop alone reads a producer's result, let the producer do the loop's work."""
    readers: dict[Buffer, set[Step | None]] = {buffer: {None} for buffer in results}
    for step in given:
        for buffer in step.reads:
            readers.setdefault(buffer, set()).add(step)
    producers: dict[Buffer, tuple[int, Producer]] = {}
    steps: dict[int, Step] = dict(enumerate(given))
    for at, step in enumerate(given):
        if isinstance(step, Producer):
            producers[step.result.start.buffer] = at, step
        elif isinstance(step, LoopNest) and not step.rows and len(step.stores) == 1:
            found = [producers[b] for b in step.reads if b in producers and readers[b] == {step}]
            for position, producer in sorted(found, key=lambda pair: -pair[0]):
                if fused := _fused(producer, step):
                    steps[at] = fused
                    del steps[position]
                    break
    return list(steps.values())


def _fused(producer: Producer, loop: LoopNest) -> FusedProducer | None:
    buffer, rows, columns = producer.result.start.buffer, producer.rows, producer.columns
    own = next(load for load in loop.loads if load.buffer is buffer)
    if product(loop.shape) != rows * columns:
        return None
    order = Tensor(loop.shape, own).natural_order()
    flat = Tensor(loop.shape, loop.stores[0]).transposed(order).reshaped((rows, columns))
    if flat is None or flat.type not in _TYPES:
        return None
    whole = "full" if rows != 1 else "column" if columns > 1 else "scalar"
    operands: dict[tuple[Buffer, Affine], tuple[int, str, Matrix]] = {}

    def matrix(access: Access) -> tuple[str, Matrix]:
        offset, (down, across) = access.place
        is_row = across == 1 or columns == 1
        if not access.is_affine or not (
            down == across == 0 or (is_row and (down == 0 or nominal(down) >= columns))
        ):
            raise _Unfit
        kind = "scalar" if down == across == 0 else "column" if down == 0 else "full"
        return kind, Matrix(Address(access.buffer, offset), columns if down == 0 else down)

    def leaf(term: Term) -> Instruction | None:
        if isinstance(term, Coordinate) or term.op is Op.CHECKED:
            raise _Unfit
        if not isinstance(term, Access):
            return None
        kind, place = matrix(term)
        if term.type not in _TYPES or (term.buffer is buffer and (kind, place) != (whole, producer.result)):
            raise _Unfit
        if term.buffer is buffer:
            return Instruction(Op.RESULT, term.type)
        number, _, _ = operands.setdefault((term.buffer, term.place), (len(operands), kind, place))
        return Instruction(Op.OPERAND, term.type, pointer=number)

    try:
        code, (kind, result) = flattened([flat.term.args[1]], leaf), matrix(flat.access)
    except _Unfit:
        return None
    kinds = tuple(kind for _, kind, _ in operands.values())
    scalars = kinds.count("scalar")
    if kind != whole or len(kinds) - scalars > _MOST_OPERANDS or scalars > _MOST_SCALARS:
        return None
    if any(map(is_scalar_only, code)):
        return None
    if columns < _FEWEST_COLUMNS and any(instruction.op in COSTLY for instruction in code):
        return None
    types = tuple(in_memory(own.type) for own in (flat.buffer, *(operand for operand, _ in operands)))
    epilogue = EpilogueCode(tuple(code), kinds, types) if code[1:] else None
    kept = {field.name: getattr(producer, field.name) for field in fields(Producer)}
    kept.update(result=result, labels=tuple(dict.fromkeys(producer.labels + loop.labels)))
    places = [place for _, _, place in operands.values()]
    return FusedProducer(**kept, epilogue=epilogue, operands=places)
