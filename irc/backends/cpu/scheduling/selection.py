"""Picks the kernel for each step, and with it the layout of its weights."""

from collections.abc import Sequence
from typing import Any

from attrs import astuple, frozen

from irc.backends.cpu import kernels
from irc.backends.cpu.loops.code import Argument, Instruction
from irc.backends.cpu.loops.kernel import LoopKernel
from irc.backends.cpu.loops.nest import loop_nest
from irc.backends.cpu.options import Options
from irc.backends.cpu.program import coding, operations
from irc.backends.cpu.program.buffers import Address, Buffer, Packing
from irc.backends.cpu.program.operations import Operation
from irc.backends.cpu.program.sizes import Size, nominal, product
from irc.backends.cpu.program.steps import Invoke, KernelStep, LoopNest, Producer
from irc.backends.cpu.program.terms import Op
from irc.backends.cpu.scheduling.epilogues import FusedProducer
from irc.backends.cpu.scheduling.launches import Launch
from irc.backends.cpu.target import Target
from irc.core.element_type import Array, u8

_PLAIN_KERNELS: dict[type[Operation], Any] = {
    operations.MultiplyBatches: kernels.MatMul,
    operations.Pool: kernels.Pooling,
    operations.MergeParts: kernels.AttentionMerge,
    operations.Rank: kernels.Ranking,
    operations.Suppress: kernels.Suppression,
    operations.WalkTrees: kernels.Forest,
    operations.Recur: kernels.Recurrence,
}
"""Those that take the target, and then the fields of their operation."""


@frozen
class Selector:
    target: Target
    options: Options

    def launch(self, step: KernelStep) -> Launch:
        if isinstance(step, LoopNest):
            launch = self._loop(step)
        elif isinstance(step, Producer):
            launch = self._producer(step)
        else:
            assert isinstance(step, Invoke)
            first, *rest = step.addresses
            packed = [self._packed(step.operation, step.weights)] if step.weights else []
            kernel, addresses = self._kernel(step.operation), [first, *packed, *rest]
            launch = Launch(kernel, addresses, step.arguments, step.outputs, step.elements, step.flops)
        launch.labels = step.labels
        return launch

    def _kernel(self, operation: Operation, epilogue: kernels.Epilogue | None = None) -> Any:
        target, bf16 = self.target, self.options.precision == "bf16"
        match operation:
            case operations.Multiply(depth, columns, may_narrow):
                return kernels.Gemm(target, depth, columns, epilogue, bf16 and may_narrow)
            case operations.Convolve(channels, outputs, window, groups, pixels, tolerates_noise):
                winograd = self.options.winograd and tolerates_noise
                return kernels.convolution(
                    target, channels, outputs, window, groups, epilogue, bf16, winograd, pixels
                )
            case operations.ConvolveTransposed(channels, outputs, window, groups):
                return kernels.TransposedConvolution(target, channels, outputs, window, groups, epilogue)
            case operations.Attend():
                return kernels.Attention(target, operation)
        if type(operation) in _PLAIN_KERNELS:
            return _PLAIN_KERNELS[type(operation)](target, *astuple(operation, recurse=False))
        return self._quantized_kernel(operation, epilogue)

    def _quantized_kernel(self, operation: Operation, epilogue: kernels.Epilogue | None) -> Any:
        """These are imported only now, so that other models start sooner."""
        from irc.backends.cpu.kernels import coded, integer

        target, fields = self.target, astuple(operation, recurse=False)
        match operation:
            case operations.ConvolveIntegers(channels, outputs, window, groups, is_transposed, has_offsets):
                return integer.IntegerConvolution(
                    target, channels, outputs, window, groups, is_transposed, has_offsets, epilogue
                )
            case operations.ConvolveBytesDepthwise(channels, window, has_offsets):
                return integer.IntegerDepthwiseConvolution(target, channels, window, has_offsets, epilogue)
            case operations.MultiplyIntegerBatches():
                return integer.IntegerMatMul(target, *fields)
            case coding.MultiplyCoded(matrix, is_rounded):
                return coded.CodedGemm(target, matrix, is_rounded, epilogue)
            case coding.RoundRows():
                return coded.RowRounding(target, operation)
            case coding.LookUpCoded():
                return coded.CodedLookup(target, *fields)
        raise NotImplementedError(f"there is no kernel for {operation}")

    def _packed(self, operation: Operation, weights: tuple[Array | None, ...]) -> Address:
        """The layout does not depend on the epilogue, so variants of a program can share it."""
        kernel = self._kernel(operation)
        packer = getattr(kernel, "packer", kernel)
        return Address(Buffer(u8, (packer.packed_bytes,), Packing(packer, weights)))

    def _producer(self, step: Producer) -> Launch:
        epilogue, operands = (step.epilogue, step.operands) if isinstance(step, FusedProducer) else (None, ())
        kinds = epilogue.operands if epilogue else ()
        full = [operand for operand, kind in zip(operands, kinds, strict=True) if kind == "full"]
        result, packed = step.result, self._packed(step.operation, step.weights)
        addresses = [step.source.start, packed, result.start, *step.extras, *(m.start for m in operands)]
        arguments = *step.arguments, tuple(matrix.stride for matrix in (step.source, result, *full))
        in_step = [
            m.start.buffer for m in full if (m.start.offset, m.stride) == (result.start.offset, result.stride)
        ]
        spare = [
            buffer
            for buffer in in_step
            if step.reads.count(buffer) == 1 and buffer.type is result.start.buffer.type
        ]
        kernel = self._kernel(step.operation, epilogue)
        return Launch(kernel, addresses, arguments, step.writes, step.rows, step.flops, spare)

    def _loop(self, nest: LoopNest) -> Launch:
        kernel, buffers, sizes = loop_nest(nest.shape, nest.order, nest.rows, nest.stores, self.target)
        elements = product(size for axis, size in enumerate(nest.shape) if axis not in nest.rows)
        launch = self._transposition(nest, kernel, sizes) or Launch(
            kernel, list(map(Address, buffers)), tuple(sizes), nest.writes, elements, 0, _read_in_step(nest)
        )
        launch.positions = product(nest.shape)
        return launch

    def _transposition(self, nest: LoopNest, loop: LoopKernel, sizes: Sequence[Size]) -> Launch | None:
        """For a plain copy whose two innermost axes swap, and are not too short for vectors."""
        [store, *others], count = nest.stores, len(loop.extents)
        if others or nest.rows or nest.loads != list(store.args[1:]) or not nest.loads[0].is_affine:
            return None
        if (
            count not in (2, 3)
            or store.type.bitwidth != 32
            or min(map(nominal, sizes[count - 2 : count])) < 8
        ):
            return None

        def resolved(access: Instruction) -> list[Size]:
            coordinate = loop.code[access.args[0]]
            numbers = (coordinate.offset, *[0] * (3 - count), *coordinate.strides)
            return [sizes[count + n.number] if isinstance(n, Argument) else n for n in numbers]

        source, result = (resolved(access) for access in loop.code if access.op in (Op.LOAD, Op.STORE))
        if (source[2], result[3]) != (1, 1):
            return None
        matrices, columns, rows = [1, *sizes[:count]][-3:]
        addresses = [Address(nest.loads[0].buffer, source[0]), Address(store.buffer, result[0])]
        arguments = matrices, rows, columns, (source[1], source[3]), (result[1], result[2])
        return Launch(
            kernels.Transposition(self.target), addresses, arguments, nest.writes, product(nest.shape)
        )


def _read_in_step(nest: LoopNest) -> list[Buffer]:
    """The inputs of which each element is read only to make the output's element at the same address."""
    [store, *others] = nest.stores
    if others or nest.rows or not store.is_affine:
        return []
    elsewhere = [load.buffer for load in nest.loads if not load.is_affine or load.place != store.place]
    return [b for b in nest.reads if b not in elsewhere and b.type.bitwidth == store.type.bitwidth]
