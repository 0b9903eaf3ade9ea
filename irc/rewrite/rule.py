"""Rules: pure functions under patterns."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from irc.core.errors import IrcError, expect
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.records import frozen_record
from irc.rewrite.pattern import Miss, Pattern


@frozen_record
class Decline:
    """A rule's answer when it matched but must not fire."""

    reason: str


Replacement: TypeAlias = Value | Sequence[Value] | Mapping[Output, Value] | Decline | None
"""A value for each output of the matched node, or a refusal. A mapping from old values to equal
new ones replaces several, anywhere in the Function, as one rewrite."""


class Rule:
    """A named rewrite. See `rule`."""

    def __init__(self, pattern: Pattern, body: Callable[..., Replacement], changes_rounding: bool) -> None:
        self.pattern, self.body, self.changes_rounding = pattern, body, changes_rounding
        self.name = body.__name__
        self.__doc__ = body.__doc__
        parameters = inspect.signature(body).parameters
        self._parameters = tuple(parameters)
        bound = pattern.names() | {"node"}
        for name, parameter in parameters.items():
            if name not in bound and parameter.default is parameter.empty:
                names = ", ".join(sorted(bound))
                raise IrcError(f"the rule {self.name} takes {name}, but its pattern binds only {names}")

    def propose(self, node: Node, miss: Miss = None) -> Replacement:
        """The first replacement that the rule offers for `node`, or its last refusal."""
        answer: Replacement = None
        for found in self.pattern.bind(node.outputs[0], {"node": node}, miss):
            offer = self.body(**{name: found[name] for name in self._parameters if name in found})
            if offer is not None and not isinstance(offer, Decline):
                return offer
            answer = offer or answer
        return answer

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


def rule(pattern: Pattern, *, changes_rounding: bool = False) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule of a function whose parameters are names that `pattern` binds, or `node`, its root.

    The function builds detached nodes and changes nothing. It returns the replacement, or a
    `Decline` with the reason. A rule that `changes_rounding` runs only from -O2.
    """
    expect(pattern, Pattern, "the argument of rule", 'a pattern, as in @rule(match(ops.Relu, "x"))')
    return lambda body: Rule(pattern, body, changes_rounding)
