import re

import pytest

from irc.backends.cpu import kernels
from irc.backends.cpu.kernels import integer
from irc.backends.cpu.kernels.arithmetic import Arithmetic, Vnni
from irc.backends.cpu.kernels.microkernel import Microkernel, Tile
from irc.backends.cpu.program.operations import Attend, Window
from irc.backends.cpu.target import named_target
from tests.backends.cpu.kernels.harness import Residual, assembly_of

ARM = named_target("aarch64")


@pytest.mark.parametrize(
    ("kernel", "instruction"),
    [
        (kernels.Gemm(ARM, 70, 19, Residual()), "fmla"),
        (integer.IntegerConvolution(ARM, 70, 19, Window((3, 3)), has_weight_offsets=True), "mla"),
        (integer.IntegerDepthwiseConvolution(ARM, 6, Window((3, 3))), "mla"),
        (integer.IntegerMatMul(ARM), "mla"),
        (kernels.MatMul(ARM, True), "fmla"),
        (kernels.Attention(ARM, Attend(8, 6, "boolean")), "fmla"),
        (kernels.convolution(ARM, 3, 16, Window((3, 3), (2, 2))), "fmla"),
        (kernels.convolution(ARM, 16, 16, Window((3, 3))), "fmla"),
        (kernels.convolution(ARM, 8, 8, Window((3, 3)), 8), "fmla"),
        (kernels.TransposedConvolution(ARM, 8, 2, Window((2, 2), (2, 2))), "fmla"),
        (kernels.Pooling(ARM, 6, Window((2, 2)), "average"), "fadd"),
        (kernels.Recurrence(ARM, "lstm", 4), "fmla"),
    ],
)
def test_compiles_to_vector_code_for_aarch64(kernel, instruction):
    assert re.search(rf"\b{instruction}(\s+v\d+)?\.4s", assembly_of(kernel, ARM))


def test_bytes_take_the_dot_instruction_of_arm():
    target = named_target("aarch64dot")
    for kernel in (
        integer.IntegerConvolution(target, 70, 19, Window((3, 3)), has_weight_offsets=True),
        integer.IntegerDepthwiseConvolution(target, 6, Window((3, 3))),
        integer.IntegerMatMul(target, transpose_b=True),
    ):
        assert "sdot" in assembly_of(kernel, target)


@pytest.mark.parametrize(
    ("name", "arithmetic", "vectors", "strided", "instruction"),
    [
        ("avx512", Arithmetic, 4, False, "vfmadd"),
        ("avx512", Arithmetic, 4, True, "vfmadd"),
        ("avx512", Arithmetic, 3, False, "vfmadd"),
        ("avx512vnni", Vnni, 4, False, "vpdpbusd"),
        ("avx2", Arithmetic, 2, False, "vfmadd"),
        ("avx2", Arithmetic, 3, False, "vfmadd"),
    ],
)
def test_the_inner_loops_stay_in_registers(name, arithmetic, vectors, strided, instruction):
    target = named_target(name)
    tile = Tile(arithmetic(target), vectors)
    blocks = re.split(r"\n\S+:", assembly_of(Microkernel(tile, strided, streams=not strided), target))
    loops = [block.split("\tj")[0] for block in blocks if instruction in block]
    assert sorted(loop.count(instruction) // vectors for loop in loops) == list(range(1, tile.rows + 1))
    assert not [loop for loop in loops if re.search(r"%rsp|vmov\w+\s+%.mm", loop)]
