"""Recognises the ops that exporters write out in pieces."""

from irc.passes.base import Pass

PASSES: list[Pass] = []
