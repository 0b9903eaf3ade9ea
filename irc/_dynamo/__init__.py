"""The backend of `torch.compile(model, backend="irc")`, which torch finds through an entry point.

torch traces to ATen ops and takes mutation out. `staging` divides that graph between irc and torch. Each
`part` that irc runs compiles its weights in as constants, and `watching` tells when they have changed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from irc._dynamo.staging import staged
from irc.backends.cpu.options import checked_options, checked_threads
from irc.formats.pytorch.translation import decompositions


def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str = "",
) -> Callable[..., Any]:
    """`options` are those of the CPU backend. No `mode` changes anything. A backward pass runs in torch."""
    chosen = dict(options or {})
    checked_options(**{name: value for name, value in chosen.items() if name != "threads"})
    checked_threads(chosen.get("threads"))

    def forward(graph: fx.GraphModule, _: Sequence[Any]) -> Any:
        weights = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return make_boxed_func(staged(graph, set(weights), chosen))

    def backward(graph: fx.GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(graph.forward)

    compiler = aot_autograd(fw_compiler=forward, bw_compiler=backward, decompositions=decompositions())
    return compiler(module, examples)
