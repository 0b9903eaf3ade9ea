"""A backend for a device that multiplies matrices and adds, for which numpy stands in.

irc-opt model.onnx --plugin examples/numpy_backend.py --split toy,cpu
irc-run model.onnx --plugin examples/numpy_backend.py --backend toy,cpu
"""

import numpy as np

import irc
from irc import ops


def multiply(node, a, b):
    return (a.mT if node.transpose_a else a) @ (b.mT if node.transpose_b else b)


KERNELS = {
    ops.MatMul: multiply,
    ops.Add: lambda node, a, b: a + b,
    ops.Multiply: lambda node, a, b: a * b,
    ops.Relu: lambda node, x: np.maximum(x, 0),
    ops.Constant: lambda node: node.value,
}


class Toy(irc.Backend):
    name = "toy"

    def accepts(self, node):
        if isinstance(node, ops.MatMul) and not all((value.rank or 0) > 1 for value in node.inputs):
            return False
        return type(node) in KERNELS and node.output().element_type is irc.f32

    def compile(self, function):
        steps = [node for node in function.ordered_ops() if type(node) in KERNELS]

        def run(arrays):
            values = {port.output(): array for port, array in zip(function.parameters, arrays, strict=True)}
            for node in steps:
                values[node.output()] = KERNELS[type(node)](node, *map(values.get, node.inputs))
            return [values[result.value] for result in function.results]

        return run


if __name__ == "__main__":
    from irc.testing import onnx_suite

    print(onnx_suite(Toy))
