"""What the graphs of one model share while it is read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from irc.core.errors import IrcError
from irc.core.limits import MAX_NESTING
from irc.core.output import Output
from irc.core.symint import Dimension
from irc.formats.onnx.functions import FunctionKey
from irc.formats.onnx.protos import FunctionProto, NodeProto
from irc.formats.onnx.tensors import TensorStore

Path = tuple[tuple[str, ...], ...]
"""The place of a body: for each node around it, its outputs and the attribute that leads inward."""


@attrs.frozen
class Context:
    tensors: TensorStore
    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, FunctionProto]
    sizes: Mapping[str, Dimension]
    """The named dimensions that stored shapes may refer to."""
    path: Path = ()
    lost_ranks: dict[Path, set[int]] = attrs.field(factory=dict)
    """For each body, what `Subgraph.lost_ranks` gives."""
    item_ranks: dict[Output, int | None] = attrs.field(factory=dict)
    """For each sequence and optional value, the rank of the tensors within."""
    keeps_ops_whole: bool = True
    """False within the definition of a standard op, which as a whole is already a Call."""

    def nested(self, node: NodeProto, attribute: str = "", **changes: Any) -> Context:
        """The context of the subgraph in an attribute of `node` or, without one, of its function's body."""
        if len(self.path) >= MAX_NESTING:
            raise IrcError(f"bodies are nested deeper than the limit of {MAX_NESTING}")
        return attrs.evolve(self, path=(*self.path, (*node.output, attribute)), **changes)
