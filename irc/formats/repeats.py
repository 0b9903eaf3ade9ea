"""Finds the blocks that a graph repeats, so that a drawing can show each once.

A block that only one other reads may join it. Pairs of that kind join wherever they occur alike, the most
frequent first, until no pair occurs twice. Blocks of one kind then have the same ops, wired the same way.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import attrs

from irc.core.node import Node


@attrs.frozen(eq=False)
class Block:
    """Only the last node is read from outside. `halves` is empty for a single node."""

    kind: int
    nodes: tuple[Node, ...]
    halves: tuple["Block", ...] = ()


def blocks_of(nodes: Sequence[Node]) -> list[Block]:
    """In the order of their last nodes. Nodes without inputs or outputs, or with bodies, stay alone."""
    kinds: dict[Hashable, int] = {}

    def kind_for(key: Hashable) -> int:
        return kinds.setdefault(key, len(kinds))

    def single(node: Node) -> Block:
        is_plain = (
            node.inputs
            and node.outputs
            and not (node.has_bodies or node.control_inputs or node.control_users)
        )
        key = node.type_info, getattr(node, "op_type", ""), node.device
        return Block(kind_for(key if is_plain else node), (node,))

    homes = {node: single(node) for node in nodes}
    while pairs := _frequent_pairs(homes):
        changed: set[int] = set()
        for key, found in pairs:
            if changed.isdisjoint(own := {block.kind for block in found[0]}):
                changed |= own
                for first, second in found:
                    if homes[first.nodes[0]] is first and homes[second.nodes[0]] is second:
                        joined = Block(kind_for(key), first.nodes + second.nodes, (first, second))
                        homes.update(dict.fromkeys(joined.nodes, joined))
    return [homes[node] for node in nodes if homes[node].nodes[-1] is node]


def _frequent_pairs(homes: dict[Node, Block]) -> list[tuple[Hashable, list[tuple[Block, Block]]]]:
    """Those that occur twice, and more than half as often as the most frequent."""
    places = {
        node: place for block in dict.fromkeys(homes.values()) for place, node in enumerate(block.nodes)
    }
    pairs = defaultdict(list)
    for block in dict.fromkeys(homes.values()):
        uses = [(value.index, use) for value in block.nodes[-1].outputs for use in value.uses]
        readers = {homes.get(use.node) for _, use in uses}
        if len(readers) == 1 and (reader := readers.pop()) is not None and reader.kind != block.kind:
            wiring = frozenset((index, places[use.node], use.index) for index, use in uses)
            pairs[block.kind, reader.kind, wiring].append((block, reader))
    least = max(2, max(map(len, pairs.values()), default=0) // 2 + 1)
    return sorted([item for item in pairs.items() if len(item[1]) >= least], key=lambda item: -len(item[1]))
