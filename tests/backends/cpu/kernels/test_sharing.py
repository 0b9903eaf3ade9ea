"""Layers that differ only in their sizes are compiled once."""

import pytest

from irc.backends.cpu.codegen import define
from irc.backends.cpu.codegen.builder import closure
from irc.backends.cpu.kernels import Gemm, convolution
from irc.backends.cpu.program.operations import Window
from irc.backends.cpu.target import named_target

TARGET = named_target("avx512")
LAYERS = {
    "product": lambda size: Gemm(TARGET, size, 4 * size),
    "strided": lambda size: convolution(TARGET, size, 2 * size, Window((3, 3), strides=(2, 2))),
    "depthwise": lambda size: convolution(TARGET, size, size, Window((5, 5)), groups=size),
    "winograd": lambda size: convolution(TARGET, size, 2 * size, Window((3, 3)), pixels=28 * 28),
    "dilated": lambda size: convolution(TARGET, size, 256, Window((1, 3), dilations=(1, size // 64))),
}


def functions(layer):
    return {each.name for each in closure([define(layer, TARGET)]) if not each.is_stub}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_a_wider_layer_needs_only_stubs(layer):
    narrow, wide = layer(192), layer(256)
    assert define(narrow, TARGET).name != define(wide, TARGET).name
    assert functions(narrow) == functions(wide) != set()
