"""Common subexpression elimination."""

from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.function import Function
from irc.core.limits import MAX_TRACKED_ELEMENTS
from irc.core.node import Node
from irc.core.output import Output
from irc.passes.base import Pass
from irc.rewrite import Rewriter

_SAMPLE = 64
_CHUNK = 1 << 16


class CommonSubexpressions(Pass):
    """Compute once what several pure nodes compute alike, and store equal weights once."""

    name = "cse"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        first: dict[Any, Node] = {}
        weights: dict[Any, list[ops.Constant]] = {}
        numbers: dict[Any, int] = {}
        small: dict[Output, int] = {}  # Equal small constants share a number, and need no merging.
        for node in function.walk():
            twin = node
            if isinstance(node, ops.Constant):
                array = node.value
                if array.size <= MAX_TRACKED_ELEMENTS:
                    small[node.outputs[0]] = numbers.setdefault(_fingerprint(array), len(numbers))
                    continue
                alike = weights.setdefault(_fingerprint(array), [])
                twin = next((other for other in alike if _same_bits(other.value, array)), node)
                alike += [node] * (twin is node)
            elif node.inputs and node.outputs and node.is_pure:
                inputs = [small.get(source, source) for source in node.inputs]
                operands = frozenset(inputs) if node.is_commutative else tuple(inputs)
                key = (
                    type(node),
                    operands,
                    node.layout,
                    node.attribute_key(),
                    node.control_inputs,
                    node.device,
                )
                twin = first.setdefault(key, node)
            if twin is not node and twin.function is function and len(twin.outputs) == len(node.outputs):
                rewriter.replace(self.name, node, twin)


def _fingerprint(array: Array) -> Any:
    """Equal for equal arrays. It covers all of a small array, and a sample of a large one."""
    if array.size > MAX_TRACKED_ELEMENTS:
        # Few places, because a mapped page counts as memory once it is touched.
        starts = (0, array.size // 2, array.size - _SAMPLE // 2)
        sample = np.concatenate([array.flat[start : start + _SAMPLE // 2] for start in starts])
    else:
        sample = array
    return array.dtype, array.shape, tuple(sample.flat) if array.dtype == object else sample.tobytes()


def _same_bits(a: Array, b: Array) -> bool:
    if a is b or a.dtype == object:
        return a is b or np.array_equal(a, b)
    flat_a, flat_b = (x.reshape(-1) if x.flags.c_contiguous else x.flat for x in (a, b))
    chunks = (slice(start, start + _CHUNK) for start in range(0, a.size, _CHUNK))
    return all(flat_a[chunk].tobytes() == flat_b[chunk].tobytes() for chunk in chunks)
