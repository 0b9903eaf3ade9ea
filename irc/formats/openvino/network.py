"""The layers and edges of a network or a body, checked and put in order."""

import graphlib
from typing import NamedTuple
from xml.etree.ElementTree import Element

from irc.core.errors import IrcError
from irc.formats.openvino.spelling import integer, required


class Source(NamedTuple):
    layer: int
    output: int


class Layer:
    """Ports are numbered from 0 here, for inputs and outputs apart."""

    def __init__(self, element: Element) -> None:
        self.element, self.id, self.type = element, integer(element, "id"), required(element, "type")
        self.name = element.get("name", "")
        data = element.find("data")
        self.data = Element("data") if data is None else data
        self.inputs, self.outputs = element.findall("input/port"), element.findall("output/port")
        self.input_ids, self.output_ids = (
            {integer(port, "id"): index for index, port in enumerate(ports)}
            for ports in (self.inputs, self.outputs)
        )
        self.sources: dict[int, Source] = {}
        self.user_types: set[str] = set()

    def __str__(self) -> str:
        return (
            f'node "{self.name}" ({self.type})' if self.name else f"node with the id {self.id} ({self.type})"
        )


def layers_of(element: Element) -> dict[int, Layer]:
    """The layers by id, in the file's order, each with a source for every input."""
    if element.find("layers") is None:
        raise IrcError(f"<{element.tag}> has no <layers>")
    layers: dict[int, Layer] = {}
    for layer in map(Layer, element.iterfind("layers/layer")):
        if layers.setdefault(layer.id, layer) is not layer:
            raise IrcError(f"{layer}: another layer has the id {layer.id} too")
    for edge in element.iterfind("edges/edge"):
        source, port, target, slot = (
            integer(edge, key) for key in ("from-layer", "from-port", "to-layer", "to-port")
        )
        if source not in layers or port not in layers[source].output_ids:
            raise IrcError(f"an edge starts at port {port} of layer {source}, which is no output")
        if target not in layers or slot not in layers[target].input_ids:
            raise IrcError(f"an edge ends at port {slot} of layer {target}, which is no input")
        found = Source(source, layers[source].output_ids[port])
        if layers[target].sources.setdefault(layers[target].input_ids[slot], found) != found:
            raise IrcError(f"{layers[target]}: two edges end at its port {slot}")
        layers[source].user_types.add(layers[target].type)
    for layer in layers.values():
        if len(layer.sources) < len(layer.inputs):
            raise IrcError(f"{layer}: an input has no edge")
    return layers


def in_order(layers: dict[int, Layer]) -> list[Layer]:
    """Each layer after its sources."""
    graph = {layer.id: [source.layer for source in layer.sources.values()] for layer in layers.values()}
    try:
        return [layers[id_] for id_ in graphlib.TopologicalSorter(graph).static_order()]
    except graphlib.CycleError as error:
        raise IrcError(f"{layers[error.args[1][0]]}: it lies on a cycle") from None
