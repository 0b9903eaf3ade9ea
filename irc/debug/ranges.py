"""The proven range of each named tensor."""

from collections.abc import Mapping, Sequence

from irc.core.backing import check_unchanged
from irc.core.errors import expect
from irc.core.function import Function
from irc.core.spans.analysis import Analysis, declared_spans
from irc.core.terminals import Parameter


def ranges(
    function: Function, inputs: Mapping[str, Sequence[float]] | None = None
) -> dict[str, tuple[float, float]]:
    """For each tensor's name, ends that no element passes while `inputs` lie within their (low, high).

    Rounding is included. An element that is NaN lies nowhere, and so passes no end.
    """
    expect(function, Function, "the first argument of ranges")
    expect(inputs, Mapping | None, "the second argument of ranges", "a dict from input names to (low, high)")
    check_unchanged(function)
    spans = Analysis().of_function(function, declared_spans(function, inputs or {}))
    named = {name: value for value in spans for name in value.names}
    named |= {value.node.name: value for value in spans if isinstance(value.node, Parameter)}
    named |= {result.name: result.value for result in function.results}
    numeric = {name: spans[value] for name, value in named.items() if value.element_type.bitwidth}
    return {name: (span.least, span.greatest) for name, span in numeric.items()}
