"""Writes OpenVINO IR of version 11."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from irc import ops
from irc.core.errors import UnsupportedError
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.core.relaxation import declared_axes
from irc.formats.building import distrusting
from irc.formats.companions import Pair, replacing_model
from irc.formats.openvino import constants, naming, spelling
from irc.formats.openvino.layers import DataWriter, layer_label
from irc.formats.openvino.lowering import lowered
from irc.formats.openvino.spelling import KEY, PRECISIONS, spell_names, spell_shape, spell_type, tree_element
from irc.formats.weights import WeightsFile

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_DECOMPRESSION = ["attribute", {"name": "decompression", "version": "0"}, []]


def write(function: Function, path: Path, *, standard_ops: bool = False) -> None:
    """`standard_ops` spells out users' ops that have a domain. onnxruntime's always are."""
    function, weights = lowered(function, standard_ops=standard_ops), WeightsFile()
    net = Element("net", name=_NOT_XML.sub("_", function.name), version="11")
    _Graph(function, net, weights, is_body=False).write()
    info = list(function.metadata.get(KEY, {}).get("rt_info", ()))
    if shapes := {p.name: str(p.shape) for p in function.parameters if any(s.name for s in p.shape.symbols)}:
        record = {"value": json.dumps(shapes), "equal_axes": declared_axes(function.parameters)}
        info.append([spelling.SHAPES_INFO, record, []])
    with distrusting("the model's runtime info"):
        net.append(tree_element("rt_info", {}, info))
    ElementTree.indent(net, "\t")
    with replacing_model(function, Pair.by_suffix(path, ".bin")) as (binary, text):
        net.set(spelling.DIGEST_ATTRIBUTE, weights.write(binary))
        ElementTree.ElementTree(net).write(text, "utf-8", xml_declaration=True)
        text.write(b"\n")


def _child(parent: Element, tag: str, /, **attributes: object) -> Element:
    return SubElement(parent, tag, {key: str(value) for key, value in attributes.items()})


class _Graph:
    """Writes the layers and edges of one Function into `element`."""

    def __init__(self, function: Function, element: Element, weights: WeightsFile, *, is_body: bool) -> None:
        self.function, self.weights, self.is_body = function, weights, is_body
        self.layers, self.edges = SubElement(element, "layers"), SubElement(element, "edges")
        self.ids: dict[Node, int] = {}
        self._layer_names: set[str] = set()
        self._interface: dict[Output, list[str]] = {}
        self._port_names = {} if is_body else _port_names([*function.parameters, *function.results])
        for port, names in self._port_names.items():
            self._interface.setdefault(_tensor(port), []).extend(names)
        self._tensor_names = {name for names in self._interface.values() for name in names}

    def write(self, nodes: Iterable[Node] | None = None) -> None:
        for node in _with_layers(list(self.function.ordered_ops() if nodes is None else nodes)):
            try:
                with distrusting(repr(node)):
                    self._layer(node)
            except UnsupportedError as error:
                raise (error if str(error).startswith("node ") else error.located(repr(node))) from None

    def _layer(self, node: Node) -> None:
        id_ = self.ids[node] = len(self.ids)
        (kind, version), data = self._label(node), self._data(node)
        layer = _child(self.layers, "layer", id=id_, name=self._layer_name(node), type=kind, version=version)
        if isinstance(node, ops.Result) and not self.is_body:
            layer.set("output_names", spell_names(self._port_names[node]))
        if data:
            if bad := [key for key, text in data.items() if _NOT_XML.search(key + text)]:
                raise UnsupportedError(f"XML cannot hold a character of the attribute {bad[0]}")
            SubElement(layer, "data", data)
        notes, inputs = node.metadata.get(KEY, {}), _inputs(node)
        info = notes.get("rt_info", [])
        _add_info(layer, info + [_DECOMPRESSION] * (_decompresses(node) and _DECOMPRESSION not in info))
        for side, values, first in (("input", inputs, 0), ("output", node.outputs, len(inputs))):
            ports = SubElement(layer, side) if values else layer
            for index, value in enumerate(values):
                port = _port(ports, first + index, value)
                if side == "output" and (names := self._names(value)):
                    port.set("names", names)
                _add_info(port, notes.get(f"{side} {index}"))
        for index, source in enumerate(inputs):
            ends = self.ids[source.node], len(_inputs(source.node)) + source.index, id_, index
            keys = "from-layer", "from-port", "to-layer", "to-port"
            _child(self.edges, "edge", **dict(zip(keys, ends, strict=True)))
        if isinstance(node, ops.If):
            self._branches(node, layer)
        elif isinstance(node, ops.Loop):
            self._loop_body(node, layer)

    def _label(self, node: Node) -> tuple[str, str]:
        if not isinstance(node, ops.Opaque):
            return layer_label(ops.Constant if isinstance(node, ops.UnpackBits) else type(node))
        if not isinstance(node.origin, dict) or node.origin.get("format") != KEY:
            raise UnsupportedError(
                f"OpenVINO IR cannot express {node.op_type}: {node.reason or 'it is unknown'}"
            )
        return node.op_type, node.origin["version"]

    def _data(self, node: Node) -> dict[str, str]:
        if isinstance(node, ops.Constant | ops.UnpackBits):
            name = _stored_type(node.output())
            stored = (
                constants.encode(node.value, name)
                if isinstance(node, ops.Constant)
                else node.stored_low_first()
            )
            assert stored is not None
            place = {"offset": str(self.weights.place(stored)), "size": str(stored.nbytes)}
            return {"element_type": name, "shape": spell_shape(node.output().partial_shape), **place}
        if isinstance(node, ops.Parameter):
            shape = node.output().partial_shape if self.is_body else node.shape
            return {"shape": spell_shape(shape), "element_type": spell_type(node.output().element_type)}
        if isinstance(node, ops.Opaque):
            return dict(node.origin["data"])
        if isinstance(node, ops.If | ops.Loop):
            return {}
        if list(node.layout) != sorted(node.layout, key=lambda count: count == 0):
            raise UnsupportedError("a layer cannot leave out an input before one that it has")
        visitor = DataWriter(type(node))
        node.visit_attributes(visitor)
        return visitor.data

    def _layer_name(self, node: Node) -> str:
        """OpenVINO wants them unique, and Parameters come first so that they keep theirs."""
        name = _NOT_XML.sub("_", naming.layer_name(node)) or f"{node.type_info.name}_{self.ids[node]}"
        while name in self._layer_names:
            name += f"_{self.ids[node]}"
        self._layer_names.add(name)
        return name

    def _names(self, value: Output) -> str:
        """Each tensor name goes to one value, and the interface has the first claim."""
        own = [
            n for n in dict.fromkeys(value.names) if n not in self._tensor_names and not _NOT_XML.search(n)
        ]
        self._tensor_names.update(own)
        return spell_names(dict.fromkeys([*self._interface.get(value, ()), *own]))

    # Bodies.

    def _branches(self, node: ops.If, layer: Element) -> None:
        for name, body in (("then", node.then_body), ("else", node.else_body)):
            port_map = SubElement(layer, f"{name}_port_map")
            graph = _Graph(body, SubElement(layer, f"{name}_body"), self.weights, is_body=True)
            graph.write()
            graph.map_ports(port_map, "input", 1, body.parameters)
            graph.map_ports(port_map, "output", len(node.inputs), body.results)

    def _loop_body(self, node: ops.Loop, layer: Element) -> None:
        port_map, back_edges = SubElement(layer, "port_map"), SubElement(layer, "back_edges")
        graph = _Graph(node.body, SubElement(layer, "body"), self.weights, is_body=True)
        iteration, condition, *parameters = node.body.parameters
        proceeds, *results = node.body.results
        carried, scans = results[: node.carried], results[node.carried :]
        graph.write(n for n in node.body.ordered_ops() if n is not condition and n not in scans)
        parts = []
        for scan in scans:  # OpenVINO joins them along an axis that they already have.
            part = ops.Unsqueeze(scan.value, [0])
            parts.append(ops.Result(part, name=scan.name))
            graph.write([part.axes.node, part, parts[-1]])
        graph.map_ports(port_map, "input", 2, parameters)
        graph.map_ports(port_map, "input", -1, [iteration], purpose="current_iteration")
        graph.map_ports(port_map, "output", len(node.inputs), carried)
        along = {"axis": 0, "start": 0, "end": -1, "stride": 1, "part_size": 1}
        graph.map_ports(port_map, "output", len(node.inputs) + node.carried, parts, **along)
        graph.map_ports(port_map, "output", -1, [proceeds], purpose="execution_condition")
        for result, parameter in zip(carried, parameters, strict=False):
            _child(back_edges, "edge", **{"from-layer": graph.ids[result], "to-layer": graph.ids[parameter]})

    def map_ports(
        self, port_map: Element, tag: str, first: int, ports: Sequence[Node], **more: object
    ) -> None:
        for outer, port in enumerate(ports, first):
            _child(port_map, tag, external_port_id=outer, internal_layer_id=self.ids[port], **more)


def _inputs(node: Node) -> list[Output]:
    """Those of the node's layer."""
    return [] if isinstance(node, ops.UnpackBits) else node.inputs


def _with_layers(nodes: Sequence[Node]) -> list[Node]:
    """Without those that only hold the bytes of packed constants."""
    absorbed: set[Node] = set()
    for node in reversed(nodes):
        if node.users and all(user in absorbed or isinstance(user, ops.UnpackBits) for user in node.users):
            absorbed.add(node)
    return [node for node in nodes if node not in absorbed or isinstance(node, ops.Parameter)]


def _tensor(port: Node) -> Output:
    return (*port.inputs, *port.outputs)[0]


def _port_names(ports: Sequence[Node]) -> dict[Node, list[str]]:
    """Each input's and output's own name, and those of its others that no other tensor has."""
    for port in ports:
        if _NOT_XML.search(port.name):
            raise UnsupportedError(f"{port!r}: XML cannot hold a character of its name")
    owners = {port.name: _tensor(port) for port in ports}
    names = {}
    for port in ports:
        own, *others = naming.tensor_names(port)
        names[port] = [own, *(n for n in others if owners.setdefault(n, _tensor(port)) is _tensor(port))]
    return names


def _port(ports: Element, id_: int, value: Output) -> Element:
    port = _child(ports, "port", id=id_, precision=PRECISIONS[_stored_type(value)])
    for size in value.partial_shape if value.rank else ():
        SubElement(port, "dim").text = str(size.min if size.is_static else -1)
    return port


def _stored_type(value: Output) -> str:
    """A constant that was widened on reading is narrowed again, unless that would change a user's type."""
    name: str = value.node.metadata.get(KEY, {}).get("element_type", "")
    if value.node.metadata.get(KEY, {}).get("is_packed"):
        return name
    is_free = name and all(isinstance(user, ops.Convert | ops.Opaque) for user in value.node.users)
    if is_free and value.constant is not None and constants.can_narrow(value.constant, name):
        return name
    return spell_type(value.element_type)


def _decompresses(node: Node) -> bool:
    """Marked so, a Convert is not folded by OpenVINO, and the weights stay small."""
    if not isinstance(node, ops.Convert) or not isinstance(node.data.node, ops.Constant):
        return False
    narrow, wide = node.data.element_type, node.destination_type
    return narrow.is_float and wide.is_float and 16 <= narrow.bitwidth < wide.bitwidth


def _add_info(element: Element, info: list[Any] | None) -> None:
    if info:
        element.append(tree_element("rt_info", {}, info))
