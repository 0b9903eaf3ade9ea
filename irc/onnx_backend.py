"""irc as an `onnx.backend`: `irc.onnx_backend.prepare(model).run(inputs)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from irc import backends
from irc.backends.demands import refuse_missing_ops
from irc.core.errors import IrcError, UnsupportedError
from irc.formats.onnx.reader import from_proto

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, executable: backends.Executable, required: list[str]) -> None:
        self._executable, self._required = executable, required
        self._outputs = base.namedtupledict("Outputs", executable.output_names)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name. Inputs with an initializer may be left out of a list."""
        if isinstance(inputs, np.ndarray):
            inputs = [inputs]
        if not isinstance(inputs, Mapping) and len(inputs) == len(self._required):
            inputs = dict(zip(self._required, inputs, strict=True))
        outputs: tuple[Any, ...] = self._outputs(*self._executable.as_python(self._executable(inputs)))
        return outputs


class Backend(base.Backend):
    """Keyword options are those of `irc.compile`, such as `backend="interpreter"` or `threads=2`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            refuse_missing_ops(from_proto(model))
        except IrcError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"irc runs on the CPU, not on {device}")
        # onnx's test runner passes its tolerances along.
        options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
        function = from_proto(model)
        required = [parameter.name for parameter in function.parameters if parameter.default is None]
        return _Prepared(backends.compile(function, **options), required)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Run one node, in the opset `opset_version` or else the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        feed = {name: np.asarray(value) for name, value in inputs.items()}
        ports = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", ports, outputs), opset_imports=[opset]
        )
        return cls.run_model(model, feed, device, **options)


is_compatible, prepare, run_model = Backend.is_compatible, Backend.prepare, Backend.run_model
run_node, supports_device = Backend.run_node, Backend.supports_device
