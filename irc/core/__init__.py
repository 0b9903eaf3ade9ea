"""The intermediate representation: types, symbolic integers, nodes and functions."""
