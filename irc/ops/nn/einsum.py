"""Einsum, and its spelling as matrix products."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irc.core.element_type import NUMBER, Array, i64
from irc.core.fields import InList
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.ops.nn.layer import size_of
from irc.ops.tensor import (
    Broadcast,
    Concat,
    Gather,
    MatMul,
    Range,
    ReduceProd,
    ReduceSum,
    Reshape,
    ShapeOf,
    Transpose,
    Unsqueeze,
)  # fmt: skip

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class Term(NamedTuple):
    """A value with one letter for each axis."""

    value: Output
    labels: str

    def size(self, label: str) -> Dimension:
        return self.value.partial_shape[self.labels.index(label)]

    def sizes(self, labels: str) -> Output:
        return Gather(ShapeOf(self.value), [self.labels.index(label) for label in labels], 0).output()

    def ordered(self, labels: str) -> "Term":
        if labels == self.labels:
            return self
        return Term(Transpose(self.value, [self.labels.index(c) for c in labels]).output(), labels)

    def aligned(self, labels: str) -> Output:
        """The value, such that it broadcasts to the axes `labels`."""
        own = self.ordered(_among(labels, self.labels))
        labels = labels.lstrip(_except(labels, own.labels))
        missing = [axis for axis, label in enumerate(labels) if label not in own.labels]
        return Unsqueeze(own.value, missing).output() if missing else own.value

    def summed_to(self, kept: str) -> "Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return Term(ReduceSum(self.value, axes).output(), _among(self.labels, kept)) if axes else self

    def diagonal(self) -> "Term":
        """The term with each repeated label brought down to one axis."""
        value, labels = self
        while repeated := [label for label in labels if labels.count(label) > 1]:
            pair = [labels.index(repeated[0]), labels.rindex(repeated[0])]
            rest = [axis for axis in range(len(labels)) if axis not in pair]
            size = size_of(value, pair[0])
            flat = Concat([Gather(ShapeOf(value), rest, 0), Unsqueeze(size * size, [0])], 0)
            square = Reshape(Transpose(value, rest + pair), flat)
            value = Gather(square, Range(0, size * size, size + 1, i64), -1).output()
            labels = "".join(labels[axis] for axis in rest) + repeated[0]
        return Term(value, labels)

    def stretched_to(self, other: "Term", labels: str) -> "Term":
        """The term with those of the axes `labels` that may be 1 as long as they are in `other`."""
        short = [c for c in labels if self.size(c).compatible(1) and not self.size(c).same_as(other.size(c))]
        if not short:
            return self
        target: list[Value] = [other.sizes(c) if c in short else [1] for c in self.labels]
        return Term(Broadcast(self.value, Concat(target, 0), mode="bidirectional").output(), self.labels)

    def as_matrix(self, batch: str, rows: str, columns: str) -> tuple[Output, bool]:
        """The value as [batch..., rows, columns], or its transpose if the flag is set."""
        is_swapped = self.labels[-1:] in rows and bool(rows)
        groups = (columns, rows) if is_swapped else (rows, columns)
        value = self.ordered(batch + "".join(groups)).value
        if len(rows) != 1 or len(columns) != 1:
            merged = [
                ReduceProd(self.sizes(group), [0], keep_dims=True) if group else [1] for group in groups
            ]
            value = Reshape(value, Concat([self.sizes(batch), *merged], 0)).output()
        return value, is_swapped


def _among(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _except(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)


def _product(a: Term, b: Term, kept: str) -> Term:
    """The product of two terms, summed over the labels that are not `kept`."""
    a, b = a.summed_to(kept + b.labels), b.summed_to(kept + a.labels)
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, kept), _except(shared, kept)
    if not inner:
        labels = _among("".join(dict.fromkeys(kept)), a.labels + b.labels)
        return Term(a.aligned(labels) * b.aligned(labels), labels)
    a, b = a.stretched_to(b, inner), b.stretched_to(a, inner)
    rows, columns = _except(a.labels, shared), _except(b.labels, shared)
    (left, swaps_left), (right, swaps_right) = (
        a.as_matrix(batch, rows, inner),
        b.as_matrix(batch, inner, columns),
    )
    value = MatMul(left, right, swaps_left, swaps_right).output()
    if len(rows) != 1 or len(columns) != 1:
        leading = Gather(ShapeOf(value), list(range(len(batch))), 0)
        value = Reshape(value, Concat([leading, a.sizes(rows), b.sizes(columns)], 0)).output()
    return Term(value, batch + rows + columns)


@op("Einsum", version=7)
class Einsum(Node):
    """Products of `values`, summed as `equation` says in numpy's notation. Sizes of 1 broadcast."""

    values: InList
    equation: str

    def spelled_out(self, ranks: Sequence[int | None]) -> tuple[list[str], str] | None:
        """A letter for each axis of each input and of the result; None if that needs an unknown rank."""
        left, arrow, result = self.equation.replace(" ", "").partition("->")
        terms = left.split(",")
        self.check(all(map(_TERM.fullmatch, [*terms, result])), f"{self.equation!r} is not an equation")
        self.check(len(terms) == len(ranks), f"the equation has {len(terms)} terms for {len(ranks)} inputs")
        if not arrow:
            result = "..." + "".join(c for c in sorted(left) if c.isalpha() and left.count(c) == 1)
        named = result.replace("...", "")
        self.check(len(set(named) & set(left)) == len(named), "a label of the result is repeated or unknown")
        hidden = []
        for term, rank in zip(terms, ranks, strict=True):
            if rank is None and "..." in term:
                return None
            count = 0 if rank is None else rank - len(term.replace("...", ""))
            self.check(count == 0 or (count > 0 and "..." in term), f"{term!r} does not fit rank {rank}")
            hidden.append(count)
        spare = _except(string.ascii_letters, left)[: max(hidden)]
        self.check(len(spare) == max(hidden), "there are more axes than letters")
        terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, hidden, strict=True)]
        return terms, result.replace("...", spare)

    def validate_and_infer_types(self) -> None:
        spelled, shape = self.spelled_out([value.rank for value in self.inputs]), PartialShape()
        if spelled is not None:
            sizes: dict[str, PartialShape] = {}
            for value, term in zip(self.inputs, spelled[0], strict=True):
                own: dict[str, Dimension] = {}
                for label, size in zip(term, self.ranked(value, len(term)), strict=True):
                    own[label] = self.equal_size(own.get(label, size), size, f"the sizes of {label!r}")
                for label, size in own.items():
                    sizes[label] = self.broadcast_shape(
                        PartialShape([size]), sizes.get(label, PartialShape([]))
                    )
            shape = PartialShape([sizes[label][0] for label in spelled[1]])
        self.set_output_type(0, self.common_type(*self.inputs, kinds=NUMBER), shape)

    def compute(self, values: list[Array]) -> Array:
        terms, result = self.spelled_out([value.ndim for value in values]) or ([], "")
        return np.einsum(f"{','.join(terms)}->{result}", *values, optimize=True)

    def decompose(self) -> Output | None:
        ranks = [value.rank for value in self.inputs]
        spelled = None if None in ranks else self.spelled_out(ranks)
        if spelled is None:
            return None
        labels, result = spelled
        total, *rest = (Term(*pair).diagonal() for pair in zip(self.inputs, labels, strict=True))
        for position, term in enumerate(rest, 2):
            total = _product(total, term, result + "".join(labels[position:]))
        return total.summed_to(result).ordered(result).value

    def count_flops(self) -> None:
        return None
