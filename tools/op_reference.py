"""Writes docs/ops.md from the op classes: python -m tools.op_reference"""

import inspect
import itertools
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import attrs

import irc.formats.onnx.emitters
from irc import ops
from irc.backends.cpu.lowering.control import ARRAY_RULES
from irc.backends.cpu.lowering.lowerer import RULES
from irc.core.registry import find_op, registered_ops
from irc.formats.onnx.writer.builder import has_emitter
from irc.ops.opsets import first_opset

PAGE = Path(__file__).parents[1] / "docs/ops.md"

_HEAD = """# Op reference

`python -m tools.op_reference` writes this page from the op classes.

The `.irc` form stores every op, and the interpreter runs every op but Opaque. For the rest:

| Word | Meaning |
|---|---|
| direct | It has a form of its own there. A rare mode may go another way, or be refused by name. |
| decomposed | It is spelled in simpler ops. |
| reference | The CPU backend calls the numpy kernel, and the profile says so. |
| refused | Writing fails with the node's name. |

For ONNX and the CPU backend, an old version is first upgraded to the newest. In a signature, `?`
marks an optional input and `...` a list.
"""
_STRUCTURE = (ops.Parameter, ops.Constant, ops.Result)


def _decomposes(kind: type[irc.Node]) -> bool:
    return kind.decompose is not irc.Node.decompose


def _support(kind: type[irc.Node]) -> str:
    if kind is ops.Opaque:
        return "It is written only to the format that it came from, and does not run."
    if kind.upgrade is not irc.Node.upgrade:
        return "For ONNX and the CPU backend it is upgraded to another op. OpenVINO: direct."
    direct = {
        "ONNX": has_emitter(kind) or kind in _STRUCTURE,
        "OpenVINO": kind.in_opsets,
        "CPU": kind in RULES or kind in (*_STRUCTURE, *ARRAY_RULES),
    }
    words = {
        name: "direct"
        if has
        else "decomposed"
        if _decomposes(kind)
        else "reference"
        if name == "CPU"
        else "refused"
        for name, has in direct.items()
    }
    return " ".join(f"{name}: {word}." for name, word in words.items())


def _attribute(field: "attrs.Attribute[Any]") -> str:
    choices = get_args(field.type) if get_origin(field.type) is Literal else ()
    values: list[Any] = sorted(choices, key=lambda choice: choice != field.default)
    values = values or [field.default] * (field.default is not attrs.NOTHING)
    return field.name + "=" * bool(values) + "|".join(map(repr, values))


def _version(kind: type[irc.Node]) -> str:
    inputs = [
        name + "?" * port.is_optional + "..." * port.is_list for name, port in kind.input_fields.items()
    ]
    fields = ", ".join([*inputs, *map(_attribute, kind.attribute_fields.values())])
    origin = f"from opset {number}" if (number := first_opset(kind)) else "irc's own"
    text = " ".join(inspect.cleandoc(kind.__doc__ or "").split()).replace("<", "&lt;")
    return f"- **v{kind.type_info.version}**, {origin}: `({fields})`\n  {text}"


def page() -> str:
    kinds = [kind for kind in registered_ops() if kind.__module__.startswith("irc.")]
    sections = [
        "\n".join([f"## {name}\n", *map(_version, list(versions)[::-1]), "", _support(find_op(name)), ""])
        for name, versions in itertools.groupby(kinds, lambda kind: kind.type_info.name)
    ]
    return "\n".join([_HEAD, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
