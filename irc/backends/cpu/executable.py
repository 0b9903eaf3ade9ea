"""The compiled model that a user calls."""

import time
from typing import Any, Literal

import numpy as np

from irc.backends.cpu.compiled import Compiled
from irc.backends.cpu.footprint import memory_bound
from irc.backends.cpu.listing import listing
from irc.backends.cpu.native import assembly, host, llvm_text
from irc.backends.cpu.options import Options, available_threads
from irc.backends.cpu.profile import Profile
from irc.backends.cpu.variants import Shapes, Variants
from irc.backends.executable import Executable, Feed, Outputs, refuse_missing_ops
from irc.core.element_type import Array
from irc.core.errors import IrcError, unknown_name
from irc.core.evaluator import VARIABLES
from irc.core.function import Function

_MAX_KNOWN_SHAPES = 64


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
        source = function.clone()
        self._recipe = source, threads, precision, winograd, level
        self._typed = [(parameter.name, parameter.element_type.dtype) for parameter in self._parameters]
        self._variables: dict[str, Array] = {}
        self._defaults = tuple(
            (at, p.default) for at, p in enumerate(self._parameters) if p.default is not None
        )
        self._programs: dict[tuple[Shapes, tuple[int, ...]], Compiled] = {}
        self._variants = Variants(source, self._options)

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
        general = self._variants.general
        return None if general is None else memory_bound(general.program, self._options.threads)

    def describe(self, stage: Literal["steps", "llvm", "assembly"] = "steps") -> str:
        """The scheduled steps with their buffers and checks, or the code of each distinct kernel."""
        programs = self._variants.programs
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
        overridden = tuple([at for at, value in self._defaults if arrays[at] is not value])
        program = self._programs.get((shapes, overridden))
        if program is None:
            variants = self._variants if self._check_shapes(shapes) else self._variants.relaxed
            if len(self._programs) >= _MAX_KNOWN_SHAPES:
                self._programs.clear()
            program = self._programs[shapes, overridden] = variants.choose(shapes, overridden)
        return program
