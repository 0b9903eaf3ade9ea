"""The compiled model that a user calls."""

import time
from typing import Any, Literal, cast

import numpy as np

from irc.backends.cpu.compiled import Compiled, compiled
from irc.backends.cpu.footprint import memory_bound
from irc.backends.cpu.listing import listing
from irc.backends.cpu.native import assembly, host, llvm_text
from irc.backends.cpu.options import Options, available_threads
from irc.backends.cpu.profile import Profile
from irc.backends.executable import Executable, Feed, Outputs, refuse_missing_ops
from irc.core.element_type import Array
from irc.core.errors import IrcError, unknown_name
from irc.core.evaluator import VARIABLES
from irc.core.function import Function
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.core.terminals import Parameter

_MAX_KNOWN_SHAPES = 64
_MAX_VARIANTS = 8

Shapes = tuple[tuple[int, ...], ...]


class CpuExecutable(Executable):
    """A model as native code.

    `precision="bf16"` rounds the operands of products with weights, where the processor has bf16.
    `winograd=False` keeps 3x3 convolutions direct. `level` is the optimizer's.
    """

    def __init__(
        self,
        function: Function,
        threads: int | None = None,
        precision: Literal["f32", "bf16"] = "f32",
        winograd: bool = True,
        level: int = 2,
        **unknown: Any,
    ) -> None:
        super().__init__(function)
        if unknown:
            raise unknown_name("option", next(iter(unknown)), ["threads", "precision", "winograd", "level"])
        count = available_threads() if threads is None else threads
        self._options = Options(host(), count, precision, winograd, level)
        refuse_missing_ops(function)
        self._source = function.clone()
        self._recipe = self._source, threads, precision, winograd, level
        self._typed = [(parameter.name, parameter.element_type.dtype) for parameter in self._parameters]
        self._variables: dict[str, Array] = {}
        self._by_shapes: dict[Shapes, Compiled] = {}
        self._variants: dict[Shapes, Compiled] = {}
        self._general = compiled(function, self._options, needs_ranks=True)

    def __call__(self, feed: Feed = ()) -> Outputs:
        arrays = self._fed(feed)
        token = VARIABLES.set(self._variables)
        try:
            return Outputs(self._compiled_for(arrays).run(arrays), self.output_names)
        except MemoryError as error:
            raise IrcError(f"the run needs more memory than there is: {error}") from error
        finally:
            VARIABLES.reset(token)

    def profile(self, feed: Feed = ()) -> Profile:
        """Each step's time for this feed. State is left as it was."""
        arrays = self._fed(feed)
        program = self._compiled_for(arrays)
        token = VARIABLES.set(dict(self._variables))
        try:
            report = program.profile(arrays)
            program.run(arrays)
            start = time.perf_counter()
            program.run(arrays)
            report.seconds = time.perf_counter() - start
        finally:
            VARIABLES.reset(token)
        return report

    @property
    def memory_bound(self) -> int | None:
        """The most bytes that a call needs beside weights and inputs; None if a size has no upper bound."""
        return self._general and memory_bound(self._general.program, self._options.threads)

    def describe(self, stage: Literal["steps", "llvm", "assembly"] = "steps") -> str:
        """The scheduled steps with their buffers and checks, or the code of each distinct kernel."""
        programs = [self._general] if self._general else list(self._variants.values())
        if stage == "steps":
            return "\n".join(listing(program.program) for program in programs)
        if stage not in ("llvm", "assembly"):
            raise unknown_name("stage", stage, ["steps", "llvm", "assembly"])
        text = llvm_text if stage == "llvm" else assembly
        kernels = dict.fromkeys(kernel for program in programs for kernel in program.linker.code)
        return "\n".join(f"; {kernel}\n{text(kernel, self._options.target)}" for kernel in kernels)

    def reset_state(self) -> None:
        self._variables.clear()

    def __reduce__(self) -> tuple[object, ...]:
        """The source model travels, because the other end may have another processor."""
        return CpuExecutable, self._recipe, {"_variables": self._variables}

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
        program = self._by_shapes.get(shapes)
        if program is None:
            self._sizes(shapes)
            if len(self._by_shapes) >= _MAX_KNOWN_SHAPES:
                self._by_shapes.clear()
            program = self._by_shapes[shapes] = self._general or self._variant(shapes)
        return program

    def _variant(self, shapes: Shapes) -> Compiled:
        """A program for inputs of these ranks that have a 0 or a 1 where these do, which settles most ranks."""
        pattern = tuple(tuple(min(size, 2) for size in shape) for shape in shapes)
        program = self._variants.get(pattern)
        if program is None:
            narrower = self._source.clone()
            narrower.reshape(
                {p.name: _like(p, shape) for p, shape in zip(self._parameters, shapes, strict=True)}
            )
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants, self._by_shapes = {}, {}
            program = self._variants[pattern] = cast(Compiled, compiled(narrower, self._options))
        return program


def _like(parameter: Parameter, shape: tuple[int, ...]) -> PartialShape:
    def narrowed(declared: Dimension, size: int) -> Dimension | int:
        name = symbol.name if (symbol := declared.as_symbol) else ""
        least = max(declared.min, 2)
        return size if size < 2 or least == declared.max else Dimension.symbol(name, least, declared.max)

    return PartialShape([narrowed(parameter.shape[axis], size) for axis, size in enumerate(shape)])
