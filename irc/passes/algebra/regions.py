"""Computes a connected part of a graph in another layout, where that needs fewer nodes.

Moving one Transpose past one op gains nothing, and cannot get past a fork. So the whole region that
works in either layout is found, trimmed while that costs nothing, and rebuilt if it gains.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.rewrite import Rewriter

_MAX_REGION = 4096
_MAX_USES = 256


class Crossing(NamedTuple):
    """A way from one layout to another, and how many nodes it takes."""

    cost: int
    make: Callable[[Output], Output]


FREE = Crossing(0, lambda value: value)
IMPOSSIBLE = FREE._replace(cost=1 << 20)


class Layout:
    """Another arrangement of the elements of some values. A seam is a node that only changes layouts."""

    def is_seam(self, node: Node) -> bool:
        raise NotImplementedError

    def holds(self, value: Output) -> bool:
        """Does the value have a form in this layout?"""
        raise NotImplementedError

    def operands(self, node: Node) -> Sequence[Output]:
        """The leading inputs, which `node` can take in this layout; none if it needs the old one."""
        raise NotImplementedError

    def moved(self, node: Node, operands: Sequence[Output]) -> Node:
        """`node` on operands in this layout."""
        raise NotImplementedError

    def entry(self, value: Output, seam: Node | None) -> Crossing:
        """To this layout from `value` or, given the seam that computes it, from that seam's input."""
        raise NotImplementedError

    def exit(self, value: Output, seam: Node | None) -> Crossing:
        """From this layout to `value` or, given a seam that reads it, to that seam's output."""
        raise NotImplementedError

    def surcharge(self, value: Output, region: dict[Node, None]) -> int:
        """What the layout costs or saves at `value`, besides crossings."""
        return 0


class _Region:
    def __init__(self, layout: Layout, seeds: Iterable[Node], positions: dict[Node, int]) -> None:
        self.layout, self.positions = layout, positions
        self.entry, self.exit, self.operands = cache(layout.entry), cache(layout.exit), cache(layout.operands)
        self.nodes: dict[Node, None] = {}
        pending = list(seeds)
        for node in pending:
            if node not in self.nodes and len(self.nodes) < _MAX_REGION and self._admits(node):
                self.nodes[node] = None
                pending += self._neighbours(node)

    def _admits(self, node: Node) -> bool:
        is_plain = node in self.positions and not (node.control_inputs or node.control_users)
        return is_plain and bool(self.operands(node)) and all(len(v.uses) <= _MAX_USES for v in node.outputs)

    def _values(self, node: Node) -> list[Output]:
        return list(dict.fromkeys([*self.operands(node), *node.outputs]))

    def _neighbours(self, node: Node) -> list[Node]:
        held = [value for value in self._values(node) if self.layout.holds(value)]
        shared = [
            v for v in held if len(v.uses) <= _MAX_USES and (v.node is node or self.layout.is_seam(v.node))
        ]
        return [value.node for value in held] + [use.node for value in shared for use in value.uses]

    def _source_seam(self, value: Output) -> Node | None:
        return value.node if self.layout.is_seam(value.node) else None

    def _readers(self, value: Output) -> tuple[bool, list[Node | None]]:
        """Whether the region reads `value`; and who else does, as each seam and one None for the rest."""
        if len(value.uses) > _MAX_USES:
            return True, [None]
        outside = [n for n, index in value.uses if n not in self.nodes or index >= len(self.operands(n))]
        seams = [node if self.layout.is_seam(node) and node.inputs[0] is value else None for node in outside]
        return len(outside) < len(value.uses), list(dict.fromkeys(seams))

    def _cost(self, value: Output) -> int:
        """How many nodes the change of layout adds at `value`."""
        is_read, others = self._readers(value)
        cost = self.layout.surcharge(value, self.nodes)
        if value.node in self.nodes:
            exits = others if self.layout.holds(value) else []
            return cost + sum(self.exit(value, seam).cost - (seam is not None) for seam in exits)
        if not is_read:
            return cost
        seam = self._source_seam(value)
        if seam is not None and seam.inputs[0].node in self.nodes:
            return IMPOSSIBLE.cost
        return cost + self.entry(value, seam).cost - (seam is not None and not others)

    def gain(self) -> int:
        return -sum(map(self._cost, {value: None for node in self.nodes for value in self._values(node)}))

    def trim(self) -> None:
        """Leave out each node whose absence costs nothing."""
        pending = sorted(self.nodes, key=self.positions.__getitem__)
        while pending:
            if (node := pending.pop()) in self.nodes:
                values = self._values(node)
                cost = sum(map(self._cost, values))
                del self.nodes[node]
                if sum(map(self._cost, values)) > cost:
                    self.nodes[node] = None
                else:
                    pending += self._neighbours(node)

    def edits(self) -> dict[Output, Output]:
        """The replacements, last first, so that no new node reads a value that is already gone."""
        inner: dict[Output, Output] = {}
        edits: list[tuple[int, Output, Output]] = []
        for node in sorted(self.nodes, key=self.positions.__getitem__):
            for value in self.operands(node):
                if value not in inner:
                    seam = self._source_seam(value)
                    inner[value] = self.entry(value, seam).make(value if seam is None else seam.inputs[0])
            twin = self.layout.moved(node, [inner[value] for value in self.operands(node)])
            for value, new in zip(node.outputs, twin.outputs, strict=True):
                inner[value], is_held = new, self.layout.holds(value)
                for seam in self._readers(value)[1] if is_held else [None]:
                    crossing = self.exit(value, seam) if is_held else FREE
                    position = self.positions.get(node if seam is None else seam, self.positions[node] + 1)
                    edits.append((position, value if seam is None else seam.output(), crossing.make(new)))
        return {old: new for _, old, new in sorted(edits, key=lambda edit: -edit[0])}


def change_layouts(
    name: str, function: Function, rewriter: Rewriter, propose: Callable[[Node], Layout | None]
) -> None:
    """Try the layout that `propose` gives for a node on the region behind it: a seam's users, or itself."""
    positions: dict[Node, int] = {}
    tried: set[tuple[Node, Layout]] = set()
    for node in function.walk() if rewriter.allows(name) else ():
        if (layout := propose(node)) is None:
            continue
        positions = positions or {other: index for index, other in enumerate(function.ordered_ops())}
        seeds = node.users if layout.is_seam(node) else [node]
        region = _Region(layout, [seed for seed in seeds if (seed, layout) not in tried], positions)
        tried.update((member, layout) for member in region.nodes)
        region.trim()
        if region.gain() > 0:
            rewriter.replace_all(name, node, region.edits())
