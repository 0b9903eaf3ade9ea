"""The reference interpreter: exactly the given graph, with each op's numpy kernel."""

import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from irc.backends.demands import ShapeDemands, refuse_missing_ops
from irc.backends.executable import Executable, Feed, Outputs
from irc.core.backing import check_mappings, mappings_of
from irc.core.element_type import Array
from irc.core.evaluator import VARIABLES, Runner, evaluate
from irc.core.function import Function
from irc.core.node import Node
from irc.core.relaxation import relaxed


class Interpreter(Executable):
    def __init__(self, function: Function, *, needs_kernels: bool = True) -> None:
        """Without `needs_kernels`, an op that has none is left to a runner."""
        super().__init__(function)
        if needs_kernels:
            refuse_missing_ops(function)
        self.function, self._demands = function.clone(), ShapeDemands(function)
        self._mappings = mappings_of(function)
        self._variables = {}

    def __call__(self, feed: Feed = (), runner: Runner | None = None) -> Outputs:
        arrays = self._arrays(feed)
        fits = self._demands.check([array.shape for array in arrays])
        check_mappings(self._mappings)
        variables = dict(self._variables)  # A call that fails leaves the state as it was.
        token = VARIABLES.set(variables)
        try:
            results = evaluate(self.function if fits else self._relaxed, arrays, runner)
        finally:
            VARIABLES.reset(token)
        outputs = Outputs(_unshared(results, [*arrays, *variables.values()]), self.output_names)
        check_mappings(self._mappings)
        self._variables.update(variables)
        return outputs

    def _run(self, node: Node, inputs: list[Array]) -> list[Array]:
        return node.run(inputs)

    @cached_property
    def _relaxed(self) -> Function:
        return relaxed(self.function) or self.function

    def profile(self, feed: Feed = ()) -> str:
        seconds: dict[Node, float] = {}

        def timed(node: Node, inputs: list[Array]) -> list[Array]:
            start = time.perf_counter()
            results = self._run(node, inputs)
            seconds[node] = time.perf_counter() - start
            return results

        self.fork()(feed, timed)
        rows = [f"{1e3 * taken:9.3f} ms  {node!r}" for node, taken in seconds.items() if node.inputs]
        return "\n".join([*rows, f"{1e3 * sum(seconds.values()):9.3f} ms  in all"])

    def __reduce__(self) -> tuple[object, ...]:
        return Interpreter, (self.function,), {"_variables": self._variables}


def _unshared(results: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    """The results, copied where they are views or are someone else's."""
    taken, owned = {id(array) for array in others}, []
    for array in results:
        is_own = array.flags.owndata and array.flags.writeable and id(array) not in taken
        owned.append(array if is_own and array.flags.c_contiguous else np.array(array, order="C"))
        taken.add(id(array))
    return owned
