"""Names that are unique in the whole model."""

from collections.abc import Iterable

from irc.core.errors import IrcError
from irc.core.function import Function
from irc.formats.onnx.writer.draft import Draft, Operation, Slot


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {"", *taken}
        self._counts: dict[str, int] = {}

    def claim(self, name: str) -> bool:
        is_free = name not in self._taken
        self._taken.add(name)
        return is_free

    def fresh(self, stem: str) -> str:
        """`stem` if that is free, and otherwise `stem` with a number."""
        name = stem
        while not self.claim(name):
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        return name


def name_values(function: Function, main: Draft) -> Names:
    """Name every slot: the interface first, then those whose own name is free, then the rest."""
    names = Names()
    ports = zip([*main.inputs, *main.outputs], [*function.parameters, *function.results], strict=True)
    for slot, port in ports:
        if slot.name != port.name and not names.claim(port.name):
            raise IrcError(f"{port!r}: another input or output has the same name, which ONNX does not allow")
        slot.name = port.name
    slots = [slot for graph in main.graphs() for slot in _slots(graph) if not slot.name]
    for slot in slots:
        if names.claim(slot.hint):
            slot.name = slot.hint
    for slot in slots:
        slot.name = slot.name or names.fresh(slot.hint or ("v" if slot.content is None else "c"))
    return names


def name_operations(main: Draft) -> dict[Operation, str]:
    """Nodes keep their own names where they can. The others are named after their ops."""
    operations, names = [operation for graph in main.graphs() for operation in graph.operations], Names()
    own = {operation: operation.name for operation in operations if names.claim(operation.name)}
    return {op: own.get(op) or names.fresh(op.name or op.op_type) for op in operations}


def _slots(graph: Draft) -> list[Slot]:
    made = [slot for operation in graph.operations for slot in operation.outputs]
    return [*graph.inputs, *graph.initializers, *made]
