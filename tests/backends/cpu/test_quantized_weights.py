"""Products and lookups on weights that stay quantized, or in 16 bits."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.element_type import ElementType
from irc.reference import packing
from tests.backends.cpu.checking import check, graph, weights

ROWS = [{"m": m} for m in (1, 3, 40, 0)]


def codes(name, *shape):
    kind = ElementType.of(name)
    values = np.random.default_rng(0).integers(kind.range[0], kind.range[1] + 1, shape)
    if kind.bitwidth >= 8:
        return ops.Constant(values.astype(kind.dtype)).output()
    fields = (values.ravel() % (1 << kind.bitwidth)).astype(np.uint8)
    return ops.UnpackBits(packing.pack(fields, kind.bitwidth), kind, shape).output()


def dequantized(*shape):
    return ops.DequantizeLinear(codes("i8", *shape), weights(shape[0]), axis=0)


def in_blocks(name="u4", columns=80, depth=96, block=32, **attributes):
    grid = columns, -(-depth // block)
    zeros = codes(name, *grid)
    return ops.DequantizeLinear(codes(name, columns, depth), weights(*grid), zeros, 1, block, **attributes)


def decompressed(name):
    """As OpenVINO spells it."""
    levels = ops.Convert(codes(name, 80, 3, 32), irc.f32) - weights(80, 3, 1, seed=1)
    return ops.Reshape(levels * weights(80, 3, 1), [80, 96])


def looked_up():
    levels = ops.Gather(packing.NF4_VALUES, ops.Convert(codes("u4", 80, 3, 32), irc.i32), 0)
    return ops.Reshape(levels * weights(80, 3, 1), [80, 96])


SPELLINGS = {
    "2 bits": lambda: in_blocks("u2", block=16),
    "4 bits, signed, with a short last block": lambda: in_blocks("i4", block=64),
    "16-bit integers": lambda: ops.DequantizeLinear(codes("i16", 80, 96), weights(80) / 999, axis=0),
    "by channel": lambda: dequantized(80, 96),
    "float zero points": lambda: decompressed("u4"),
    "nf4": looked_up,
    "f16": lambda: ops.Convert(weights(80, 96).astype(np.float16), irc.f32),
    "bf16": lambda: ops.Convert(weights(80, 96).astype(irc.bf16.dtype), irc.f32),
    "8-bit floats": lambda: ops.DequantizeLinear(
        weights(80, 96).astype(ElementType.of("f8e4m3").dtype), np.float32(3)
    ),
}


def kernels(rows):
    return {row.kernel for row in rows}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_multiplied_and_looked_up_as_it_is_stored(spelling):
    def build(x="f32[m, 96]", picks="i32[m]"):
        matrix = SPELLINGS[spelling]()
        return [ops.Relu(ops.MatMul(x, matrix, transpose_b=True) + weights(80)), ops.Gather(matrix, picks, 0)]

    assert {"CodedGemm", "CodedLookup"} <= kernels(check(build, ROWS, level=1))


@pytest.mark.parametrize("block", [2, 12])
def test_other_blocks_are_expanded_once(block):
    rows = check(lambda x="f32[m, 96]": ops.MatMul(x, in_blocks(block=block), transpose_b=True), ROWS)
    assert kernels(rows) == {"Gemm"}


def test_packed_weights_reach_any_op():
    check(lambda x="f32[m, 1, 96]": ops.Maximum(x, in_blocks()), ROWS)
    check(lambda x="f32[1, 8, 9, 9]": ops.Convolution(x, ops.Reshape(in_blocks(), [960, 8, 1, 1])), [{}])


def test_a_convolution_with_quantized_filters_is_native():
    check(lambda x="f32[1, 8, 9, 9]": ops.Convolution(x, dequantized(16, 8, 1, 1)), [{}])


@pytest.mark.parametrize(
    ("level", "asked", "rounds"),
    [
        (4, None, True),
        (0, None, False),
        (None, None, True),
        (None, False, False),
        (4, False, False),
        (0, True, True),
    ],
)
def test_activations_are_rounded_where_the_file_or_the_user_says_so(level, asked, rounds):
    def build(x="f32[m, 96]"):
        scales = weights(3, 80)
        return x @ ops.DequantizeLinear(codes("i4", 96, 80), scales, None, 0, 32, accuracy_level=level)

    rows = check(build, ROWS, 2e-2 if rounds else 1e-5, round_activations=asked)
    assert ("RowRounding" in kernels(rows)) == rounds


def test_products_with_one_input_round_it_once():
    def build(x="f32[m, 96]"):
        return [ops.MatMul(x, in_blocks(columns=n, accuracy_level=4), transpose_b=True) for n in (64, 80)]

    assert [row.kernel for row in check(build, ROWS, 2e-2)].count("RowRounding") == 1


def test_a_lookup_checks_its_indices():
    run = irc.compile(graph(lambda picks="i64[m]": ops.Gather(in_blocks(), picks, 0)))
    with pytest.raises(irc.IrcError, match="out of range"):
        run([np.array([0, 80])])


@pytest.mark.parametrize("name", ["u4", "i8"])
def test_tied_weights_are_held_once_and_stay_narrow(name, tmp_path):
    def build(picks="i64[m]"):
        table = in_blocks(name, 4096, 1024, 128)
        return ops.MatMul(ops.Gather(table, picks, 0), table, transpose_b=True)

    irc.compile(graph(build)).save(path := tmp_path / "tied.ircx")
    assert path.stat().st_size < 1.2 * 4096 * 1024 * ElementType.of(name).bitwidth / 8


@pytest.mark.parametrize("spelling", ["2 bits", "by channel", "f16"])
def test_weights_that_branches_share_stay_narrow(spelling):
    def branch(finish):
        return graph(lambda x="f32[m, 96]", w="f32[80, 96]": finish(ops.MatMul(x, w, transpose_b=True)))

    def build(x="f32[m, 96]", flag="boolean[]"):
        return ops.If(flag, [x, SPELLINGS[spelling]()], branch(ops.Relu), branch(ops.Abs))

    assert kernels(check(build, ROWS)) == {"CodedGemm"}


def random_matrix(rng):
    """Weights of [depth, columns] in a random spelling."""
    name, shape = (
        rng.choice(["u2", "i2", "u4", "i4", "u8", "i8", "u16"]),
        tuple(map(int, rng.integers(65, 200, 2))),
    )
    axis, block = int(rng.integers(2)), int(rng.choice([-1, 0, 8, 16, 24, 32, 48, 128]))
    grid = () if block < 0 else (shape[axis],)
    if block > 0:
        grid = tuple(-(-size // block) if at == axis else size for at, size in enumerate(shape))
    scales = (weights(*grid) / (1 << int(name[1:]))).astype(rng.choice([np.float16, np.float32]))
    zeros = codes(name, *grid) if rng.random() < 0.6 else None
    matrix = ops.DequantizeLinear(
        codes(name, *shape), scales, zeros, axis, max(block, 0), output_type=irc.f32
    )
    return (
        ops.Transpose(matrix, [1, 0]) if (axis == 1 and block > 0) or rng.random() < 0.2 else matrix
    ).output()


@pytest.mark.parametrize("seed", range(6))
def test_random_spellings(seed):
    rng = np.random.default_rng(seed)
    rounds = bool(rng.integers(2))

    def build(x="f32[n, m, 200]", picks="i64[m, n]"):
        matrix = random_matrix(rng)
        rows = x[..., : matrix.shape[0]]
        return [rows @ matrix, rows[0, 0] @ matrix, ops.Gather(matrix, picks, 0)]

    check(build, tolerance=2e-2 if rounds else 1e-5, round_activations=rounds)
