"""Converts the nodes of an FX graph, and checks each result against what torch has traced."""

import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import fx

from irc import ops
from irc.core.errors import IrcError, UnsupportedError
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.building import distrusting
from irc.formats.pytorch.converters import find_converter
from irc.formats.pytorch.converters.registry import Traced, number
from irc.formats.pytorch.tensors import as_array, expression_of, parameter_for, type_of_example
from irc.ops.idioms import cast

_ASSERTIONS = (
    "_assert_scalar",
    "_assert_tensor_metadata",
    "sym_constrain_range",
    "sym_constrain_range_for_size",
)
_ALSO_DECOMPOSED = (
    "_batch_norm_with_update_functional", "_native_batch_norm_legit_functional", "addmv", "dist",
    "narrow_copy", "permute_copy", "unbind_copy", "view_copy",
)  # fmt: skip
"""torch has ways for these too, which it does not take by default."""


@cache
def decompositions() -> dict[Any, Any]:
    """torch's own ways down to Core ATen, for the ops that have no converter."""
    table = torch.export.default_decompositions().materialize()
    table |= torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED])
    return {target: way for target, way in table.items() if find_converter(target) is None}


def example_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def is_assertion(node: fx.Node) -> bool:
    """Does it only check what tracing has assumed?"""
    return isinstance(node.target, torch._ops.OpOverload) and node.target._opname in _ASSERTIONS


def op_name(node: fx.Node) -> str:
    return str(node.target if isinstance(node.target, torch._ops.OpOverload) else node.target.__name__)


class Translation:
    """`values` has what has become of each FX node: a detached Output, or a list of them.

    An item of a list may be a function, which builds a result that few graphs use.
    """

    def __init__(self, values: Mapping[fx.Node, Any]) -> None:
        self.values = dict(values)
        self.is_pure = True
        """Whether the node that was last converted is free of randomness."""
        self._known: set[Node] = {value.node for value in values.values() if isinstance(value, Output)}

    def give(self, node: fx.Node, value: Any) -> None:
        """Let a value that was made elsewhere stand for `node`."""
        self.values[node] = value
        self._known.update(v.node for v in (value if isinstance(value, list) else [value]) if v is not None)

    def stand_in(self, node: fx.Node) -> bool:
        """Let Parameters stand for what was not converted, if irc has such values."""
        example = example_of(node)
        try:
            parts = example if isinstance(example, list | tuple) else [example]
            made = [part if part is None else parameter_for(part, "").output() for part in parts]
        except UnsupportedError:
            return False
        self.give(node, made if parts is example else made[0])
        return True

    def convert(self, node: fx.Node) -> None:
        """Raises UnsupportedError if irc cannot express the node."""
        self.is_pure = True
        try:
            with distrusting(op_name(node) if node.op == "call_function" else node.name):
                self.values[node] = self._settled(self._converted(node), example_of(node), node)
        except IrcError as error:
            raise UnsupportedError(str(error).partition("\n")[0]) from error

    def _converted(self, node: fx.Node) -> Any:
        if node.op == "get_attr":
            stored = operator.attrgetter(str(node.target))(node.graph.owning_module)
            return _body(stored) if isinstance(stored, fx.GraphModule) else ops.Constant(as_array(stored))
        arguments, keywords = fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        if node.target is operator.getitem:
            item = arguments[0][arguments[1]]
            return item() if callable(item) else item
        if (converter := find_converter(node.target)) is None:
            raise UnsupportedError("it has no converter")
        traced = Traced(example_of(node), fx.map_arg(node.args, example_of))
        return converter(node.target, arguments, keywords, traced)

    def _settled(self, made: Any, example: Any, node: fx.Node) -> Any:
        """`made` in the type that torch has, with the node's name."""
        if isinstance(example, list | tuple):
            items = made.outputs if isinstance(made, Node) else made
            return [self._settled(item, part, node) for item, part in zip(items, example, strict=True)]
        if callable(made) or made is None:
            return made
        if not isinstance(made, Node | Output):
            made = number(made, type_of_example(example))
        value = made.output() if example is None else _as_traced(made.output(), example)
        for part in post_order([value.node], skip=self._known.__contains__):
            part.provenance = node.name
            self.is_pure &= part.is_pure
            self._known.add(part)
        if not value.names and not isinstance(value.node, ops.Parameter):
            value.node.name = value.node.name or node.name
            value.names = () if isinstance(example_of(node), list | tuple) else (node.name,)
        return value


def _as_traced(value: Output, example: Any) -> Output:
    sizes = [expression_of(size) for size in getattr(example, "shape", ())]
    shape = [size if isinstance(size, int) else None for size in sizes]
    if value.rank is None or not value.partial_shape.compatible(shape):
        raise UnsupportedError(f"irc would give the shape {value.partial_shape}, and torch gives {sizes}")
    return cast(value, type_of_example(example))


def _body(module: fx.GraphModule) -> Callable[..., Function]:
    """A function from the Parameters of a branch or a loop to its body."""

    def build(parameters: list[ops.Parameter]) -> Function:
        ports = module.graph.find_nodes(op="placeholder")
        translation = Translation({n: p.output() for n, p in zip(ports, parameters, strict=True)})
        for node in module.graph.nodes:
            if node.op not in ("placeholder", "output") and not is_assertion(node):
                translation.convert(node)
        results = torch.utils._pytree.tree_leaves(module.graph.output_node().args[0])
        return Function([translation.values[result] for result in results], parameters, "body")

    return build
