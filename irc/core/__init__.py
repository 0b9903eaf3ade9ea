"""The intermediate representation: types, symbolic integers, nodes and functions."""

VERSION = "0.1.0"
