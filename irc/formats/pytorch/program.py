"""An ExportedProgram as a Function."""

import logging
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._sympy.value_ranges import bound_sympy

from irc import ops
from irc.core.errors import IrcError, UnsupportedError, expect, located
from irc.core.function import FIXED_RANKS, Function
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.pytorch.tensors import as_array, ends_of, parameter_for
from irc.formats.pytorch.translation import Translation, decompositions, example_of, is_assertion, op_name

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def read(path: Path) -> Function:
    """torch may unpickle parts of a `.pt2` file, so trust it as you would a program."""
    if not zipfile.is_zipfile(path):
        raise IrcError("this is not a .pt2 file, or it is cut off; torch.export.save writes one")
    logger = logging.getLogger("torch.export")  # It logs a traceback for each format that it tries.
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            program = torch.export.load(stream)
    except Exception as error:  # torch lets the errors of zipfile, json and pickle through.
        raise IrcError(f"torch.export.load cannot read it: {error}") from None
    finally:
        logger.disabled = was_disabled
    return _Reader(program, copies=False).function()


def converted(program: torch.export.ExportedProgram) -> Function:
    """Buffers that the program updates become variables.

    An input that it changes becomes a further output.
    """
    wanted = "an ExportedProgram, as torch.export.export(module, inputs) gives"
    expect(program, torch.export.ExportedProgram, "the argument of from_torch", wanted)
    return _Reader(program, copies=True).function()


class _Reader:
    def __init__(self, program: torch.export.ExportedProgram, *, copies: bool) -> None:
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._program = program.run_decompositions(dict(decompositions()))
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise UnsupportedError(f"torch cannot bring the program down to Core ATen: {cause}") from error
        self._signature, self._copies = self._program.graph_signature, copies
        self._translation = Translation({})
        self._parameters: list[ops.Parameter] = []
        self._variables: dict[str, Node] = {}

    def function(self) -> Function:
        graph = self._program.graph
        for node, spec in zip(graph.find_nodes(op="placeholder"), self._signature.input_specs, strict=True):
            with located(f"input {node.name}"):
                self._translation.give(node, self._input(node, spec))
        self._convert(
            [n for n in graph.nodes if n.op not in ("placeholder", "output") and not is_assertion(n)]
        )
        outputs, changed, sinks = list[Any](), dict[str, Output](), list[Node]()
        for result, spec in zip(graph.output_node().args[0], self._signature.output_specs, strict=True):
            value = self._translation.values[result] if isinstance(result, fx.Node) else result
            if spec.kind is OutputKind.USER_OUTPUT:
                outputs += [] if value is None else [value]
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                changed[f"{spec.target}_after"] = value
            elif spec.target in self._variables:
                sinks.append(ops.Assign(value, spec.target))
                sinks[-1].add_control_input(self._variables[spec.target])
            else:
                raise UnsupportedError(f"irc has no outputs of the kind {spec.kind.name}")
        named = dict(zip(self._output_names(len(outputs)), outputs, strict=True))
        function = Function(named | changed, self._parameters, sinks=sinks)
        function.metadata[FIXED_RANKS] = True
        return function

    def _input(self, node: fx.Node, spec: Any) -> Any:
        if spec.kind in _WEIGHTS:
            return self._weight(spec.target, node)
        if spec.kind is InputKind.TOKEN:
            raise UnsupportedError(
                "an op has side effects, as those of torch.linalg that check their result do"
            )
        if spec.kind is not InputKind.USER_INPUT:
            raise UnsupportedError(f"irc has no inputs of the kind {spec.kind.name}")
        if not isinstance(example := example_of(node), torch.Tensor | torch.SymInt):
            return None  # The export has built its value in.
        self._parameters.append(parameter_for(example, node.name, self._range))
        return self._parameters[-1].output()

    def _weight(self, name: str, node: fx.Node) -> Output | None:
        stored = self._program.state_dict if name in self._program.state_dict else self._program.constants
        is_state = any(spec.target == name for spec in self._signature.output_specs)
        if not (node.users or is_state):
            return None
        array = as_array(stored[name])
        value = ops.Constant(array.copy() if self._copies else array, name=name).output()
        value.names = (name,)
        if is_state:
            self._variables[name] = ops.ReadValue(value, name, value.element_type, value.partial_shape)
        return self._variables[name].output() if is_state else value

    def _range(self, size: Any) -> tuple[float, float]:
        """torch traces as if sizes were at least 2, and then lets its programs take smaller ones."""
        ranges = self._program.range_constraints
        low, high = ends_of(ranges[size] if size in ranges else bound_sympy(size, ranges))
        return 1 if low == 2 else low, high

    def _convert(self, nodes: list[fx.Node]) -> None:
        """One error lists every op that fails."""
        faults: dict[str, str] = {}
        for node in nodes:
            try:
                self._translation.convert(node)
            except UnsupportedError as error:
                faults.setdefault(op_name(node), f'first at node "{node.name}": {error}')
                if not self._translation.stand_in(node):
                    break
        if faults:
            rows = "".join(f"\n  {name}, {fault}" for name, fault in faults.items())
            raise UnsupportedError(f"the program has ops that irc cannot convert:{rows}")

    def _output_names(self, count: int) -> list[str]:
        """The keys of a dict that the module returns, or else `output` and a number."""
        spec = self._program.call_spec.out_spec
        keys = spec.context if spec is not None and isinstance(spec.context, list) else []
        taken = {parameter.name for parameter in self._parameters}
        is_named = len(keys) == count == spec.num_leaves and all(isinstance(key, str) and key for key in keys)
        names = keys if is_named else ["output"] if count == 1 else [f"output_{n}" for n in range(count)]
        return [f"{name}_output" if name in taken else name for name in names]
