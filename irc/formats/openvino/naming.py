"""The names of inputs and outputs. In OpenVINO each has several, and its layer has one more."""

from collections.abc import Iterable

from irc.core.node import Node
from irc.core.terminals import Result
from irc.formats.openvino.spelling import KEY

RESULT_SUFFIX = "/sink_port_0"


def record_names(port: Node, tensor_names: Iterable[str], layer_name: str) -> None:
    """Note on a Parameter or a Result the names that do not follow from its own."""
    names = list(dict.fromkeys([port.name, *tensor_names]))
    if len(names) > 1 or layer_name not in ("", _usual_layer_name(port)):
        port.metadata.setdefault(KEY, {})["names"] = {"tensor": names, "layer": layer_name}


def _recorded(port: Node) -> tuple[list[str], str]:
    """A port that was renamed since it was read has only its new name."""
    record = port.metadata.get(KEY, {}).get("names")
    return (record["tensor"], record["layer"]) if record and port.name in record["tensor"] else ([], "")


def tensor_names(port: Node) -> list[str]:
    """Its own name first."""
    return list(dict.fromkeys([port.name, *_recorded(port)[0]]))


def layer_name(node: Node) -> str:
    """Empty for a node without a name."""
    return _recorded(node)[1] or _usual_layer_name(node)


def _usual_layer_name(node: Node) -> str:
    return node.name + RESULT_SUFFIX * isinstance(node, Result)
