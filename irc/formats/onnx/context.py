"""What the graphs of one model share while it is read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from irc.core.errors import IrcError
from irc.core.limits import MAX_NESTING
from irc.core.symint import Dimension
from irc.formats.onnx.functions import FunctionKey
from irc.formats.onnx.protos import FunctionProto
from irc.formats.onnx.tensors import TensorStore


@attrs.frozen
class Context:
    tensors: TensorStore
    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, FunctionProto]
    sizes: Mapping[str, Dimension]
    """The named dimensions that stored shapes may refer to."""
    depth: int = 0
    keeps_ops_whole: bool = True
    """False within the definition of a standard op, which as a whole is already a Call."""

    def nested(self, **changes: Any) -> Context:
        """The context of a subgraph or of a function's body."""
        if self.depth >= MAX_NESTING:
            raise IrcError(f"bodies are nested deeper than the limit of {MAX_NESTING}")
        return attrs.evolve(self, depth=self.depth + 1, **changes)
