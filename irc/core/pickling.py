"""The name by which the first release's pickles rebuild a Function."""

from irc.core.function import unpickled as unflatten

__all__ = ["unflatten"]
