"""Some nodes of an FX graph as native code, compiled for the weights that it is called with."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils.weak import WeakTensorKeyDictionary

from irc import ops
from irc._dynamo.watching import Watch
from irc.backends import Executable, compile
from irc.core.function import Function
from irc.formats.pytorch.tensors import as_array, as_tensor, expression_of, parameter_for
from irc.formats.pytorch.translation import Translation, example_of
from irc.ops.idioms import size

_MOST_COMPILATIONS = 128


class _Specialization:
    """A program in which the arguments at the places `fixed` are constants."""

    def __init__(self, fixed: Sequence[int], watch: Watch, fed: Sequence[int], run: Executable) -> None:
        self.fixed, self.watch, self.fed, self.run = fixed, watch, fed, run
        self.changes = Counter[int]()


class Part(torch.nn.Module):
    """torch calls one graph with the weights of every module that traces alike, so each gets a program.

    A weight that changes once is compiled in anew. After its second change it is an input.
    """

    def __init__(
        self,
        inputs: Sequence[fx.Node],
        nodes: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        weights: Collection[fx.Node],
        options: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self._inputs, self._nodes, self._outputs, self._options = inputs, nodes, outputs, options
        self._weights = [place for place, node in enumerate(inputs) if node in weights]
        self._restorers = [_restorer(example_of(node)) for node in outputs]
        self._by_first_weight: Any = WeakTensorKeyDictionary()
        self._general: _Specialization | None = None
        self._compilations = 0

    def forward(self, *arguments: Any) -> list[Any]:
        chosen = self._specialization(arguments)
        fed = (arguments[place] for place in chosen.fed)
        results = chosen.run([as_array(item) if isinstance(item, torch.Tensor) else item for item in fed])
        return [restore(array) for restore, array in zip(self._restorers, results, strict=True)]

    def _specialization(self, arguments: Sequence[Any]) -> _Specialization:
        key = arguments[self._weights[0]] if self._weights else None
        known: _Specialization | None = None if key is None else self._by_first_weight.get(key)
        changes = Counter[int]()
        if known is not None:
            if not (changed := known.watch.changed([arguments[place] for place in known.fixed])):
                return known
            changes = known.changes + Counter(known.fixed[index] for index in changed)
        steady = [place for place in self._weights if changes[place] < 2]
        if key is None or self._compilations >= _MOST_COMPILATIONS:
            self._general = self._general or self._compiled(arguments, [])
            return self._general
        self._compilations += 1
        self._by_first_weight[key] = made = self._compiled(arguments, steady)
        made.changes = changes
        return made

    def _compiled(self, arguments: Sequence[Any], fixed: Sequence[int]) -> _Specialization:
        translation, parameters, sizes = Translation({}), dict[int, ops.Parameter](), dict[Any, Any]()
        for place in fixed:
            translation.give(self._inputs[place], ops.Constant(as_array(arguments[place])).output())
        free = [place for place, node in enumerate(self._inputs) if node not in translation.values]
        for place in sorted(free, key=lambda place: not isinstance(arguments[place], torch.Tensor)):
            node, example = self._inputs[place], example_of(self._inputs[place])
            if isinstance(example, torch.SymInt) and expression_of(example) in sizes:
                translation.give(node, size(*sizes[expression_of(example)]))
                continue
            parameters[place] = parameter_for(example, node.name)
            translation.give(node, value := parameters[place].output())
            sizes |= {expression_of(n): (value, axis) for axis, n in enumerate(getattr(example, "shape", ()))}
        for node in self._nodes:
            translation.convert(node)
        function = Function([translation.values[node] for node in self._outputs], list(parameters.values()))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "slow numpy kernels")
            run = compile(function, **{"threads": torch.get_num_threads(), **self._options})
        return _Specialization(fixed, Watch([arguments[place] for place in fixed]), list(parameters), run)


def _restorer(example: Any) -> Callable[[Any], Any]:
    """From an array to what torch has traced. Its views rely on the order of the axes in memory."""
    if not isinstance(example, torch.Tensor):
        return lambda array: array.item()
    if torch._prims_common.is_contiguous_or_false(example):
        return as_tensor
    order = example.dim_order()
    return lambda array: torch.empty_permuted(array.shape, order, dtype=example.dtype).copy_(as_tensor(array))
