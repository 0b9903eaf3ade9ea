"""Passes that turn what inference proves about sizes into smaller graphs."""

from irc.passes.shapes.arithmetic import ShapeArithmetic
from irc.passes.shapes.emptiness import RuleOutEmpty
from irc.passes.shapes.targets import ShapeTargets

__all__ = ["RuleOutEmpty", "ShapeArithmetic", "ShapeTargets"]
