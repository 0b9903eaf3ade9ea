"""The session itself."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, NoReturn

from irc import backends, formats
from irc._session.binding import IOBinding, Value
from irc._session.description import ModelMetadata, NodeArg, metadata, node_arg
from irc._system.callers import warn_caller
from irc._system.mapping import mapped
from irc.backends import Outputs
from irc.core.element_type import Array
from irc.core.errors import IrcError, expect, unknown_name
from irc.core.function import Function
from irc.formats.onnx import in_memory, model_file
from irc.formats.onnx.protos import ModelProto, text

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None

_CPU = "CPUExecutionProvider"
_QUIETLY_REPLACED = (_CPU, "AzureExecutionProvider")
"""onnxruntime's build for CPUs lists both as available, so callers ask for either without meaning more."""
_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


class InferenceSession:
    """An ONNX model, compiled for this CPU, behind the interface of onnxruntime's class of this name.

    Further keywords are those of `irc.compile`, such as `threads`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        self.set_providers(providers, provider_options)
        self._sess_options = sess_options
        # optimum reads this attribute of onnxruntime's class.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        function, proto = _loaded(path_or_bytes, sess_options)
        if target := getattr(sess_options, "optimized_model_filepath", ""):
            _save_optimized(function, target)

        options = {name: value for name, value in options.items() if name not in _IGNORED_KEYWORDS}
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0) or None)
        self._model = model = backends.compile(function, **options)

        input_types = {text(port.name): port.type for port in proto.graph.input}
        output_types = {text(port.name): port.type for port in proto.graph.output}
        inputs = [node_arg(port, input_types[port.name]) for port in model.inputs]
        optional = {parameter.name for parameter in function.parameters if parameter.default is not None}
        self._inputs = [port for port in inputs if port.name not in optional]
        self._initializers = [port for port in inputs if port.name in optional]
        self._outputs = [node_arg(port, output_types[port.name]) for port in model.outputs]
        self._positions = {name: at for at, name in enumerate(model.output_names)}
        self._metadata = metadata(proto)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Array]:
        """The named outputs or, without any names, all."""
        if isinstance(output_names, str):
            raise IrcError(f"output_names must be a list, such as [{output_names!r}]")
        for name in output_names or ():
            if name not in self._positions:
                raise unknown_name("output", name, self._positions)
        outputs = self._model.as_python(self._call(input_feed, run_options))
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Run in a new thread, which then calls `callback(outputs, user_data, error)`."""

        def work(feed: Mapping[str, Any]) -> None:
            try:
                outputs, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:  # Whatever it is, someone is waiting for the callback.
                outputs, failure = [], str(error) or repr(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Value]:
        return list(map(Value, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self._model)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        expect(iobinding, IOBinding, "the binding", "one from this session's io_binding()")
        iobinding.run(lambda feed: self._call(feed, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """Those that must be fed."""
        return deepcopy(self._inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return deepcopy(self._initializers)

    def get_outputs(self) -> list[NodeArg]:
        return deepcopy(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return deepcopy(self._metadata)

    def get_session_options(self) -> Any:
        """What the session was given."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Whatever is asked for, the CPU runs the model. Asking for another device gives a warning."""
        expect(providers, list | tuple | None, "providers", "a list of names")
        names = [entry[0] if isinstance(entry, tuple) else entry for entry in providers or ()]
        if others := [str(name) for name in names if name not in _QUIETLY_REPLACED]:
            warn_caller(f"irc has no {', '.join(others)}; the model runs on the CPU")

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the trace file, which is empty because none is written."""
        return ""

    @property
    def _sess(self) -> NoReturn:
        """onnxruntime's IOBinding asks for its native session here."""
        raise _NoNativeSession(
            "onnxruntime's IOBinding cannot bind irc's session. Call session.io_binding() or, before a "
            "library imports the class, set onnxruntime.IOBinding = irc.InferenceSession.io_binding"
        )

    def _call(self, feed: Mapping[str, Any], run_options: Any) -> Outputs:
        if type(feed) is not dict:
            expect(feed, Mapping, "input_feed", "a dict of arrays by name")
        if run_options is not None and getattr(run_options, "terminate", False):
            raise IrcError("the run was not started, because run_options.terminate is set")
        return self._model(feed)


class _NoNativeSession(IrcError, AttributeError):
    """Also an AttributeError, so that `hasattr` and `inspect` get past it."""


def _loaded(model: Any, sess_options: Any) -> tuple[Function, ModelProto]:
    """The model, and a message with its ports and metadata. A file is ONNX whatever its name."""
    if isinstance(model, str | os.PathLike):
        return formats.read_file(Path(model), ".onnx", {}), model_file.parse(mapped(model))
    expect(model, in_memory.KINDS, "the model", "a file's path, bytes or a ModelProto")
    folder = None
    with suppress(AttributeError, RuntimeError):  # onnxruntime raises the latter for an entry never set.
        folder = sess_options.get_session_config_entry(_DATA_FOLDER_ENTRY)
    function = in_memory.read(model, folder=folder)
    return function, model if isinstance(model, ModelProto) else model_file.parse(memoryview(bytes(model)))


def _save_optimized(function: Function, path: str) -> None:
    from irc.passes import optimize

    optimize(copy := function.clone())
    formats.save(copy, path)
