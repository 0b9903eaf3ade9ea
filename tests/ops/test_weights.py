"""`quantized_weights`, against numpy's own reading of each spelling."""

import math
import random
import tracemalloc

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.element_type import f4e2m1, f8e4m3, i2, u2
from irc.core.evaluator import evaluate_outputs
from irc.ops import quantized_weights
from tests.oracles import check, floats, integers


def stored_codes(kind, shape, seed=0, high_first=False):
    """Random codes as a value, and as an array."""
    bits = kind.bitwidth
    fields = integers(math.prod(shape), low=0, high=min(1 << bits, 120), dtype=np.uint8, seed=seed)
    fields = fields * 2 if kind.is_integer and bits == 8 else fields
    array = fields.view(kind.dtype).reshape(shape)
    if bits == 8:
        return ops.Constant(array).output(), array
    stream = np.unpackbits(fields[:, None], 1, bits, "little")
    order = "big" if high_first else "little"
    stored = np.packbits(stream[:, ::-1] if high_first else stream, bitorder=order)
    return ops.UnpackBits(stored, kind, shape, high_first).output(), array


@pytest.mark.parametrize("kind", [u2, i2, irc.u4, irc.i4, f4e2m1])
@pytest.mark.parametrize("high_first", [False, True])
def test_unpacking(kind, high_first):
    value, array = stored_codes(kind, (7, 5), high_first=high_first)
    check(ops.UnpackBits, [value.node.stored], value.node.attributes, [array])


def random_shape(count, pick):
    shape = []
    for _ in range(pick([0, 1, 2])):
        shape.append(pick([size for size in range(1, count + 1) if count % size == 0]))
        count //= shape[-1]
    return [*shape, count]


def rearranged(value, array, pick):
    match pick(["reshape", "reshape", "transpose", "crop", "none"]):
        case "reshape":
            shape = random_shape(array.size, pick)
            return ops.Reshape(value, shape).output(), array.reshape(shape)
        case "transpose":
            order = np.roll(np.arange(array.ndim), pick([1, 2])).tolist()
            return ops.Transpose(value, order).output(), array.transpose(order)
        case "crop":
            stop = max(array.shape[-1] - 1, 1)
            return ops.Slice(value, [0], [stop], [1], [-1]).output(), array[..., :stop]
    return value, array


def random_weights(seed):
    pick = random.Random(seed).choice
    kind = pick([u2, i2, irc.u4, irc.i4, irc.u8, irc.i8, f4e2m1, f8e4m3])
    value, array = stored_codes(
        kind, pick([(12, 8), (4, 3, 8), (5, 9), (6, 2, 2, 3)]), seed, pick([False, True])
    )
    value, array = rearranged(value, array.astype(np.float32), pick)
    if pick([False, True]):
        axis, block = pick(range(array.ndim)), pick([1, 2, 4, 5])
        grid = [-(-size // block) if a == axis else size for a, size in enumerate(array.shape)]
        scales, (zero, zeros) = floats(*grid), stored_codes(kind, tuple(grid), seed + 1)
        value = ops.DequantizeLinear(value, scales, zero, axis, block).output()
        cells = np.arange(array.shape[axis]) // block
        array = (array - zeros.astype(np.float32).take(cells, axis)) * scales.take(cells, axis)
    else:
        value = ops.Convert(value, irc.f32).output()
        if kind.kind == "unsigned" and pick([False, True]):
            table = floats(1 << kind.bitwidth)
            value = ops.Gather(table, ops.Convert(value.node.data, irc.i32), 0).output()
            array = table[array.astype(int)]
        for step in (pick([np.subtract, np.add]), np.multiply, np.multiply)[pick([0, 1]) : pick([2, 3])]:
            operand = floats(*(pick([1, size]) for size in array.shape), seed=seed)
            op = {np.subtract: ops.Subtract, np.add: ops.Add, np.multiply: ops.Multiply}[step]
            value, array = rearranged(op(value, operand).output(), step(array, operand), pick)
    return rearranged(value, array, pick)


def needs_a_copy(value):
    """Does a Reshape follow an op that leaves the codes out of order?"""
    kinds, node = [], value.node
    while node.inputs:
        kinds.append(type(node))
        node = node.inputs[isinstance(node, ops.Gather)].node
    return ops.Reshape in kinds and {ops.Transpose, ops.Slice} & set(kinds[kinds.index(ops.Reshape) :])


def test_random_spellings():
    for seed in range(400):
        value, expected = random_weights(seed)
        np.testing.assert_allclose(evaluate_outputs([value], {})[0], expected, 1e-5, 1e-6)
        if (found := quantized_weights(value)) is None:
            assert needs_a_copy(value), seed
            continue
        assert found.shape == expected.shape
        for rows in (slice(0, None), slice(1, 4), slice(3, 3)):
            np.testing.assert_allclose(found.values(rows.start, rows.stop), expected[rows], 1e-5, 1e-6)
        for axis, size in enumerate(found.scales.shape):
            whole = found.shape[axis]
            assert size in ([-(-whole // found.block_size)] if axis == found.axis else [1, whole])


def chain(codes, scales):
    """As OpenVINO has it."""
    levels = ops.Convert(codes, irc.f16).output() - ops.Convert(np.array(8, irc.u4.dtype), irc.f16)
    return ops.Convert(ops.Reshape(levels * scales, [len(scales), -1]), irc.f32).output()


def test_the_record_has_what_the_file_has():
    (codes, array), scales = stored_codes(irc.u4, (6, 4, 32)), floats(6, 4, 1).astype(np.float16)
    found = quantized_weights(chain(codes, scales))
    assert (found.shape, found.bits, found.axis, found.block_size) == ((6, 128), 4, 1, 32)
    assert found.scales.dtype == np.float16
    assert np.array_equal(found.scales, scales[..., 0]) and np.array_equal(
        found.zero_points, np.full((6, 4), 8)
    )
    assert np.array_equal(found.codes(2, 4), array.reshape(6, 128)[2:4].astype(np.uint8))
    assert (found.transposed().axis, found.rounding) == (0, "never")


def test_tied_weights_have_one_identity():
    (codes, _), scales = stored_codes(irc.u4, (6, 64)), floats(6, 2)
    table = ops.DequantizeLinear(codes, scales, axis=1, block_size=32).output()
    again = ops.UnpackBits(ops.Reshape(codes.node.data, [6, 2, 16]), irc.u4, (6, 64))
    head = ops.Transpose(ops.DequantizeLinear(again, scales.copy(), axis=1, block_size=32), [1, 0]).output()
    assert quantized_weights(head).transposed().identity == quantized_weights(table).identity
    other = ops.DequantizeLinear(codes, scales * 2, axis=1, block_size=32).output()
    assert quantized_weights(other).identity != quantized_weights(table).identity


@pytest.mark.parametrize("kind", [irc.f16, irc.bf16])
def test_half_precision(kind):
    array = floats(9, 8).astype(kind.dtype)
    found = quantized_weights(ops.Convert(array, irc.f32).output())
    assert (found.bits, found.scales, found.zero_points, found.table) == (16, None, None, None)
    assert found.codes().dtype == array.dtype and np.array_equal(found.codes(1, 3), array[1:3])


def test_what_is_no_quantized_weight():
    (codes, _), fed = stored_codes(irc.i8, (4, 4)), ops.Parameter(irc.f32, [4, 1])
    levels = ops.Convert(codes, irc.f32).output()
    wrapped = ops.Convert(ops.Convert(codes, irc.u8), irc.f32)
    for value in (ops.Constant(floats(4, 4)), codes, levels * fed, levels * 2 + 1, levels * levels, wrapped):
        assert quantized_weights(value.output()) is None


@pytest.mark.parametrize(
    ("scales", "attributes", "rounding"),
    [
        ((2, 8), {"axis": 0, "block_size": 32}, "default"),
        ((8,), {"axis": 1}, "default"),
        ((), {}, "default"),
        ((64,), {"axis": 0}, "never"),
        ((8, 8), {"axis": 0, "block_size": 8}, "never"),
        ((64, 1), {"axis": 1, "block_size": 32}, "never"),
        ((64, 1), {"axis": 1, "block_size": 32, "accuracy_level": 4}, "allowed"),
        ((2, 8), {"axis": 0, "block_size": 32, "accuracy_level": 0}, "never"),
    ],
)
def test_rounding_of_activations(scales, attributes, rounding):
    weights = ops.DequantizeLinear(
        stored_codes(irc.i4, (64, 8))[0], np.ones(scales, np.float32), **attributes
    )
    assert quantized_weights(weights.output()).rounding == rounding


def product_of_packed(spelling):
    x, (codes, _) = ops.Parameter(irc.f32, [1, 1024]), stored_codes(irc.u4, (2048, 8, 128))
    if spelling == "chain":
        product = ops.MatMul(x, chain(codes, floats(2048, 8, 1).astype(np.float16)), transpose_b=True)
    else:
        codes = ops.UnpackBits(codes.node.data, irc.i4, (1024, 2048))
        product = ops.MatMul(x, ops.DequantizeLinear(codes, floats(8, 2048), axis=0, block_size=128))
    return irc.Function([product.output() * 0.5 + 1], [x])


@pytest.mark.parametrize("spelling", ["chain", "blocks"])
@pytest.mark.parametrize("suffix", [".onnx", ".xml", ".irc"])
def test_weights_are_never_expanded(spelling, suffix, tmp_path):
    function, path, feed = product_of_packed(spelling), tmp_path / f"model{suffix}", [floats(1, 1024)]
    expected, packed_size = irc.compile(function, backend="interpreter")(feed)[0], 1 << 20
    irc.save(function, path)
    irc.load(path)  # The first time imports modules.
    tracemalloc.start()
    irc.optimize(function := irc.load(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.9 * packed_size
    irc.save(function, path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.1 * packed_size
    function = irc.load(path)
    irc.optimize(function)
    [product] = (node for node in function.ordered_ops() if isinstance(node, ops.MatMul))
    assert (quantized_weights(product.b).bits, quantized_weights(product.b).block_size) == (4, 128)
    np.testing.assert_allclose(irc.compile(function, backend="interpreter")(feed)[0], expected, atol=0.2)
