"""Draws each layer's error and range as bars on logarithmic scales."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from irc._system.files import replacing
from irc.core.errors import IrcError

_LINE, _TOP, _LEFT, _PANEL, _GAP, _NAME_LENGTH = 14, 56, 400, 240, 40, 60
_NARROW, _WIDE, _PROVEN, _OBSERVED = "#2b6cb0", "#c05621", "#2f855a", "#718096"


class Row(NamedTuple):
    name: str
    choice: str
    range: tuple[float, float, bool] | None
    error: float | None
    is_narrow: bool


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(
        parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    )
    element.text = text and "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
    return element


def _panel(svg: Element, left: int, title: str, decades: range, bars: Sequence[tuple[float, str]]) -> None:
    def place(size: float) -> float:
        share = (math.log10(max(size, 1e-300)) - decades[0]) / (decades[-1] - decades[0])
        return _PANEL * min(max(share, 0), 1)

    _add(svg, "text", title, x=left, y=_TOP - 30, font_weight="bold")
    for decade in decades:
        x = left + place(10.0**decade)
        _add(svg, "line", x1=x, x2=x, y1=_TOP - 8, y2=_TOP + _LINE * len(bars), stroke="#ddd")
        _add(svg, "text", f"1e{decade}", x=x, y=_TOP - 12, text_anchor="middle")
    for index, (size, colour) in enumerate(bars):
        bar = _add(
            svg, "rect", x=left, y=_TOP + _LINE * index, width=place(size), height=_LINE - 4, fill=colour
        )
        _add(bar, "title", f"{size:.3g}")


def write_plot(path: Path, rows: Sequence[Row]) -> None:
    right = _LEFT + 2 * (_PANEL + _GAP)
    size = {"width": str(right + 170), "height": str(_TOP + _LINE * (len(rows) + 1))}
    svg = Element(
        "svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "10"} | size
    )
    _add(svg, "rect", width="100%", height="100%", fill="white")
    for index, row in enumerate(rows):
        y = _TOP + _LINE * index + 9
        _add(svg, "text", row.name[-_NAME_LENGTH:], x=_LEFT - 10, y=y, text_anchor="end")
        _add(svg, "text", row.choice, x=right - _GAP + 10, y=y)
    errors = [(row.error or 0.0, _NARROW if row.is_narrow else _WIDE) for row in rows]
    _panel(svg, _LEFT, "Error alone (orange: kept wide)", range(-5, 1), errors)
    ranges = [row.range or (0.0, 0.0, False) for row in rows]
    peaks = [(max(-low, high), _PROVEN if is_proven else _OBSERVED) for low, high, is_proven in ranges]
    _panel(svg, _LEFT + _PANEL + _GAP, "Magnitude (green: proven, grey: observed)", range(-1, 6), peaks)
    try:
        with replacing(path) as [stream]:
            stream.write(tostring(svg, "utf-8"))
    except OSError as error:
        raise IrcError(f"{path}: cannot write: {error.strerror}") from None
