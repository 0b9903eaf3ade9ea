"""Reads OpenVINO IR."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import defusedxml.ElementTree

from irc import ops
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError, UnsupportedError
from irc.core.function import Function
from irc.core.limits import MAX_NESTING
from irc.core.node import Node
from irc.core.output import Output
from irc.core.relaxation import loosen
from irc.core.shape import PartialShape
from irc.formats.building import by_field, distrusting
from irc.formats.companions import weights_path
from irc.formats.openvino import constants, spelling
from irc.formats.openvino.bodies import BODY_READERS, Body
from irc.formats.openvino.dialect import as_openvino_means
from irc.formats.openvino.layers import layer_class, read_attributes
from irc.formats.openvino.naming import RESULT_SUFFIX, record_names
from irc.formats.openvino.network import Layer, in_order, layers_of
from irc.formats.openvino.spelling import KEY, integer, read_names, read_tree, required
from irc.formats.weights import read_weights
from irc.ops.nn.packing import stays_packed

_VERSIONS = ("10", "11")
_LAYER_PARTS = ("data", "input", "output", "rt_info")
_NET_PARTS = ("layers", "edges", "rt_info")


def read(path: Path) -> Function:
    try:
        net = defusedxml.ElementTree.parse(path).getroot()
    except defusedxml.DefusedXmlException:
        raise IrcError("the XML declares entities, which irc does not expand") from None
    except (ParseError, LookupError, ValueError) as error:  # The last two come from the encoding.
        raise IrcError(f"this is not well-formed XML: {error}") from None
    if net is None or net.tag != "net":
        raise IrcError("this is not OpenVINO IR, which starts with <net>")
    if net.get("version") not in _VERSIONS:
        raise UnsupportedError(f"irc reads OpenVINO IR of version 10 or 11, not {net.get('version')}")
    if net.find("pre-process") is not None:
        raise UnsupportedError("<pre-process> is not implemented")
    return _Reader(path, net).function()


class _Reader:
    def __init__(self, path: Path, net: Element) -> None:
        self.path, self.net = path, net
        self._depth = 0
        self._arrays: dict[tuple[Any, ...], Array] = {}

    @cached_property
    def _weights(self) -> Array:
        return read_weights(self.path, ".bin", self.net.get(spelling.DIGEST_ATTRIBUTE))

    def function(self) -> Function:
        layers = layers_of(self.net)
        info = [entry for element in self.net.findall("rt_info") for entry in read_tree(element)]
        shapes = _named_shapes(info)
        parameters = {}
        for layer in layers.values():
            if layer.type == "Parameter":
                with _blaming(layer):
                    parameters[layer.id] = parameter = _parameter(layer, shapes)
                stated = _names(layer, 0) if layer.outputs else ()
                record_names(parameter, [*stated, *self._legacy_names(layer, 0)], layer.name)
        body = self._graph(layers, {id_: parameter.output() for id_, parameter in parameters.items()})
        results, taken = [], set[str]()
        for id_, value in body.results.items():
            layer, names = layers[id_], self._result_names(layers[id_], layers)
            name = next((name for name in (*names, layer.name) if name not in taken), "")
            results.append(_noted(ops.Result(value, name=name), layer))
            if name:
                record_names(results[-1], names, layer.name)
            taken.add(name)
        with distrusting("the network"):
            function = Function(results, list(parameters.values()), self.net.get("name", "main"), body.sinks)
        records = [entry[1] for entry in info if entry[0] == spelling.SHAPES_INFO]
        loosen(function.parameters, records[-1].get("equal_axes", "") if records else "")
        # Version 10 has what is now runtime info in elements of its own.
        info += [
            [part.tag, dict(part.attrib), read_tree(part)] for part in self.net if part.tag not in _NET_PARTS
        ]
        if kept := [entry for entry in info if entry[0] != spelling.SHAPES_INFO]:
            function.metadata[KEY] = {"rt_info": kept}
        return function

    def _result_names(self, layer: Layer, layers: Mapping[int, Layer]) -> list[str]:
        source, index = layers[layer.sources[0].layer], layer.sources[0].output
        names = list(read_names(layer.element.get("output_names", "")) or _names(source, index))
        names += self._legacy_names(source, index)
        return sorted(names, key=lambda name: name != layer.name.removesuffix(RESULT_SUFFIX))

    def _legacy_names(self, layer: Layer, output: int) -> list[str]:
        """In version 10, an input or an output is also found by the layer that makes it."""
        if self.net.get("version") != "10" or not layer.name:
            return []
        return [f"{layer.name}.{output}" if len(layer.outputs) > 1 else layer.name]

    def _body(self, element: Element, arguments: Mapping[int, Output]) -> Body:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise IrcError(f"bodies are nested deeper than the limit of {MAX_NESTING}")
        body = self._graph(layers_of(element), arguments)
        self._depth -= 1
        return body

    def _graph(self, layers: dict[int, Layer], arguments: Mapping[int, Output]) -> Body:
        """Detached nodes for all layers, where `arguments` stand for the Parameters."""
        values: dict[int, Sequence[Output]] = {}
        nodes: list[Node] = []
        for layer in in_order(layers):
            with _blaming(layer):
                sources = (layer.sources[index] for index in range(len(layer.inputs)))
                inputs = [values[source.layer][source.output] for source in sources]
                if layer.type == "Parameter":
                    values[layer.id] = [
                        arguments[layer.id] if layer.id in arguments else _parameter(layer).output()
                    ]
                elif layer.type == "Result":
                    if len(inputs) != 1 or layer.outputs:
                        raise IrcError("it must have one input and no output")
                    values[layer.id] = inputs
                else:
                    node, values[layer.id] = self._layer(layer, inputs)
                    nodes.append(node)
                if len(values[layer.id]) < len(layer.outputs):
                    raise IrcError(f"it has {len(values[layer.id])} outputs, not {len(layer.outputs)}")
                for index in range(len(layer.outputs)):
                    output = values[layer.id][index]
                    output.names = tuple(dict.fromkeys(output.names + _names(layer, index)))
        results = {layer.id: values[layer.id][0] for layer in layers.values() if layer.type == "Result"}
        return Body(results, _sinks(nodes))

    def _layer(self, layer: Layer, inputs: list[Output]) -> tuple[Node, Sequence[Output]]:
        if layer.type in BODY_READERS:
            node, outputs = BODY_READERS[layer.type](layer, inputs, self._body)
            return _noted(node, layer), outputs
        if unknown := [part.tag for part in layer.element if part.tag not in _LAYER_PARTS]:
            raise UnsupportedError(f"<{unknown[0]}> in a layer is not implemented")
        node = self._constant(layer) if layer.type in ("Const", "Constant") else _operation(layer, inputs)
        return _noted(node, layer), node.outputs

    def _constant(self, layer: Layer) -> Node:
        name = spelling.type_name(required(layer.data, "element_type"))
        shape = spelling.read_shape(required(layer.data, "shape")).to_shape()
        offset, size = integer(layer.data, "offset"), integer(layer.data, "size")
        as_codes = name == "nf4" and layer.user_types == {"Convert"}
        packed = _packed_type(name, shape, as_codes)
        if (key := (name, shape, offset, size, as_codes)) not in self._arrays:
            if min(offset, size) < 0 or offset + size > self._weights.size:
                raise IrcError(
                    f"its bytes {offset}..{offset + size} are not in {weights_path(self.path, '.bin').name}, "
                    "which is cut short or belongs to another model"
                )
            stored = self._weights[offset : offset + size]
            held = ("u8", (-(-math.prod(shape) * packed.bitwidth // 8),)) if packed else (name, shape)
            self._arrays[key] = constants.decode(stored, *held, as_codes=as_codes)
            self._arrays[key].flags.writeable = False
        array = self._arrays[key]
        node: Node = (
            ops.UnpackBits(array, packed, shape, name=layer.name)
            if packed
            else ops.Constant(array, name=layer.name)
        )
        if name in spelling.WIDENED:
            node.metadata[KEY] = {"element_type": name}
        return node


def _packed_type(name: str, shape: tuple[int, ...], as_codes: bool) -> ElementType | None:
    """The type of a constant that is to stay packed."""
    kind = ElementType.of("u4" if as_codes else spelling.WIDENED.get(name, name))
    return kind if stays_packed(kind, shape) else None


class _blaming(distrusting):
    """Names the layer in any error, unless that names a node already."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, IrcError) and not str(error).startswith('node "'):
            error.args = (f"{self.what}: {error}",)
        super().__exit__(kind, error, traceback)


def _names(layer: Layer, output: int) -> tuple[str, ...]:
    return read_names(layer.outputs[output].get("names", ""))


def _named_shapes(info: list[Any]) -> dict[str, PartialShape]:
    with distrusting(spelling.SHAPES_INFO):
        texts = [json.loads(entry[1]["value"]) for entry in info if entry[0] == spelling.SHAPES_INFO]
        return {name: PartialShape(shape) for text in texts for name, shape in text.items()}


def _parameter(layer: Layer, named_shapes: Mapping[str, PartialShape] | None = None) -> ops.Parameter:
    names = _names(layer, 0) if layer.outputs else ()
    name = layer.name if layer.name in names or not names else names[0]
    shape = spelling.read_shape(required(layer.data, "shape"))
    named = (named_shapes or {}).get(name, shape)
    if spelling.spell_shape(named) == spelling.spell_shape(shape):  # Else OpenVINO has reshaped it since.
        shape = named
    parameter = ops.Parameter(spelling.read_type(required(layer.data, "element_type")), shape, name=name)
    _noted(parameter, layer)
    return parameter


def _operation(layer: Layer, inputs: list[Output]) -> Node:
    label = required(layer.element, "version")
    try:
        kind = layer_class(layer.type, label)
        attributes = read_attributes(kind, layer.data.attrib)
        return as_openvino_means(kind, by_field(kind, inputs), attributes, layer.name)
    except UnsupportedError as error:
        types = [spelling.port_type(port) for port in layer.outputs]
        origin = {"format": KEY, "version": label, "data": dict(layer.data.attrib)}
        kinds, shapes = tuple(kind for kind, _ in types), tuple(shape for _, shape in types)
        return ops.Opaque(inputs, layer.type, kinds, shapes, origin, str(error), name=layer.name)


def _noted(node: Node, layer: Layer) -> Node:
    """`node` with the runtime info of the layer and its ports."""
    places = {"rt_info": layer.element}
    places |= {f"input {index}": port for index, port in enumerate(layer.inputs)}
    places |= {f"output {index}": port for index, port in enumerate(layer.outputs)}
    for place, element in places.items():
        if (info := element.find("rt_info")) is not None:
            node.metadata.setdefault(KEY, {})[place] = read_tree(info)
    return node


def _sinks(nodes: list[Node]) -> list[Node]:
    """The nodes that run for their effect. A variable is read before it is assigned."""
    readers: dict[str, tuple[Node, ...]] = {}
    for node in nodes:
        if node.type_info.name == "ReadValue":
            variable = node.attributes["variable_id"]
            readers[variable] = (*readers.get(variable, ()), node)
    sinks = [node for node in nodes if node.type_info.name == "Assign" or not node.outputs]
    for node in sinks:
        node.control_inputs = readers.get(node.attributes.get("variable_id", ""), ())
    return sinks
