"""Fourier transforms, random numbers, matrix inversion and the decoding of sequences."""

from irc.ops.signal.random import Multinomial, RandomNormal, RandomUniform

__all__ = ["Multinomial", "RandomNormal", "RandomUniform"]
