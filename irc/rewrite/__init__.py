"""Patterns, rules and the driver that applies them."""

from irc.rewrite.driver import Rewriter
from irc.rewrite.pattern import const, either, match
from irc.rewrite.rule import Decline, Replacement, Rule, rule

__all__ = ["Decline", "Replacement", "Rewriter", "Rule", "const", "either", "match", "rule"]
