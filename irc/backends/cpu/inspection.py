"""Looks at the stages of a compilation. They are worked out anew, since a compiled model keeps none."""

from collections.abc import Sequence

from irc.backends.cpu.codegen import define
from irc.backends.cpu.codegen.builder import closure
from irc.backends.cpu.codegen.llvm import assembly, module_text
from irc.backends.cpu.compiler import Compiler
from irc.backends.cpu.scheduling import footprint, schedule
from irc.backends.cpu.scheduling.listing import listing
from irc.backends.cpu.target import Target
from irc.backends.cpu.variants import Variant
from irc.core.errors import unknown_name

_STAGES = ("lowered", "steps", "llvm", "assembly")


def memory_bound(compiler: Compiler, target: Target, threads: int) -> int | None:
    found = compiler.lowered(Variant())
    return found and footprint.memory_bound(schedule(found[0], target, compiler.options), threads)


def described(compiler: Compiler, variants: Sequence[Variant], target: Target, stage: str) -> str:
    if stage not in _STAGES:
        raise unknown_name("stage", stage, _STAGES)
    if stage in ("lowered", "steps"):
        programs = [program for program, _ in filter(None, map(compiler.lowered, variants))]
        return "\n".join(
            listing(p if stage == "lowered" else schedule(p, target, compiler.options)) for p in programs
        )
    kernels = dict.fromkeys(
        kernel for _, made in compiler.assemblies(variants, [target]) for kernel in made.kernels
    )
    texts = {kernel: module_text(closure([define(kernel, target)])) for kernel in kernels}
    return "\n".join(
        f"; {k}\n{text if stage == 'llvm' else assembly(text, target)}" for k, text in texts.items()
    )
