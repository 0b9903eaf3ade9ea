"""Lowers NonMaxSuppression: each class's boxes are ranked, chosen, and then packed into rows."""

from functools import reduce
from operator import and_

from irc import ops
from irc.backends.cpu.lowering.indexing import along, gathered
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers
from irc.backends.cpu.lowering.ordering import ranked, sort_key
from irc.backends.cpu.lowering.products import floats
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.lowering.scans import compacted
from irc.backends.cpu.program.operations import Suppress
from irc.backends.cpu.program.sizes import abbreviated, apply
from irc.backends.cpu.program.steps import Invoke
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Number, Op, position, size_term
from irc.core.element_type import f32, i32, i64
from irc.core.output import Output


@lowers(ops.NonMaxSuppression, derives_sizes=True)
def suppress(lower: Lowerer, node: ops.NonMaxSuppression) -> list[Tensor]:
    sigma = node.soft_nms_sigma
    if sigma is not None and (sigma.constant is None or sigma.constant.item() > 0):
        raise Declined("it may be soft")
    scores = lower.view(floats(lower, node.scores))
    rows = _chosen(lower, node, scores)
    count = rows.shape[1]
    columns = [rows.sliced(0, row, 1).arranged((count,), [1]).term.to(i64) for row in range(3)]
    best = gathered(scores, (count,), [None], dict(enumerate(columns)))
    indices, best = rows.transposed([1, 0]), best.arranged((count, 3), [0, None])
    if node.sort_result_descending:
        keys = best.arranged((count,), [0])
        order = ranked(lower, keys.holding(~sort_key(keys.term)), count).arranged((count, 3), [0, None])
        indices, best = (along(lower.view(tensor), 0, order) for tensor in (indices, best))
    return [
        indices.holding(indices.term.to(node.output_type)),
        best.holding(position(1, 2).equals(2).where(best.term, indices.term.to(f32))),
        Tensor((1,), size_term(count, 1).to(node.output_type)),
    ]


def _chosen(lower: Lowerer, node: ops.NonMaxSuppression, scores: Tensor) -> Tensor:
    """Three rows: the batch, the class and the box of each choice."""
    (batch, classes, count), most = scores.shape, node.max_output_boxes_per_class
    [limit] = [0] if most is None else lower.integers(most, 1)
    limit = abbreviated(apply("min", apply("max", limit, 0), count))
    boxes = lower.dense(_corners(lower, node, lower.conformed(floats(lower, node.boxes), (batch, count, 4))))
    is_candidate = scores.term > lower.broadcast(_setting(lower, node.score_threshold), scores.shape).term
    keys = scores.holding(is_candidate.where(~sort_key(scores.term), i32.range[1]))
    candidates = ranked(lower, keys, count, skips_greatest=True)
    allowed = lower.view(_setting(lower, node.iou_threshold))
    chosen, totals = lower.allocate(i32, (batch, classes, limit)), lower.allocate(i32, (batch, classes))
    addresses = [view.start for view in (boxes, allowed, candidates, chosen, totals)]
    sizes, outputs = (batch, classes, count, limit), [chosen.buffer, totals.buffer]
    lower.add(Invoke(Suppress(), addresses, sizes, outputs, batch * classes))
    [longest] = lower.read(Reduction(lower, totals, [0, 1]).reduced(totals.term.apply(Op.GREATEST))[0])
    chosen = chosen.sliced(2, 0, abbreviated(apply("max", longest, 0)))
    is_used = position(2, 3).to(i32) < totals.arranged(chosen.shape, [0, 1, None]).term
    places = [position(0, 3).to(i32), position(1, 3).to(i32), chosen.term]
    return compacted(lower, chosen.holding(is_used), places)


def _setting(lower: Lowerer, value: Output | None) -> Tensor:
    return Tensor((), Number(0, f32)) if value is None else lower.reshape(floats(lower, value), ())


def _corners(lower: Lowerer, node: ops.NonMaxSuppression, boxes: Tensor) -> Tensor:
    """Each box as its low corner and its high one. One with a NaN overlaps nothing, as an empty one does."""
    boxes, shape = lower.view(boxes), (*boxes.shape[:2], 2, 2)
    first, second = (boxes.sliced(2, start, 2) for start in (0, 2))
    if node.box_encoding == "center":
        middle, half = first.term, second.term / 2
        first, second = first.holding(middle - half), first.holding(middle + half)
    ends = (
        end.sliced(2, a, 1).arranged(shape, [0, 1, None, None]).term
        for end in (first, second)
        for a in (0, 1)
    )
    is_whole = reduce(and_, (end.equals(end) for end in ends))
    a, b = (end.arranged(shape, [0, 1, None, 2]).term for end in (first, second))
    corner = position(2, 4).equals(0).where(a.apply(Op.AT_MOST, b), a.apply(Op.AT_LEAST, b))
    return Tensor(shape, is_whole.where(corner, 0))
