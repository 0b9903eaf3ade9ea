"""A model at a glance, with its costs as formulas in the symbolic dimensions."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from irc import ops
from irc.core.composite import decomposed
from irc.core.evaluator import Schedule
from irc.core.expression import Symbol
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.core.symint import SymInt, sym
from irc.debug.verify import all_nodes
from irc.passes.manager import count_ops

_MAX_POINTS = 64


def summary(function: Function) -> str:
    function = function.clone()
    function.reshape({p.name: _named(p) for p in function.parameters if p.shape.rank})
    counts = count_ops(function)
    weights: Counter[str] = Counter()
    for node in {id(n.value): n for n in all_nodes(function) if isinstance(n, ops.Constant)}.values():
        weights[node.output().element_type.name] += int(_bytes(node.output()))
    rows = [
        *(("input", f"{p.name} : {p.element_type}{p.shape}") for p in function.parameters),
        *(("output", f"{r.name} : {r.value.element_type}{r.value.partial_shape}") for r in function.results),
        ("ops", f"{counts.total()}: " + ", ".join(f"{n} {kind}" for kind, n in counts.most_common())),
        ("weights", ", ".join(f"{size:,} bytes of {kind}" for kind, size in weights.most_common()) or "none"),
        ("FLOPs", _formula(_flops(function.ordered_ops()))),
        ("peak memory", f"{_formula(*_peaks(function))} bytes of activations"),
    ]
    return "\n".join(f"{label:12} {text}" for label, text in rows)


def _named(parameter: ops.Parameter) -> list[SymInt]:
    """The shape with a name for each dynamic size, so that formulas can mention it."""
    sizes = enumerate(parameter.shape)
    return [
        n if n.expression else SymInt.symbol(f"{parameter.name}.{axis}", n.min, n.max) for axis, n in sizes
    ]


def _formula(terms: Iterable[SymInt], *others: Iterable[SymInt]) -> str:
    if others:
        return f"max({', '.join(_formula(option) for option in (terms, *others))})"
    listed = list(terms)
    known = [term for term in listed if term.expression and all(s.name for s in term.symbols)]
    total = sum(known, sym(0))
    text = f"at least {total.min}" if total.expression is None else str(total.expression)
    return text + " + a part that depends on data" * (len(known) < len(listed))


def _bytes(value: Output) -> SymInt:
    return value.partial_shape.size * value.element_type.bitwidth // 8


def _flops(nodes: Iterable[Node]) -> Iterator[SymInt]:
    """Two for each multiply-add of the products and convolutions. An If counts its dearer branch."""
    for node in nodes:
        if node.has_bodies:
            costs = [list(_flops(body.ordered_ops())) for body in node.bodies]
            dearer = max(costs, key=lambda terms: _value({}, sum(terms, sym(0))))
            yield from (term * getattr(node, "iterations", 1) for term in dearer)
        elif (count := node.count_flops()) is not None:
            yield count
        elif parts := decomposed(node):
            sources = {value.node for value in node.inputs}
            yield from _flops(post_order((part.node for part in parts), skip=sources.__contains__))


def _value(wishes: Mapping[Symbol, int], number: SymInt) -> float:
    sizes = {
        symbol: int(min(max(wishes.get(symbol, 100), symbol.min), symbol.max)) for symbol in number.symbols
    }
    return number.min if number.expression is None else number.evaluate(sizes)


def _peaks(function: Function) -> list[list[SymInt]]:
    """The sizes of the live values at the steps that hold the most when each symbol is small or large."""
    nodes = [n for n in function.ordered_ops() if not isinstance(n, ops.Result)]
    live: Counter[SymInt] = Counter()
    moments: dict[SymInt, list[SymInt]] = {sym(0): []}
    for node, dead in Schedule(nodes, [result.value for result in function.results]).steps.items():
        live.update(_bytes(value) for value in node.outputs if value.constant is None)
        terms = [size * count for size, count in live.items()]
        moments.setdefault(sum(terms, sym(0)), terms)
        live -= Counter(_bytes(value) for value in dead if value.constant is None)
    symbols = sorted({symbol for total in moments for symbol in total.symbols}, key=lambda symbol: symbol.key)
    points = itertools.islice(itertools.product((1, 1 << 16), repeat=len(symbols)), _MAX_POINTS)
    winners = (max(moments, key=partial(_value, dict(zip(symbols, point, strict=True)))) for point in points)
    return [moments[peak] for peak in dict.fromkeys(winners)]
