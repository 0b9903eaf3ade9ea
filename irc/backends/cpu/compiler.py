"""The stages in order: optimize, lower, schedule, assemble, and then generate code and pack weights."""

import gc
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial

import numpy as np

from irc._system.crew import Crew
from irc._system.terminal import progress
from irc.backends.cpu.codegen import Definition, define
from irc.backends.cpu.codegen.builder import closure
from irc.backends.cpu.codegen.objects import Objects
from irc.backends.cpu.lowering import lower, prepared
from irc.backends.cpu.machine.assembler import Assembly, assemble
from irc.backends.cpu.machine.execution import exported
from irc.backends.cpu.options import Options
from irc.backends.cpu.program.buffers import Packing
from irc.backends.cpu.program.steps import Program
from irc.backends.cpu.runtime.image import Code, Entry, Image
from irc.backends.cpu.scheduling import schedule
from irc.backends.cpu.scheduling.slowness import slowness
from irc.backends.cpu.target import Target
from irc.backends.cpu.variants import Variant
from irc.backends.cpu.weights import WeightStore
from irc.backends.demands import ShapeDemands, interface_of, refuse_missing_ops
from irc.core.element_type import Array
from irc.core.function import Function, all_nodes
from irc.core.memory import owner_of, release_pages
from irc.core.terminals import Constant

_WORTH_COLLECTING = 8 << 20


class Compiler:
    """Compiles variants of one model, which share their weights."""

    def __init__(
        self, source: Function, options: Options, packed: Mapping[str, memoryview] | None = None
    ) -> None:
        refuse_missing_ops(source)
        self.source, self.options, self.interface = source, options, interface_of(source)
        self.weights = WeightStore(packed or {})
        self.slowness = ""
        """The warning that is due for what has been scheduled, if any."""
        self._advance: Callable[[str], None] = lambda stage: None

    def lowered(self, variant: Variant) -> tuple[Program, Function] | None:
        """The program, and the variant as a Function. None if it needs the ranks of a feed."""
        function = variant.of(self.source)
        graph = prepared(function, self.options.level, self._advance)
        values = (value for node in all_nodes(graph) if node.outputs for value in node.inputs)
        is_vague = any(value.rank is None and value.element_type.kind != "opaque" for value in values)
        if variant.needs_ranks and is_vague and not all(p.shape.is_static for p in graph.parameters):
            return None
        if (largest := max(_weights(function), key=np.size, default=None)) is not None:
            release_pages(largest)  # Folding has touched them.
        self._advance("lowering")
        return lower(graph, self.options), function

    def assemblies(
        self, variants: Sequence[Variant], targets: Sequence[Target]
    ) -> list[tuple[Target, Assembly]]:
        found = []
        for program, function in filter(None, map(self.lowered, variants)):
            takes = [at for at, parameter in enumerate(function.parameters) if parameter.default is None]
            for target in targets:
                self._advance("scheduling")
                scheduled = schedule(program, target, self.options)
                self.slowness = self.slowness or slowness(scheduled)
                found.append(
                    (
                        target,
                        assemble(scheduled, takes, ShapeDemands(function), self.interface.variable_names),
                    )
                )
        return found

    def packed(self, assemblies: Sequence[Assembly], crew: Crew) -> list[list[str]]:
        """The names of each one's weights. Its list is emptied, so that no source outlives its packing."""
        if _folded_bytes(assemblies, self.source) > _WORTH_COLLECTING:
            gc.collect()  # A graph is a cycle, and would keep each folded weight beside its packed form.
        names = [[""] * len(assembly.weights) for assembly in assemblies]

        def pack(weight: Array | Packing, own: list[str], at: int) -> None:
            own[at] = self.weights.add(weight)

        for assembly, own in zip(assemblies, names, strict=True):
            for at in range(len(own)):
                crew.start(partial(pack, assembly.weights[at], own, at))
            assembly.weights.clear()
        crew.finish(lambda: self._advance("packing weights"))
        return names

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        with progress("compiling") as self._advance:
            yield

    def image(self, variants: Sequence[Variant], targets: Sequence[Target]) -> Image:
        with closing(Objects()) as objects, self.showing_progress():
            return self._image(variants, targets, objects)

    def _image(self, variants: Sequence[Variant], targets: Sequence[Target], objects: Objects) -> Image:
        def linked(definitions: Sequence[Definition], target: Target) -> Code:
            return objects.linked(closure(definitions), target, lambda: self._advance("generating code"))

        routines = {baseline: exported(baseline) for baseline in dict.fromkeys(t.baseline for t in targets)}
        for baseline, exports in routines.items():
            objects.request(closure(exports.values()), baseline)
        assemblies, kernels = self.assemblies(variants, targets), list[list[Definition]]()
        for target, assembly in assemblies:
            kernels.append([])
            for kernel in assembly.kernels:
                kernels[-1].append(define(kernel, target))
                for definition in closure(kernels[-1][-1:]):
                    objects.request([definition], target)
                self._advance("generating code")
        names, entries = self.packed([assembly for _, assembly in assemblies], objects.crew), []
        for (target, assembly), definitions, weights in zip(assemblies, kernels, names, strict=True):
            code = linked(definitions, target)
            offsets = [code.exports[definition.name] for definition in definitions]
            table, steps = memoryview(assembly.table), memoryview(json.dumps(assembly.steps).encode())
            callbacks = [fallback.function for fallback in assembly.fallbacks]
            entries.append(
                Entry(
                    target,
                    assembly.takes,
                    table,
                    code._replace(exports={}),
                    offsets,
                    weights,
                    callbacks,
                    steps,
                )
            )
        machines = {}
        for baseline, exports in routines.items():
            code = linked(list(exports.values()), baseline)
            machines[baseline] = code._replace(
                exports={name: code.exports[d.name] for name, d in exports.items()}
            )
        blobs = {name: self.weights.blobs[name] for own in names for name in own}
        return Image(self.interface, machines, entries, blobs, self.slowness)


def _folded_bytes(assemblies: Sequence[Assembly], source: Function) -> int:
    """The size of the arrays to be packed that the optimizer made, and that are not views of the source's."""
    given = {id(owner_of(array)) for array in _weights(source)}
    weights = (weight for assembly in assemblies for weight in assembly.weights)
    arrays = (array for w in weights for array in (w.sources if isinstance(w, Packing) else [w]))
    return sum(array.nbytes for array in arrays if array is not None and id(owner_of(array)) not in given)


def _weights(function: Function) -> Iterator[Array]:
    return (node.value for node in all_nodes(function) if isinstance(node, Constant))
