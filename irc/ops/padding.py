"""Sliding windows with their pads as a Pad in front, for runtimes that refuse or misplace those pads.

The number of spatial axes must be known, and a pool must have no window that overhangs its pads.
"""

from typing import Any, TypeVar

import numpy as np

from irc import ops
from irc.core.output import Output, Value
from irc.core.symint import INT64_MAX
from irc.ops.nn.sliding import Sliding

S = TypeVar("S", bound=Sliding)


def after_pad(node: S, image: Value, fill: Any = None, **changes: Any) -> S:
    """`node` without pads, on a padded `image` that has the spatial sizes of its data."""
    pads = node.explicit_pads() or _pads_for_same(node)
    before, after = (ops.Concat([np.zeros(2, np.int64), side], 0) for side in pads)
    padded = ops.Pad(image, before, after, fill)
    none = (0,) * len(node.strides)
    changes |= {"auto_pad": "explicit", "pads_begin": none, "pads_end": none}
    return node.clone_with_new_inputs([padded, *node.inputs[1:]], **changes)


def max_pool_after_pad(node: Sliding) -> Sliding:
    """Its indices are those of the padded data."""
    kind = node.data.element_type
    lowest = np.array(-np.inf if kind.is_float else kind.range[0]).astype(kind.dtype)
    return after_pad(node, node.data, lowest, rounding_type="floor")


def average_pool_after_pad(node: ops.AvgPool) -> Output:
    means = after_pad(node, node.data, rounding_type="floor", exclude_pad=True).output()
    if not node.exclude_pad:
        return means
    plane = ops.Concat([[1, 1], _last_sizes(node.data, len(node.kernel))], 0)
    ones = ops.Broadcast(np.ones((), node.data.element_type.dtype), plane)
    return means / after_pad(node, ones, rounding_type="floor", exclude_pad=True)


def _pads_for_same(node: Sliding) -> tuple[Any, Any]:
    sweeps = node.sweeps() or []
    strides, dilations = [sweep.stride for sweep in sweeps], [sweep.dilation for sweep in sweeps]
    if all(sweep.taps.is_static for sweep in sweeps):
        reach: Any = [int(sweep.extent) - 1 for sweep in sweeps]
    else:
        reach = (_last_sizes(node.inputs[1], len(sweeps)) - 1) * dilations
    total = ops.Maximum(reach - (_last_sizes(node.data, len(sweeps)) - 1) % strides, 0)
    less, more = total // 2, total - total // 2
    return (less, more) if node.attributes["auto_pad"] == "same_upper" else (more, less)


def _last_sizes(value: Output, count: int) -> Output:
    return ops.Slice(ops.ShapeOf(value), [-count], [INT64_MAX], [1]).output()
