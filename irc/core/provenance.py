"""Which source nodes a node came from.

A provenance is a source node's name, or a tuple of provenances, so joining takes constant time.
"""

from typing import TypeAlias

Provenance: TypeAlias = "str | tuple[Provenance, ...]"


def source_names(provenance: Provenance) -> tuple[str, ...]:
    """The names, each once, in order."""
    names: dict[str, None] = {}
    seen: set[int] = set()
    pending = [provenance]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            names[item] = None
        elif id(item) not in seen:
            seen.add(id(item))
            pending += reversed(item)
    return tuple(name for name in names if name)
