"""Reads PyTorch's graphs of ATen ops. Importing this package imports torch.

`program` takes an ExportedProgram apart into inputs, weights, state and outputs. `translation` walks an FX
graph and calls the `converters`, one for each op. `tensors` turns torch's types, sizes and data into irc's.
"""

import importlib.util

from irc.core.errors import UnsupportedError

if importlib.util.find_spec("torch") is None:
    raise UnsupportedError("PyTorch models need torch; install irc with the extra [torch]")

from irc.formats.pytorch.program import converted, read

__all__ = ["converted", "read"]
