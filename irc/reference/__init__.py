"""Numpy kernels: arrays in, arrays out, with no knowledge of nodes."""
