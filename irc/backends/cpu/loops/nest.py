"""Chooses the order, the merging and the vector width of a loop's axes, which gives its kernel."""

from collections.abc import Sequence
from typing import NamedTuple

from irc.backends.cpu.codegen import Target
from irc.backends.cpu.loops.arithmetic import is_scalar_only
from irc.backends.cpu.loops.code import Argument, Instruction, flattened
from irc.backends.cpu.loops.kernel import LoopKernel
from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import Shape, Size, limits, product
from irc.backends.cpu.program.terms import (
    COSTLY,
    REDUCTIONS,
    SCANS,
    Access,
    Affine,
    Coordinate,
    Op,
    Term,
    places_in,
)

_ACCESSES = (Op.LOAD, Op.STORE, Op.KEPT)
_WIDEST_REDUCTION = 4
"""In registers. Several accumulators hide the latency of an addition."""


class Nest(NamedTuple):
    kernel: LoopKernel
    buffers: list[Buffer]
    sizes: list[Size]
    """What the kernel's `plan` takes."""


def loop_nest(
    shape: Shape, order: Sequence[int], rows: Sequence[int], stores: Sequence[Access], target: Target
) -> Nest:
    """The kernel that runs `stores` over `shape`. `order` has the axes from the outermost in memory."""
    places = places_in(stores)
    order = [axis for axis in order if shape[axis] != 1]
    kept = _merged([axis for axis in order if axis not in rows], shape, places)
    reduced = _merged([axis for axis in order if axis in rows], shape, places)
    groups = [*(kept or [[]]), *reduced]
    extents = [product(shape[axis] for axis in group) for group in groups]
    vector_axis = next((at for at, group in enumerate(groups) if order and order[-1] in group), 0)

    buffers: dict[Buffer, int] = {}
    arguments: dict[Size, Argument] = {}

    def argument(size: Size, *, is_fixed: bool) -> int | Argument:
        return (
            size
            if isinstance(size, int) and is_fixed
            else arguments.setdefault(size, Argument(len(arguments), _is_flag(size)))
        )

    def anonymous(term: Term) -> Instruction | None:
        if isinstance(term, Access):
            return Instruction(term.op, term.type, pointer=buffers.setdefault(term.buffer, len(buffers)))
        if not isinstance(term, Coordinate):
            return None
        offset, strides = term.place
        steps = tuple(argument(strides[group[-1]] if group else 0, is_fixed=True) for group in groups)
        return Instruction(term.op, term.type, offset=argument(offset, is_fixed=offset == 0), strides=steps)

    code = tuple(flattened(stores, anonymous))
    is_serial = not all(store.is_affine for store in stores)  # Scattered stores may collide.
    lanes = 1 if is_serial and rows else _lanes(code, vector_axis, extents, len(reduced), target)
    static = tuple(extent if isinstance(extent, int) else None for extent in extents)
    types = tuple(buffer.type for buffer in buffers)
    kernel = LoopKernel(code, static, len(reduced), vector_axis, lanes, types, len(arguments), is_serial)
    return Nest(kernel, list(buffers), [*extents, *arguments])


def _is_flag(size: Size) -> bool:
    least, most = limits(size)
    return least >= 0 and most <= 1


def _merged(axes: Sequence[int], shape: Shape, places: Sequence[Affine]) -> list[list[int]]:
    """Runs of axes that every index walks through as if they were one."""
    groups: list[list[int]] = []
    for axis in axes:
        if groups and all(at.strides[groups[-1][-1]] == at.strides[axis] * shape[axis] for at in places):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def _lanes(code: Sequence[Instruction], axis: int, extents: Sequence[Size], rows: int, target: Target) -> int:
    extent, kept = extents[axis], len(extents) - rows
    varies: list[bool] = []
    for op, _, args, _, _, _, strides in code:
        if op in SCANS and axis >= kept:
            return 1
        is_reduced = op in REDUCTIONS and axis >= kept
        varies.append(strides[axis] != 0 if strides else not is_reduced and any(varies[a] for a in args))
    for store in (instruction for instruction in code if instruction.op is Op.STORE):
        at, _, *shift_and_guard = store.args
        is_run = len(shift_and_guard) == 1 and not varies[shift_and_guard[0]] and code[at].strides[axis] == 1
        if shift_and_guard and not is_run:  # The lanes of a run cannot collide.
            return 1
    inner = [instruction for instruction, is_inner in zip(code, varies, strict=True) if is_inner]
    if any(map(is_scalar_only, inner)):
        return 1

    def is_scattered(instruction: Instruction) -> bool:
        at, *rest = instruction.args
        step = code[at].strides[axis]
        is_shifted = instruction.op is Op.LOAD and bool(rest) and varies[rest[0]]
        return is_shifted or not (
            step == 1 or (isinstance(step, Argument) and step.is_flag and instruction.op is Op.LOAD)
        )

    # Gathers are slower than scalar loads, so they pay only beside real arithmetic.
    if any(is_scattered(i) for i in inner if i.op in _ACCESSES) and not any(i.op in COSTLY for i in inner):
        return 1
    lanes = target.lanes * (_WIDEST_REDUCTION // 2 if rows else 1)
    if isinstance(extent, int):
        if rows and extent % (2 * lanes) == 0 and extent >= 4 * lanes and target.registers > 16:
            lanes *= 2
        while lanes >= 2 * extent and lanes > 1:
            lanes //= 2
    return lanes
