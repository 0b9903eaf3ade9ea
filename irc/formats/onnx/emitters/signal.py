"""Fourier transforms. ONNX transforms one axis at a time, and gives real data a last axis of size 1."""

from irc import ops
from irc.core import element_type as et
from irc.core.output import Output
from irc.formats.onnx.emitters.common import rank_of, reshaped, transposed
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter
from irc.ops.signal.fourier import Fourier


@emitter(ops.DFT, ops.IDFT, ops.RDFT, ops.IRDFT)
def fourier(g: Builder, node: Fourier) -> Emitted:
    rank = rank_of(node.data) - node.takes_complex
    axes = [axis % rank for axis in g.fixed(node.axes, "the axes").ravel().tolist()]
    steps = list(zip(axes, _lengths(g, node, len(axes)), strict=True))
    value: Operand = node.data if node.takes_complex else ops.Unsqueeze(node.data, [-1])
    # The axis that is halved is the last one named, and it is next to the real data.
    for axis, length in steps if node.takes_complex else steps[::-1]:
        is_halved = axis == axes[-1] and not (node.takes_complex and node.gives_complex)
        flags = {"inverse": isinstance(node, ops.IDFT | ops.IRDFT) or None, "onesided": is_halved or None}
        if g.opset >= 20:
            value = g.op("DFT", value, length, axis, **flags)
        else:
            value = g.op("DFT", value, length, axis=axis, **flags)
    return value if node.gives_complex else g.op("Squeeze", value, axes=[-1])


def _lengths(g: Builder, node: Fourier, count: int) -> list[int | None]:
    sizes = [-1] * count if node.signal_size is None else g.fixed(node.signal_size, "signal_size").tolist()
    return [None if size == -1 else size for size in sizes]


@emitter(ops.STFT)
def short_time(g: Builder, node: ops.STFT) -> Emitted:
    size, step = (ops.Convert(reshaped(v, []), et.i64).output() for v in (node.frame_size, node.frame_step))
    window: Output = node.window
    if not size.bounds().same_as(window.partial_shape[0]):
        spare = size - ops.ShapeOf(window)
        window = ops.Pad(window, spare // 2, spare - spare // 2).output()
    is_single = rank_of(node.data) == 1
    made = g.op("STFT", ops.Unsqueeze(node.data, [0, 2] if is_single else [2]), step, window, size)
    made = transposed(g, made, [0, 2, 1, 3]) if node.transpose_frames else made
    return g.op("Squeeze", made, axes=[0]) if is_single else made
