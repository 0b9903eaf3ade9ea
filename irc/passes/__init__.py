"""Passes, the Manager that runs them, and the standard pipelines."""

from irc.passes import caches as _caches  # noqa: F401  (It registers its pass.)
from irc.passes import precision as _precision  # noqa: F401  (It registers its passes.)
from irc.passes.base import Pass, rule_pass
from irc.passes.constant_folding import ConstantFolding
from irc.passes.manager import FixedPoint, Manager, Report
from irc.passes.pipeline import optimize, pipeline

__all__ = ["ConstantFolding", "FixedPoint", "Manager", "Pass", "Report", "optimize", "pipeline", "rule_pass"]
