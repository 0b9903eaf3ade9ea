"""Rounds floats to bytes, with saturation."""

from irc.backends.cpu.codegen import Value, f32, i16, i32, joined, u8
from irc.backends.cpu.program.levels import TOP_LEVEL

_X86 = {
    4: ("sse2.cvtps2dq", "sse2.packssdw.128", "sse2.packuswb.128"),
    8: ("avx.cvt.ps2dq.256", "avx2.packssdw", "avx2.packuswb"),
    16: ("avx512.mask.cvtps2dq.512", "avx512.packssdw.512", "avx512.packuswb.512"),
}


def quantized(steps: Value, zero: Value) -> Value:
    """roundeven(steps) + zero as a u8. NaN gives 0."""
    b, count = steps.b, max(steps.lanes, zero.lanes)
    steps, lanes = steps.splat(count), min(count, b.target.lanes)
    if not b.target.is_x86 or lanes < 4 or count > 4 * lanes:
        inside = b.value(-TOP_LEVEL, f32).at_least(steps).at_most(TOP_LEVEL)
        return (b.intrinsic("roundeven", inside) + zero).at_least(0).at_most(TOP_LEVEL).cast(i32).cast(u8)
    # What is NaN or out of range converts to the lowest integer, and packing saturates.
    convert, to_words, to_bytes = (f"llvm.x86.{name}" for name in _X86[lanes])
    every_lane = [b.value(0, i32.vector(lanes)), b.value(-1, i16), b.value(4, i32)] if lanes == 16 else []
    parts = steps.at_most(TOP_LEVEL).split(lanes)
    levels = joined([b.call(convert, i32.vector(lanes), part, *every_lane) for part in parts]) + zero.cast(
        i32
    )
    four = levels.split(lanes) * (4 // len(parts))
    halves = [b.call(to_words, i16.vector(2 * lanes), *pair) for pair in (four[:2], four[2:])]
    packed = b.call(to_bytes, u8.vector(4 * lanes), *halves).bitcast(i32)
    # Each 128 bits were packed on their own, and hold four bytes of each vector.
    order = [4 * quarter + vector for vector in range(4) for quarter in range(lanes // 4)]
    return packed.shuffle(order[: count // 4]).bitcast(u8)
