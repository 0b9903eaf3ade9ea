"""Fourier transforms. A complex tensor has a last axis of size 2: the real and the imaginary part."""

from typing import ClassVar

import numpy as np

from irc.core import symint
from irc.core.element_type import FLOAT, Array
from irc.core.fields import Aux, In, OptionalAux, optional
from irc.core.node import Node
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import UNKNOWN_SIZE, Dimension, sym
from irc.ops.indexing.checks import check_least_rank, count_in
from irc.reference import fourier, movement


class Fourier(Node):
    """Transforms along `axes`, each first cut or padded to its `signal_size`, where that is not -1.

    Negative axes count from the end without the axis of the two parts.
    """

    data: In
    axes: Aux
    signal_size: OptionalAux = optional()
    takes_complex: ClassVar[bool] = True
    gives_complex: ClassVar[bool] = True
    transform: ClassVar[str]
    """Its name in numpy.fft, which is loaded only on first use."""

    def validate_and_infer_types(self) -> None:
        kind, shape, axes = (
            self.common_type(self.data, kinds=FLOAT),
            self.data.partial_shape,
            self.known_ints(self.axes),
        )
        check_least_rank(self, self.data, 1 + self.takes_complex)
        if shape.rank is not None:
            self.check(not self.takes_complex or shape[-1].compatible(2), "the last axis must have size 2")
            sizes = list(shape[:-1] if self.takes_complex else shape)
            sizes = [UNKNOWN_SIZE] * len(sizes) if axes is None else self._transformed(sizes, axes)
            shape = PartialShape([*sizes, *[2] * self.gives_complex])
        self.set_output_type(0, kind, shape)

    def _transformed(self, sizes: list[Dimension], axes: list[int]) -> list[Dimension]:
        wanted = [sym(-1)] * len(axes) if self.signal_size is None else self.integers(self.signal_size)
        wanted = [UNKNOWN_SIZE] * len(axes) if wanted is None else wanted
        self.check(axes and len(wanted) == len(axes), "there must be axes, and one signal size for each")
        self.check(
            all(size.max >= -1 and size != 0 for size in wanted), "a signal size is neither positive nor -1"
        )
        axes = self.normal_axes(axes, len(sizes))
        if not self.gives_complex:
            sizes[axes[-1]] = 2 * (sizes[axes[-1]] - 1)
        for axis, size in zip(axes, wanted, strict=True):
            sizes[axis] = symint.select(symint.less(size, 0), sizes[axis], size)
        if not self.takes_complex:
            sizes[axes[-1]] = sizes[axes[-1]] // 2 + 1
        return sizes

    def compute(self, data: Array, axes: Array, signal_size: Array | None) -> Array:
        signal = fourier.to_complex(data) if self.takes_complex else data.astype(np.float64)
        named = axes.ravel().tolist()
        sizes = [signal.shape[axis] for axis in named]
        if not self.gives_complex:
            sizes[-1] = 2 * (sizes[-1] - 1)
        if signal_size is not None:
            sizes = np.where(signal_size.ravel() == -1, sizes, signal_size.ravel()).tolist()
        result = getattr(np.fft, self.transform)(signal, sizes, named)
        return fourier.to_pairs(result) if self.gives_complex else result


@op("DFT", version=7)
class DFT(Fourier):
    """The discrete Fourier transform of complex data along `axes`."""

    transform = "fftn"


@op("IDFT", version=7)
class IDFT(Fourier):
    """The inverse of DFT."""

    transform = "ifftn"


@op("RDFT", version=9)
class RDFT(Fourier):
    """The DFT of real data, without the redundant half along the last of `axes`."""

    transform, takes_complex = "rfftn", False


@op("IRDFT", version=9)
class IRDFT(Fourier):
    """The inverse of RDFT. By default the signal has an even size along the last of `axes`."""

    transform, gives_complex = "irfftn", False


class ShortTime(Node):
    data: In
    window: In
    frame_size: Aux
    frame_step: Aux

    def framing(self) -> tuple[Dimension, Dimension]:
        """The size of a frame, and the step between two."""
        size, step = count_in(self, self.frame_size, 1), count_in(self, self.frame_step, 1)
        self.check(self.ranked(self.window, 1)[0].min <= size.max, "the window is longer than a frame")
        return size, step


@op("STFT", version=15)
class STFT(ShortTime):
    """The RDFT of each windowed frame of a real signal [batch?, length]: [batch?, frames, frequencies, 2].

    A short window is centred in the frame. `transpose_frames` puts the frequencies before the frames.
    """

    transpose_frames: bool = False

    def validate_and_infer_types(self) -> None:
        (size, step), shape = self.framing(), self.data.partial_shape
        self.check(shape.rank in (None, 1, 2), "the signal must have rank 1 or 2")
        self.check(size.min <= shape[-1].max, "the signal is shorter than a frame")
        if shape.rank is not None:
            plane = [(shape[-1] - size) // step + 1, size // 2 + 1]
            shape = PartialShape([*shape[:-1], *(plane[::-1] if self.transpose_frames else plane), 2])
        self.set_output_type(0, self.common_type(self.data, self.window, kinds=FLOAT), shape)

    def compute(self, data: Array, window: Array, frame_size: Array, frame_step: Array) -> Array:
        spectra = fourier.stft(data, window, frame_size.item(), frame_step.item())
        return fourier.to_pairs(spectra.mT if self.transpose_frames else spectra)


@op("ISTFT", version=16)
class ISTFT(ShortTime):
    """The signal whose STFT is [batch?, frequencies, frames, 2], cut or padded to `signal_length`.

    `center` says that the signal had been padded by half a frame at each end, and `normalized` that
    the spectra had been divided by the root of the frame size.
    """

    signal_length: OptionalAux = optional()
    center: bool = False
    normalized: bool = False

    def validate_and_infer_types(self) -> None:
        (size, step), shape = self.framing(), self.data.partial_shape
        self.check(shape.rank in (None, 3, 4), "the data must have rank 3 or 4")
        self.check(shape[-1].compatible(2), "the last axis must have size 2")
        self.check(shape[-3].compatible(size // 2 + 1), "the frequencies must number frame_size // 2 + 1")
        length = (shape[-2] - 1) * step + (size % 2 if self.center else size)
        if self.signal_length is not None:
            length = count_in(self, self.signal_length)
        kind = self.common_type(self.data, self.window, kinds=FLOAT)
        self.set_output_type(0, kind, None if shape.rank is None else [*shape[:-3], length])

    def compute(
        self, data: Array, window: Array, frame_size: Array, frame_step: Array, length: Array | None
    ) -> Array:
        size = frame_size.item()
        signal = fourier.istft(fourier.to_complex(data).mT, window, size, frame_step.item())
        margin = size // 2 * self.center
        wanted = signal.shape[-1] - 2 * margin if length is None else length.item()
        after = margin + wanted - signal.shape[-1]
        front = [0] * (signal.ndim - 1)
        signal = movement.pad(signal, [*front, -margin], [*front, after], 0, "constant")
        return signal * size**0.5 if self.normalized else signal
