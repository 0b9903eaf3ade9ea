"""onnxruntime's IOBinding: inputs and outputs that are named ahead of a run, some by their address."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irc.backends.executable import Executable, Outputs
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError, UnsupportedError, unknown_name
from irc.formats.onnx import types


class Value:
    """A tensor with the reading methods of an OrtValue."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return types.DATA_TYPES[ElementType.of(self._array.dtype)]

    def data_type(self) -> str:
        return types.describe(types.type_proto(ElementType.of(self._array.dtype)))

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True


class IOBinding:
    """Bound memory is read at each run, and outputs are copied to it afterwards."""

    def __init__(self, model: Executable) -> None:
        self._model = model
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Array | None] = {}
        """For each bound output, the caller's memory, if any."""
        self._owners: dict[str, object] = {}
        """The OrtValues that hold that memory."""
        self._results: list[Array] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[_known(name, "input", self._model.input_names)] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        target = None
        if buffer_ptr is not None:
            if element_type is None or shape is None:
                raise IrcError(f"output {name} is bound to an address, so it needs element_type and shape")
            target = _array_at(buffer_ptr, element_type, shape)
        self._targets[_known(name, "output", self._model.output_names)] = target

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        layout = ortvalue.element_type(), ortvalue.shape(), ortvalue.data_ptr()
        self.bind_output(name, ortvalue.device_name(), 0, *layout)
        self._owners[name] = ortvalue

    def get_outputs(self) -> list[Value]:
        """In the order in which they were bound."""
        if self._results is None:
            raise IrcError("the binding has no outputs yet; call run_with_iobinding first")
        return list(map(Value, self._results))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets, self._owners, self._results = {}, {}, None

    def synchronize_inputs(self) -> None:
        """A CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def run(self, model: Callable[[Mapping[str, Any]], Outputs]) -> None:
        if not self._targets:
            raise IrcError("no output is bound")
        outputs = model(self._inputs).to_dict()
        for name, target in self._targets.items():
            if target is not None:
                got, bound = (f"{ElementType.of(a.dtype)}{list(a.shape)}" for a in (outputs[name], target))
                if got != bound:
                    raise IrcError(f"output {name} is {got}, but the memory bound to it is {bound}")
                target[...] = outputs[name]
                outputs[name] = target
        self._results = [outputs[name] for name in self._targets]


def _known(name: str, side: str, names: Sequence[str]) -> str:
    if name not in names:
        raise unknown_name(side, name, names)
    return name


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"irc runs on the CPU, and cannot bind memory of {device_type}")


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """A view of the caller's memory. The type is numpy's, or one of ONNX's numbers."""
    kind = types.element_type(element_type) if isinstance(element_type, int) else ElementType.of(element_type)
    if kind.bitwidth < 8:
        raise UnsupportedError(f"a tensor of {kind} cannot be bound by its address")
    if min(shape, default=0) < 0:
        raise IrcError(f"no tensor has the shape {list(shape)}")
    if not (size := math.prod(shape) * kind.dtype.itemsize):
        return np.empty(shape, kind.dtype)
    if not address:
        raise IrcError("a tensor cannot be bound to the address 0")
    memory = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
    return memory.view(kind.dtype).reshape(shape)
