"""The compiled model that a user calls."""

import time
from typing import Any

import numpy as np

from irc.backends.cpu.compiled import Compiled
from irc.backends.cpu.native import host
from irc.backends.cpu.options import Options, available_threads
from irc.backends.cpu.profile import Profile
from irc.backends.executable import Executable, Feed, Outputs, refuse_missing_ops
from irc.core.element_type import Array
from irc.core.errors import IrcError, unknown_name
from irc.core.evaluator import VARIABLES
from irc.core.function import Function

_MAX_KNOWN_SHAPES = 64


class CpuExecutable(Executable):
    """`precision="bf16"` rounds the operands of products with weights, where the processor has bf16.

    `winograd=False` keeps 3x3 convolutions direct, and `level` is the optimizer's.
    """

    def __init__(
        self,
        function: Function,
        threads: int | None = None,
        precision: str = "f32",
        winograd: bool = True,
        level: int = 2,
        **unknown: Any,
    ) -> None:
        super().__init__(function)
        if unknown:
            raise unknown_name("option", next(iter(unknown)), ["threads", "precision", "winograd", "level"])
        self._options = Options(
            host(), available_threads() if threads is None else threads, precision, winograd, level
        )
        refuse_missing_ops(function)
        self._recipe = function.clone(), threads, precision, winograd, level
        self._variables: dict[str, Array] = {}
        self._by_shapes: dict[tuple[Any, ...], Compiled] = {}
        self._typed = [(p.name, p.element_type.dtype) for p in self._parameters]
        self._compiled = Compiled(function, self._options)

    def __call__(self, feed: Feed = ()) -> Outputs:
        arrays = self._fed(feed)
        token = VARIABLES.set(self._variables)
        try:
            return Outputs(self._compiled_for(arrays).run(arrays), self.output_names)
        except MemoryError as error:
            raise IrcError(f"the run needs more memory than there is: {error}") from error
        finally:
            VARIABLES.reset(token)

    def _fed(self, feed: Feed) -> list[Array]:
        """`_arrays`, but quick for the usual dict of arrays."""
        if type(feed) is dict and len(feed) == len(self._typed):
            arrays = []
            for name, dtype in self._typed:
                array = feed.get(name)
                if type(array) is not np.ndarray or array.dtype != dtype:
                    break
                arrays.append(array)
            else:
                return arrays
        return self._arrays(feed)

    def _compiled_for(self, arrays: list[Array]) -> Compiled:
        shapes = tuple([array.shape for array in arrays])
        compiled = self._by_shapes.get(shapes)
        if compiled is None:
            self._sizes(shapes)
            if len(self._by_shapes) >= _MAX_KNOWN_SHAPES:
                self._by_shapes.clear()
            compiled = self._by_shapes[shapes] = self._compiled
        return compiled

    def profile(self, feed: Feed = ()) -> Profile:
        """Each step's time for this feed. State is left as it was."""
        arrays = self._fed(feed)
        compiled = self._compiled_for(arrays)
        token = VARIABLES.set(dict(self._variables))
        try:
            report = compiled.profile(arrays)
            compiled.run(arrays)
            start = time.perf_counter()
            compiled.run(arrays)
            report.seconds = time.perf_counter() - start
        finally:
            VARIABLES.reset(token)
        return report

    def reset_state(self) -> None:
        self._variables.clear()

    def __reduce__(self) -> tuple[object, ...]:
        """The source model travels, because the other end may have another processor."""
        return CpuExecutable, self._recipe, {"_variables": self._variables}
