"""Graph algebra: rewrites that follow from what the ops compute."""

from irc.passes.base import Pass

PASSES: list[Pass] = []
