import numpy as np
import pytest

from irc.backends.cpu.kernels.coded import CodedGemm, CodedLookup, RowRounding
from irc.backends.cpu.program.coding import CodedMatrix, CodeLayout, Coding, RoundRows
from irc.backends.cpu.target import named_target
from tests.backends.cpu.kernels.harness import (
    Residual,
    assembly_of,
    assert_close,
    blank,
    floats,
    packed,
    run,
    runnable,
    widened,
)

TABLE = np.linspace(-1, 1, 16, dtype=np.float32) ** 3
CASES = {
    "4 bits": (Coding(4, 32, zero=8, scales="f32"), 1400, 70),
    "8 bits with zero points": (Coding(8, 64, zero=128, zeros="u8", scales="f16"), 150, 48),
    "2 bits": (Coding(2, 16, zero=2, zeros="f32", scales="f32"), 48, 133),
}
every_dot = runnable("sse2", "avx2", "avxvnni", "avx512", "avx512vnni", "aarch64", "aarch64dot")


def sample(rng, coding, depth, columns):
    """A matrix, what its packer takes, and its values as [depth, columns]."""
    grid, top = (columns, -(-depth // coding.block)), (1 << coding.bits) - 1
    codes = rng.integers(0, top + 1, (columns, depth), np.uint8)
    codes[0] = top  # With a row of equal inputs, this gives the largest sum.
    scales = floats(rng, *grid).astype(np.float16).astype(np.float32)
    zeros = rng.integers(0, top + 1, grid) + 0.25 * (coding.zeros == "f32") if coding.zeros else None
    cells = np.arange(depth) // coding.block
    levels = TABLE[codes] if coding.table else codes.astype(float)
    values = (levels - (coding.zero if zeros is None else zeros[:, cells])) * scales[:, cells]
    matrix = CodedMatrix(coding, depth, columns, CodeLayout(f"u{coding.bits}", (depth, 1), 1, False))
    return matrix, (codes, scales, zeros), values.T


def rounded(target, matrix, a):
    coding = matrix.coding
    kernel = RowRounding(target, RoundRows(matrix.depth, coding.span, coding.bits, coding.zero))
    out = np.zeros((len(a), kernel.operation.row_bytes), np.uint8)
    return run(kernel, kernel.plan(2, len(a), a.shape[1]), a, out)[1]


def product(target, matrix, weights, a, is_rounded):
    kernel, columns = CodedGemm(target, matrix, is_rounded), matrix.columns
    left = rounded(target, matrix, a) if is_rounded else a
    plan = kernel.plan(2, len(a), (left.shape[1], columns))
    return run(kernel, plan, left, packed(kernel.packer, *weights), blank(len(a), columns))[2]


@every_dot
@pytest.mark.parametrize("case", CASES)
def test_inputs_that_rounding_keeps_give_the_exact_product(target, case):
    rng = np.random.default_rng(0)
    matrix, weights, values = sample(rng, *CASES[case])
    for rows in (1, 4, 5, 23):
        levels = rng.integers(-127, 128, (rows, matrix.depth))
        levels[:, :: matrix.coding.span], levels[0] = 127, -127
        steps = 2.0 ** rng.integers(-3, 3, (rows, matrix.spans)).repeat(matrix.coding.span, 1)
        a = (levels * steps[:, : matrix.depth]).astype(np.float32)
        assert_close(product(target, matrix, weights, a, True), a @ values)


@runnable("avx512vnni", "avx2", "aarch64dot")
def test_rounding_loses_half_a_step_at_most_and_keeps_zeros_and_nan(target):
    rng = np.random.default_rng(0)
    matrix, weights, values = sample(rng, *CASES["4 bits"])
    a = floats(rng, 9, matrix.depth) * np.float32([[1], [1e-30], [1e25], [0], [1], [1], [1e-42], [1], [1]])
    a[4, 77], a[5, 1399] = np.nan, np.inf
    found, usual = product(target, matrix, weights, a, True), [0, 1, 2, 3, 7, 8]
    half_steps = np.abs(a[usual]).max(1, keepdims=True) / 254
    assert (np.abs(found[usual] - a[usual] @ values) <= half_steps * np.abs(values).sum(0)).all()
    assert not np.isfinite(found[4:6]).any()
    assert np.abs(found[6]).max() < 1e-35


@runnable("sse2", "avx2", "avx512", "aarch64")
@pytest.mark.parametrize(
    "case", [*CASES.values(), (Coding(4, 64, None, TABLE.tobytes(), scales="f32"), 70, 16)]
)
def test_exact_products_and_lookups(target, case):
    rng = np.random.default_rng(0)
    matrix, weights, values = sample(rng, *case)
    kernel, lookup = CodedGemm(target, matrix, False, Residual()), CodedLookup(target, matrix)
    strips = packed(kernel.packer, *weights)
    for rows in (1, 2, 3, 23):
        a, out = floats(rng, rows, matrix.depth), blank(rows, matrix.columns + 3)
        operands, expected = Residual.sample(rng, a @ values)
        plan = kernel.plan(2, rows, (matrix.depth + 1, matrix.columns + 3, matrix.columns))
        assert_close(run(kernel, plan, widened(a, 1), strips, out, *operands)[2], widened(expected, 3))
    picks = rng.permutation(matrix.columns)
    found = run(lookup, lookup.plan(2, len(picks)), picks, strips, blank(len(picks), matrix.depth))[2]
    np.testing.assert_array_equal(found, values.T[picks].astype(np.float32))


@pytest.mark.parametrize(("name", "instruction"), [("aarch64dot", "sdot"), ("aarch64", "mla")])
def test_arm_multiplies_in_vectors(name, instruction):
    matrix, *_ = sample(np.random.default_rng(0), *CASES["4 bits"])
    assert instruction in assembly_of(CodedGemm(named_target(name), matrix, True), named_target(name))
