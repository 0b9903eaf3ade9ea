"""Draws a Function: as DOT, or as SVG by way of Graphviz."""

import html
import itertools
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from irc.core.errors import IrcError, UnsupportedError
from irc.core.function import Function, all_nodes
from irc.core.node import Node
from irc.core.output import Output
from irc.core.terminals import Constant, Parameter, Result
from irc.formats.companions import replacing_model

MAX_DRAWN = 300
"""The most nodes in a drawing. Past it nobody can read one, and Graphviz takes minutes."""
_AROUND = 40
_MAX_LABEL = 60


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
    """The nodes nearest to the named one or, without a name, the first `MAX_DRAWN`."""
    nodes = [n for n in all_nodes(function) if not isinstance(n, Constant)]
    chosen = nodes[:MAX_DRAWN] if around is None else _nearest(function.value(around).node)
    numbers = {node: number for number, node in enumerate(chosen)}
    lines = ["digraph {", 'node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11]']
    lines += ["edge [fontname=Helvetica, fontsize=9]", *_statements(function, numbers)]
    if len(chosen) < len(nodes):
        hint = "; --around NAME chooses others" * (around is None)
        lines.append(f'labelloc=t; label="{len(chosen)} of {len(nodes)} nodes{hint}"')
    return "\n".join([*lines, "}\n"])


def _nearest(centre: Node) -> list[Node]:
    found = [centre]
    for node in found:
        for other in (*(source.node for source in node.inputs), *node.users):
            if len(found) < _AROUND and other not in found and not isinstance(other, Constant):
                found.append(other)
    return found


def _statements(function: Function, numbers: dict[Node, int]) -> Iterator[str]:
    for node in filter(numbers.__contains__, function.ordered_ops()):
        own = f"n{numbers[node]}"
        colour = "#dbeafe" if isinstance(node, Parameter | Result) else "#f4f4f5"
        yield f'{own} [label=<{_label(node)}>, fillcolor="{colour}"]'
        for source in node.inputs:
            if source.node in numbers:
                yield f"n{numbers[source.node]} -> {own} [label=< {_text(_type(source))}>]"
        for earlier in filter(numbers.__contains__, node.control_inputs):
            yield f"n{numbers[earlier]} -> {own} [style=dashed]"
        for index, body in enumerate(node.bodies if node.has_bodies else ()):
            yield from (f"subgraph cluster_{own}_{index} {{", 'label=""', *_statements(body, numbers), "}")
            for result in filter(numbers.__contains__, body.results):
                yield f"n{numbers[result]} -> {own} [style=dotted]"


def _label(node: Node) -> str:
    constants = (source for source in node.inputs if isinstance(source.node, Constant))
    rows = [node.name, *map(_constant, itertools.islice(constants, 6))]
    kind = getattr(node, "op_type", "") or node.type_info.name
    return "<br/>".join([f"<b>{_text(kind)}</b>", *map(_text, filter(None, rows))])


def _type(value: Output) -> str:
    return f"{value.element_type}{value.partial_shape}"


def _constant(value: Output) -> str:
    array = value.constant
    return str(array) if array is not None and array.size <= 6 and array.ndim < 2 else _type(value)


def _text(text: str) -> str:
    """Text for an HTML-like label, where Graphviz reads backslashes and XML bars control characters."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    shown = shown if len(shown) <= _MAX_LABEL else f"…{shown[-_MAX_LABEL:]}"
    return html.escape(shown).replace("\\", "\\\\")
