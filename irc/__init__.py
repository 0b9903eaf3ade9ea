"""An intermediate representation and optimizing compiler for neural networks."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from irc._system.collector import collecting_rarely as _collecting_rarely
from irc._system.forks import holding_off_forks as _holding_off_forks
from irc.backends import Backend, Executable, Outputs, compile, load_compiled
from irc.core import VERSION as _VERSION
from irc.core import services as _services
from irc.core.errors import IrcError, UnsupportedError, ValidationError

if _TYPE_CHECKING:
    from irc import ops, passes, rewrite
    from irc._api import *  # noqa: F403
    from irc._gradients import gradient
    from irc._quantize import quantize
    from irc._session import InferenceSession
    from irc.debug.ranges import ranges
    from irc.passes import optimize

__version__ = _VERSION

_services.ops.connect("irc.ops")
_services.to_text.connect("irc.formats.text:to_text")
_services.to_svg.connect("irc.formats.dot:to_svg")
_services.range_analysis.connect("irc.core.spans.analysis:Analysis")

# ruff: noqa: F405
__all__ = [
    "AttributeVisitor",
    "Aux",
    "Backend",
    "Composite",
    "Dimension",
    "ElementType",
    "Executable",
    "Function",
    "HostTensor",
    "In",
    "InList",
    "InferenceSession",
    "Input",
    "IrcError",
    "Node",
    "OperationBuilder",
    "OptionalIn",
    "Output",
    "Outputs",
    "PartialShape",
    "UnsupportedError",
    "ValidationError",
    "bf16",
    "boolean",
    "compile",
    "dynamic",
    "f16",
    "f32",
    "f64",
    "from_torch",
    "gradient",
    "i4",
    "i8",
    "i16",
    "i32",
    "i64",
    "load",
    "load_compiled",
    "op",
    "ops",
    "opset",
    "optimize",
    "optional",
    "passes",
    "quantize",
    "ranges",
    "rewrite",
    "save",
    "string",
    "u4",
    "u8",
    "u16",
    "u32",
    "u64",
]


_PACKAGES = ("formats", "ops", "passes", "reference", "rewrite")
_HOMES = {
    "optimize": "irc.passes",
    "gradient": "irc._gradients",
    "ranges": "irc.debug.ranges",
    "quantize": "irc._quantize",
    "InferenceSession": "irc._session",
}
"""For the names that `irc._api` leaves out, because most programs can start without them."""

if not _TYPE_CHECKING:

    @_holding_off_forks()
    @_collecting_rarely()
    def __getattr__(name: str) -> object:
        """The graph is imported when it is first needed, so that a saved program starts without it."""
        if name not in (*__all__, *_PACKAGES):
            raise AttributeError(f"module 'irc' has no attribute {name!r}")
        _importlib.import_module("irc._api")
        if name in _PACKAGES:
            return _importlib.import_module(f"irc.{name}")
        globals()[name] = found = getattr(_importlib.import_module(_HOMES.get(name, "irc._api")), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
