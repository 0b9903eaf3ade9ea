"""What inference claims about sizes and integers holds for every size."""

import itertools

import pytest

import irc
from irc import ops
from irc.core.evaluator import evaluate_outputs
from tests.oracles import integers

GRAPHS = {
    "gather elements": lambda x, s: ops.GatherElements(s, [1, 0, -1], axis=0),
    "gather tuples": lambda x, s: ops.GatherND(s, [[1], [0]]),
    "gather one": lambda x, s: ops.GatherND(s, [1]),
    "scatter": lambda x, s: ops.ScatterUpdate(s, [0], [7], 0),
    "scatter scalar": lambda x, s: ops.ScatterUpdate(s, 0, ops.Gather(s, 1, 0), 0),
    "scatter tuples": lambda x, s: ops.ScatterNDUpdate([1, 2, 3], [[2], [0]], s),
    "scatter one": lambda x, s: ops.ScatterNDUpdate(s, [1], 5),
    "scatter sums": lambda x, s: ops.ScatterNDUpdate([1, 2], [[0], [0]], s, reduction="sum"),
    "scatter maxima": lambda x, s: ops.ScatterElementsUpdate([1, 2], [0, 0], s, 0, reduction="max"),
    "scatter slice": lambda x, s: ops.SliceScatter([1, 2, 3], s, [0], [3], [2]),
    "running sum": lambda x, s: ops.CumSum(s - 2),
    "exclusive sum": lambda x, s: ops.CumSum(s - 2, exclusive=True, reverse=True),
    "sum of a mask": lambda x, s: ops.CumSum(ops.Convert(x > 0, irc.i64) - 2, 1, exclusive=True),
    "wrapping sum": lambda x, s: ops.CumSum(ops.Convert(x > 0, irc.i8) + 100, 1),
    "top": lambda x, s: ops.TopK(x, 2),
    "top by size": lambda x, s: ops.TopK(x, ops.Gather(s, 0, 0)),
    "top of sizes": lambda x, s: ops.TopK(s, 1, mode="min"),
    "nonzero": lambda x, s: ops.NonZero(x),
    "nonzero sizes": lambda x, s: ops.NonZero(s),
    "nonzero ones": lambda x, s: ops.NonZero(ops.Broadcast(1, s)),
    "unique": lambda x, s: ops.Unique(x),
    "unique rows": lambda x, s: ops.Unique(x, 0),
    "search": lambda x, s: ops.SearchSorted([0, 2], s),
    "one hot": lambda x, s: ops.OneHot(x, ops.Gather(s, 0, 0), 5, -1),
    "one hot sizes": lambda x, s: ops.OneHot(0, 2, ops.Gather(s, 0, 0), -1),
    "eye": lambda x, s: ops.Eye(*ops.Split(s, 0, 2).outputs, 1, output_type=irc.i32),
    "roll": lambda x, s: ops.Roll(s, 1, 0),
    "reverse": lambda x, s: ops.Reverse(s, [0]),
    "strided": lambda x, s: ops.StridedSlice(x, [1, 0], s - 1, [1, -2], begin_mask=[0, 1]),
    "padded blocks": lambda x, s: ops.SpaceToBatch(ops.Unsqueeze(s + 1, 0), [1, 2], [0, 1], [0, 1]),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_inference_holds_for_every_size(name):
    x = ops.Parameter(irc.i64, "[m:0..3, n:0..4]").output()
    outputs = GRAPHS[name](x, ops.ShapeOf(x).output()).outputs
    for shape in itertools.product(range(4), range(5)):
        sizes = {size.as_symbol: n for size, n in zip(x.partial_shape, shape, strict=True)}
        results = evaluate_outputs(outputs, {x: integers(*shape, low=-1, high=2)})
        for output, array in zip(outputs, results, strict=True):
            elements = output.elements()
            claims = [output.bounds()] * array.size if elements is None else elements.flat
            for claim, value in zip(
                [*output.partial_shape, *claims], [*array.shape, *array.flat], strict=True
            ):
                assert claim.contains(int(value))
                if claim.expression and claim.symbols <= sizes.keys():
                    assert claim.evaluate(sizes) == value


def test_shape_code_stays_symbolic():
    x = ops.Parameter(irc.f32, "[m:1..8, n:2..]").output()
    sizes, (m, n) = ops.ShapeOf(x), x.partial_shape
    assert ops.StridedSlice(sizes, [-1], [0], shrink_axis_mask=[1]).output().bounds() == n
    assert ops.StridedSlice(x, [0, 1], [0, 0], ellipsis_mask=[1], end_mask=[0, 1]).output().partial_shape == [
        m,
        n - 1,
    ]
    assert list(ops.CumSum(sizes).output().tracked) == [m, m + n]
    assert list(ops.ScatterNDUpdate(sizes, [[0]], [-1]).output().tracked) == [-1, n]


def test_sizes_that_depend_on_data_are_bounded_and_shared():
    x = ops.Parameter(irc.f32, "[m:1..8, 3]")
    found = ops.NonZero(x).output()
    assert (found.partial_shape[1].max, found.bounds().max) == (24, 7)
    distinct, first, _, counts = ops.Unique(x).outputs
    assert distinct.partial_shape.same_as(first.partial_shape) and first.partial_shape.same_as(
        counts.partial_shape
    )
