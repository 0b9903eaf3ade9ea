"""The model that `irc.compile` gives, which compiles a further variant when a feed needs one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

from irc._system.callers import warn_caller
from irc._system.forks import holding_off_forks
from irc._system.mapping import mapped
from irc.backends.cpu import cache
from irc.backends.cpu.options import checked_options, checked_threads
from irc.backends.cpu.runtime.calls import LoadedEntry
from irc.backends.cpu.runtime.container import Encoded, decoded
from irc.backends.cpu.runtime.image import Image
from irc.backends.cpu.runtime.model import NativeModel
from irc.backends.cpu.target import host
from irc.backends.cpu.variants import Variant, for_feed
from irc.backends.demands import ShapeDemands, interface_of
from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.core.fingerprint import fingerprint
from irc.core.function import Function

if TYPE_CHECKING:
    from irc.backends.cpu.compiler import Compiler

_MOST_VARIANTS = 9
_WORTH_MOVING = 64 << 20


class CpuExecutable(NativeModel):
    """A model as native code.

    `precision="bf16"` rounds the operands of products with weights, where the processor has bf16.
    `winograd=False` keeps 3x3 convolutions direct. `level` is the optimizer's.
    `round_activations` says whether products with quantized weights round their other operand to 8 bits;
    by default the model's file does.
    """

    def __init__(
        self,
        function: Function,
        threads: int | None = None,
        precision: Literal["f32", "bf16"] = "f32",
        winograd: bool = True,
        level: int = 2,
        round_activations: bool | None = None,
        **others: Any,
    ) -> None:
        self._options = checked_options(precision, winograd, level, round_activations, **others)
        count = checked_threads(threads)
        self._source, self._asked_threads, self._target = function.clone(), threads, host()
        self._fingerprint, interface = fingerprint(function), interface_of(self._source)
        self._blobs: dict[str, memoryview] = {}
        self._has_warned = False
        self._variants: dict[Variant, list[LoadedEntry]] = {}
        image = self._image(Variant())
        super().__init__(interface, image.machines[self._target.baseline], count)
        self._add(Variant(), image)

    @holding_off_forks()
    def save(self, path: str | os.PathLike[str], targets: Sequence[str] | str = ()) -> None:
        """Write a `.ircx` file, or a C library, for this machine or for the named targets."""
        from irc.backends.cpu.saving import save

        save(self._compiler(), path, [targets] if isinstance(targets, str) else targets)

    @property
    def memory_bound(self) -> int | None:
        """The most bytes that a call needs beside weights and inputs; None if a size has no upper bound."""
        from irc.backends.cpu.inspection import memory_bound

        return memory_bound(self._compiler(), self._target, self._threads)

    @holding_off_forks()
    def describe(self, stage: Literal["lowered", "steps", "llvm", "assembly"] = "steps") -> str:
        """The steps with their buffers and checks, before or after scheduling, or the code of the kernels."""
        from irc.backends.cpu.inspection import described

        return described(self._compiler(), list(self._variants), self._target, stage)

    def __reduce__(self) -> tuple[object, ...]:
        """The source model travels, because the other end may have another processor."""
        return CpuExecutable, (self._source, self._asked_threads, *self._options), self._kept()

    def _further_entries(self, arrays: Sequence[Array]) -> Iterator[LoadedEntry]:
        shapes = [array.shape for array in arrays]
        overridden = tuple(at for at, value in self._interface.defaults.items() if arrays[at] is not value)
        for variant in for_feed(shapes, overridden, is_relaxed=not self._demands.check(shapes)):
            known = self._variants.get(variant)
            yield from self._add(variant, self._image(variant)) if known is None else known

    @cached_property
    def _demands(self) -> ShapeDemands:
        return ShapeDemands(self._source)

    def _compiler(self) -> Compiler:
        from irc.backends.cpu.compiler import Compiler

        return Compiler(self._source, self._options, dict(self._blobs))

    @holding_off_forks()
    def _image(self, variant: Variant) -> Image:
        def compiled() -> Image:
            return self._compiler().image([variant], [self._target])

        if self._fingerprint is None:
            return compiled()
        path = cache.program_path(self._fingerprint, variant, self._options, self._target)
        return _cached(path) or _stored(compiled(), path) or compiled()

    def _add(self, variant: Variant, image: Image) -> list[LoadedEntry]:
        """The usual variant stays. Of the others the oldest gives way, with the weights that only it has.

        Forks share the three collections, so they are changed in place.
        """
        if image.slowness and not self._has_warned:
            self._has_warned = True
            warn_caller(image.slowness, RuntimeWarning)
        image = image._replace(
            weights={name: self._blobs.get(name, blob) for name, blob in image.weights.items()}
        )
        entries = [LoadedEntry(entry, image, self._machine, self._threads) for entry in image.entries]
        for oldest in list(self._variants)[1:][: 2 - _MOST_VARIANTS]:
            self._variants.pop(oldest, None)
        self._variants[variant] = entries
        self._entries[:] = [entry for own in list(self._variants.values()) for entry in own]
        needed = {name: blob for entry in self._entries for name, blob in entry.blobs.items()}
        self._blobs.update(needed)
        for name in set(self._blobs) - set(needed):
            self._blobs.pop(name, None)
        return entries


def _cached(path: Path) -> Image | None:
    with suppress(OSError, IrcError):
        image = decoded(mapped(path))
        cache.mark_used(path)
        return image
    return None


def _stored(image: Image, path: Path) -> Image | None:
    """Put an image in the cache, and give the one to run. None if the write failed half-way and spoilt it.

    Large weights move to the file, whose pages take the memory that they leave: fresh memory is slow to get.
    """
    weight_count = len(image.weights)

    def move(stream: BinaryIO) -> None:
        if encoded.size > _WORTH_MOVING:
            image.weights.clear()
        encoded.write(stream)

    with suppress(IrcError):  # An op that cannot be pickled.
        encoded = Encoded(image._replace(interface=image.interface._replace(defaults={})))
        cache.store(path, encoded.size, move)
    return image if len(image.weights) == weight_count else _cached(path)
