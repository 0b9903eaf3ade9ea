"""Draws a Function: as DOT, or as SVG by way of Graphviz."""

import html
import itertools
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from irc.core.errors import IrcError, UnsupportedError
from irc.core.function import Function, all_nodes
from irc.core.node import Node, op_name_of
from irc.core.output import Output
from irc.core.terminals import Constant, Parameter, Result
from irc.formats.companions import replacing_model
from irc.formats.repeats import Block, blocks_of

MAX_DRAWN = 300
"""The most boxes in a drawing. Past it nobody can read one, and Graphviz takes minutes."""
_AROUND = 40
_LEAST_FOLDED, _MAX_FOLDED = 60, 5000
_MAX_LISTED, _MAX_LABEL, _MAX_SIZE_LABEL = 3, 60, 20
_DEVICE_COLOURS = ("#fde68a", "#bbf7d0", "#fbcfe8", "#ddd6fe", "#fed7aa", "#a5f3fc")
_CUT = '[label="…", shape=plaintext, style=""]'


def write(function: Function, path: Path, *, around: str | None = None) -> None:
    text = (to_svg if path.suffix.lower() == ".svg" else to_dot)(function, around)
    with replacing_model(function, path) as [stream]:
        stream.write(text.encode())


def to_svg(function: Function, around: str | None = None) -> str:
    text, program = to_dot(function, around), shutil.which("dot")
    if program is None:
        raise UnsupportedError("drawing needs the program `dot` from Graphviz; a .dot file does not")
    done = subprocess.run([program, "-Tsvg"], input=text, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise IrcError(f"Graphviz failed: {done.stderr.strip()}")
    return done.stdout


def to_dot(function: Function, around: str | None = None) -> str:
    """The nodes nearest to the named one or, without a name, the first `MAX_DRAWN` boxes."""
    nodes = [n for n in all_nodes(function) if not isinstance(n, Constant)]
    if around is not None:
        drawing = _Drawing(_nearest(function.value(around).node), folds=False)
    else:
        drawing = _Drawing(nodes[:_MAX_FOLDED], folds=len(nodes) > _LEAST_FOLDED)
    lines = ["digraph {", 'node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11]']
    lines += ["edge [fontname=Helvetica, fontsize=9]", "graph [fontname=Helvetica]"]
    lines += [*drawing.boxes(function), *drawing.edges()]
    if len(drawing.homes) < len(nodes):
        hint = "; --around NAME chooses others" * (around is None)
        lines.append(f'labelloc=t; label="{len(drawing.homes)} of {len(nodes)} nodes{hint}"')
    return "\n".join([*lines, "}\n"])


def _nearest(centre: Node) -> list[Node]:
    found = [centre]
    for node in found:
        for other in (*(source.node for source in node.inputs), *node.users):
            if len(found) < _AROUND and other not in found and not isinstance(other, Constant):
                found.append(other)
    return found


class _Drawing:
    """A box is a node, or a block like one that was drawn before."""

    def __init__(self, nodes: Sequence[Node], *, folds: bool) -> None:
        blocks = blocks_of(nodes) if folds else [Block(place, (node,)) for place, node in enumerate(nodes)]
        self.homes: dict[Node, Block] = {}
        self._ids: dict[Block, str] = {}
        self._firsts: dict[int, Block] = {}
        self._titles: dict[Block, str] = {}
        self._blocks = [block for block in blocks if len(self._ids) < MAX_DRAWN and self._choose(block)]
        devices = dict.fromkeys(node.device for node in self.homes if node.device)
        self._colours = dict(zip(devices, itertools.cycle(_DEVICE_COLOURS), strict=False))

    def _choose(self, block: Block) -> bool:
        first = self._firsts.setdefault(block.kind, block)
        if first is block and block.halves:
            return all(map(self._choose, block.halves))
        if len(block.nodes) > _MAX_LISTED:
            self._titles.setdefault(first, f"block {len(self._titles) + 1}")
        self._ids[block] = f"n{len(self._ids)}"
        self.homes.update(dict.fromkeys(block.nodes, block))
        return True

    def boxes(self, function: Function) -> Iterator[str]:
        for block in self._blocks:
            if block.nodes[0].function is function:
                yield from self._boxes_of(block)

    def _boxes_of(self, block: Block) -> Iterator[str]:
        if block not in self._ids:
            inner = [line for half in block.halves for line in self._boxes_of(half)]
            title = self._titles.get(block)
            yield from [f'subgraph "cluster {title}" {{', f'label="{title}"', *inner, "}"] if title else inner
            return
        own, node = self._ids[block], block.nodes[-1]
        colour = self._colours.get(
            node.device, "#dbeafe" if isinstance(node, Parameter | Result) else "#f4f4f5"
        )
        shape = ", peripheries=2" * bool(block.halves)
        yield f'{own} [label=<{self._label(block)}>, fillcolor="{colour}"{shape}]'
        for index, body in enumerate(node.bodies if node.has_bodies else ()):
            yield from (f"subgraph cluster_{own}_{index} {{", 'label=""', *self.boxes(body), "}")
            for result in filter(self.homes.__contains__, body.results):
                yield f"{self._ids[self.homes[result]]} -> {own} [style=dotted]"

    def _label(self, block: Block) -> str:
        node = block.nodes[-1]
        title = ", ".join(map(op_name_of, block.nodes))
        rows = [node.name, node.device and f"on {node.device}"]
        if len(block.nodes) > _MAX_LISTED:
            title = f"like {self._titles[self._firsts[block.kind]]}, {len(block.nodes)} nodes"
        elif not block.halves:
            pairs = zip(node.input_ports(), node.inputs, strict=True)
            rows += [f"{port.name}: {_constant(v)}" for port, v in pairs if isinstance(v.node, Constant)][:6]
        return "<br/>".join([f"<b>{_text(title)}</b>", *map(_text, filter(None, rows))])

    def edges(self) -> Iterator[str]:
        """An edge to or from what is not drawn ends in three dots."""
        lines: dict[str, None] = {}
        for node, block in self.homes.items():
            own = self._ids[block]
            for index, source in enumerate(node.inputs):
                if self.homes.get(source.node) is not block and not isinstance(source.node, Constant):
                    start = (
                        self._ids[self.homes[source.node]]
                        if source.node in self.homes
                        else f"{own}_in{index}"
                    )
                    lines.update({} if source.node in self.homes else {f"{start} {_CUT}": None})
                    role = "" if block.halves else _role(node, index)
                    lines[f"{start} -> {own} [label=< {role}{_text(_type(source))}>]"] = None
            for earlier in filter(self.homes.__contains__, node.control_inputs):
                lines[f"{self._ids[self.homes[earlier]]} -> {own} [style=dashed]"] = None
            if any(user not in self.homes for user in node.users):
                lines.update(dict.fromkeys([f"{own}_out {_CUT}", f"{own} -> {own}_out"]))
        return iter(lines)


def _role(node: Node, index: int) -> str:
    """Which operand an edge is, where the order matters: its field's name, or its place in a list."""
    if len(node.inputs) < 2 or node.is_commutative:
        return ""
    port = node.input_ports()[index]
    return f"<b>{index - port.span(node).start if port.is_list else port.name}</b> "


def _type(value: Output) -> str:
    """A long name or formula for a size would crowd out the other sizes."""
    if value.rank is None:
        return f"{value.element_type}{value.partial_shape}"
    sizes = (text if len(text) <= _MAX_SIZE_LABEL else "?" for text in map(str, value.partial_shape))
    return f"{value.element_type}[{', '.join(sizes)}]"


def _constant(value: Output) -> str:
    array = value.constant
    return str(array) if array is not None and array.size <= 6 and array.ndim < 2 else _type(value)


def _text(text: str) -> str:
    """Text for an HTML-like label, where Graphviz reads backslashes and XML bars control characters."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    shown = shown if len(shown) <= _MAX_LABEL else f"…{shown[-_MAX_LABEL:]}"
    return html.escape(shown).replace("\\", "\\\\")
