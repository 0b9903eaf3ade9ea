"""The stated limits. Each lies well above real use."""

MAX_RANK = 64
"""The most axes of a tensor, which is also numpy's limit."""

MAX_NESTING = 32
"""How deep bodies may lie within bodies."""

MAX_EXPRESSION_SIZE = 200
"""The most terms and atoms in a symbolic expression. Past it only the interval is kept."""

MAX_PROOF_WORK = 10_000
"""The most terms and atoms that the search for one proof looks at. Past it the question stays open."""

MAX_TRACKED_ELEMENTS = 64
"""The largest tensor whose elements type inference follows one by one."""

MAX_INFERRED_INPUT = 4096
"""The largest constant that type inference reads to learn a value."""

MAX_ENUMERATED_POINTS = 256
"""Expressions over at most this many combinations of sizes get exact bounds by enumeration."""

MAX_FOLDED_BYTES = 1 << 30
"""The largest tensor that constant folding computes, even as a step toward a smaller one."""
