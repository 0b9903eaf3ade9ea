"""What conveniences of nodes and Functions need from the layers above. The package `irc` connects them.

So core names none of those layers, and each is imported only when it is first needed.
"""

import importlib
from typing import Any


class Service:
    _name: str

    def connect(self, name: str) -> None:
        """`name` is a module, or `module:member`."""
        self._name = name

    def __call__(self) -> Any:
        module, _, member = self._name.partition(":")
        found = importlib.import_module(module)
        return getattr(found, member) if member else found


ops = Service()
"""The package that registers the op classes."""
to_text, to_svg = Service(), Service()
range_analysis = Service()
