"""Fourier transforms, random numbers, matrix inversion and the decoding of sequences."""

from irc.ops.signal.decoding import CTCGreedyDecoder, CTCGreedyDecoderSeqLen, GatherTree
from irc.ops.signal.fourier import DFT, IDFT, IRDFT, ISTFT, RDFT, STFT
from irc.ops.signal.inverse import Inverse
from irc.ops.signal.random import Multinomial, RandomNormal, RandomUniform

__all__ = [
    "DFT",
    "IDFT",
    "IRDFT",
    "ISTFT",
    "RDFT",
    "STFT",
    "CTCGreedyDecoder",
    "CTCGreedyDecoderSeqLen",
    "GatherTree",
    "Inverse",
    "Multinomial",
    "RandomNormal",
    "RandomUniform",
]
