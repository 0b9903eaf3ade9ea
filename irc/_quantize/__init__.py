"""Makes a model smaller, within an error that the user chooses.

`calibration` runs the model on the user's feeds and hands the values of tensors to `statistics`. From those a
scheme makes a `plan`: a list of layers, each with the edits that narrow it. `floats` has the scheme for f16
and bf16. `integers` has those for int8 and int4, with layers from `matmuls`, `convolutions` and `tables`.
These see each product through `products`, move outliers with `balancing` and `equalization`, and choose codes
with `rounding`. `search` measures errors and picks the layers that stay wide, and `report` and `plot` tell.
"""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from irc._quantize import floats, integers
from irc._quantize.calibration import Feed, Feeds
from irc._quantize.report import Quantized
from irc._quantize.search import Judge
from irc.core.element_type import ElementType
from irc.core.errors import IrcError, expect, unknown_name
from irc.core.function import Function
from irc.core.spans.analysis import declare_ranges
from irc.passes import optimize

_TYPES = ("f16", "bf16", "int8", "int4")
_BLOCK_SIZES = (16, 32, 64, 128, 256)
_EXPECTED_OF_F16 = 0.01


def quantize(
    function: Function,
    to: Literal["f16", "bf16", "int8", "int4"],
    *,
    calibration: Sequence[Feed] = (),
    max_error: float | None = None,
    keep: Collection[str] = (),
    ranges: Mapping[str, Sequence[float]] | None = None,
    narrow_ports: bool = False,
    block_size: int | None = None,
    level: int = 2,
) -> Quantized:
    """A smaller copy of `function`, optimized at `level`, with a report on it.

    `calibration` holds feeds of real inputs. With `max_error`, a quarter of them is set aside, and layers
    stay wide until the relative error on those is within it. `keep` names nodes, tensors or ops to stay wide.
    """
    expect(function, Function, "the first argument of quantize")
    expect(calibration, Sequence, "calibration", "a list of feeds")
    _check_options(to, len(calibration), max_error, narrow_ports, block_size)
    function, feeds = function.clone(), Feeds(calibration)
    declare_ranges(function, ranges or {})
    optimize(function, level)
    feeds, unseen = (feeds, feeds) if max_error is None else feeds.parted()
    judge = Judge(function, feeds, unseen)
    patterns = [keep] if isinstance(keep, str) else list(keep)
    if to in ("f16", "bf16"):
        plan = floats.plan(function, ElementType.of(to), feeds, patterns, narrow_ports=narrow_ports)
    else:
        plan = integers.plan(
            function, feeds, patterns, block_size=(block_size or 32) if to == "int4" else None
        )
    result = Quantized(plan, judge, *judge.best(plan, max_error))
    if to == "f16" and max_error is None and (result.error or 0) > _EXPECTED_OF_F16:
        warnings.warn(result.explain_error(), stacklevel=2)
    return result


def _check_options(to: str, feeds: int, max_error: float | None, ports: bool, block_size: int | None) -> None:
    if to not in _TYPES:
        raise unknown_name("type to quantize to called", str(to), _TYPES)
    if max_error is not None and not 0 <= max_error < math.inf:
        raise IrcError(f"the greatest error must be a finite number from 0 up, not {max_error}")
    if max_error is not None and feeds < 2:
        raise IrcError("a greatest error needs at least two feeds: some to calibrate on, and others to check")
    if ports and to not in ("f16", "bf16"):
        raise IrcError("inputs and outputs can be narrowed only to f16 or bf16")
    if block_size is not None and (to != "int4" or block_size not in _BLOCK_SIZES):
        raise IrcError(f"a block size is for int4, and is one of {', '.join(map(str, _BLOCK_SIZES))}")
