"""The functions of a C library. They do what `runtime` does in Python, with the same machine."""

import array
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from irc.backends.cpu.codegen import Builder, Definition, Index, Pointer, Target, Value, define, i32, i64
from irc.backends.cpu.machine import arrays, execution, state, system
from irc.backends.cpu.machine.assembler import Assembly
from irc.backends.cpu.machine.layout import Header
from irc.backends.cpu.machine.pool import close_pool, open_pool
from irc.backends.cpu.machine.services import NO_MEMORY
from irc.backends.cpu.options import MAX_THREADS
from irc.backends.cpu.runtime.tensors import Status, TensorWord, type_code
from irc.backends.executable import Interface, Variable
from irc.core.element_type import dynamic

_SUMMED_WORDS = 8


class WeightsFile(NamedTuple):
    size: int
    """A multiple of 64."""
    checksum: int
    """The sum of its words."""


class Part(NamedTuple):
    """One variant for one target."""

    assembly: Assembly
    offsets: Sequence[int]
    """Those of its weights in the file."""


class _Model(IntEnum):
    """A handle's words. Its contexts, last outputs, state, and lists of kernels and weights follow."""

    POOL, WEIGHTS, ERROR, SHOWN, CONTEXTS = range(5)
    """`SHOWN` is the array of the variable that was last read."""


class _Facts(IntEnum):
    """The words that describe a variable. -1 stands for any type or rank, and for no growing axis."""

    TYPE, RANK, AXIS, CHANGES, SIZE = range(5)


class Door:
    def __init__(
        self, interface: Interface, parts: Mapping[Target, Sequence[Part]], weights: WeightsFile
    ) -> None:
        self._parts, self._weights, self._target = parts, weights, next(iter(parts)).baseline
        self._output_count, self._variables = len(interface.outputs), len(interface.variables)
        self._has_inputs, self._variants = (
            len(interface.inputs) > len(interface.defaults),
            max(map(len, parts.values())),
        )
        self._facts = array.array("q", [word for v in interface.variables for word in _facts_of(v)]).tobytes()
        self._outputs = _Model.CONTEXTS + self._variants
        self._state = self._outputs + self._output_count
        self._lists = self._state + 1 + self._variables
        self._discard = self._defined(self._emit_close, 1)

    def functions(self) -> dict[str, Definition]:
        """By the ends of their names."""
        return {
            "open": self._defined(self._emit_open, 2),
            "run": self._defined(self._emit_run, 3),
            "error": self._defined(self._emit_error, 1),
            "reset": self._defined(self._emit_reset, 1),
            "get_state": self._defined(self._emit_get_state, 3),
            "set_state": self._defined(self._emit_set_state, 3),
            "trim": self._defined(self._emit_trim, 2),
            "close": self._defined(lambda b, model: b.call_address(b.function(self._discard), model), 1),
        }

    def _defined(self, emit: Callable[..., object], parameters: int) -> Definition:
        b = Builder(self._target)
        emit(b, *b.parameters(parameters))
        return b.finish()

    def _emit_open(self, b: Builder, path: Value, threads: Value) -> None:
        def refuse_if(condition: Value, reason: str) -> None:
            with b.when(condition):
                _open_error(b)[0] = _text(b, reason)
                b.call_address(b.function(self._discard), handle)
                b.leave(0)

        lengths = (sum(len(p.assembly.kernels) + len(p.offsets) for p in own) for own in self._parts.values())
        handle = system.allocate_words(b, self._lists + max(lengths))
        refuse_if(handle.eq(0), NO_MEMORY)
        model, threads = handle.as_pointer(i64), threads.cast(i32).cast(i64)
        refuse_if(path.eq(0), "the path of the weights is NULL")
        model[_Model.WEIGHTS] = weights = system.map_file(b, path, self._weights.size)
        refuse_if(weights.eq(0), f"the file of weights cannot be read, or has not {self._weights.size} bytes")
        is_damaged = _sum_of_words(weights.as_pointer(i64), self._weights.size // 8).ne(
            self._weights.checksum
        )
        refuse_if(is_damaged, "the file of weights is damaged, or was written with another library")
        count = (threads > 0).select(threads, system.count_cores(b)).at_least(1).at_most(MAX_THREADS)
        model[_Model.POOL] = pool = open_pool(b, count)
        refuse_if(pool.eq(0), NO_MEMORY)
        for target in sorted(self._parts, key=lambda target: -target.merit):
            with b.when(system.has_features(b, target.features)):
                lists = model + self._lists
                for number, part in enumerate(self._parts[target]):
                    model[_Model.CONTEXTS + number] = context = _opened(part, target, lists, weights, pool)
                    refuse_if(context.eq(0), NO_MEMORY)
                    lists += len(part.assembly.kernels) + len(part.offsets)
                b.leave(handle)
        refuse_if(handle.ne(0), f"this processor cannot run code for {', '.join(map(repr, self._parts))}")

    def _emit_run(self, b: Builder, handle: Value, inputs: Value, outputs: Value) -> None:
        model = _enter(handle)
        is_missing = (inputs.eq(0) & int(self._has_inputs)) | (outputs.eq(0) & int(self._output_count > 0))
        _refuse_if(model, is_missing, "the inputs or the outputs are NULL")
        for number in b.range(self._variants):
            context, status = (model + _Model.CONTEXTS)[number], b.variable(b.value(Status.PAUSED))
            with b.repeat(lambda: status.value.eq(Status.PAUSED) & context.ne(0)):  # noqa: B023
                status.value = execution.run(b, context, model + self._state, inputs)
                model[_Model.ERROR] = execution.message(b, context)
            with b.when(status.value.eq(Status.DONE)):
                self._hand_out(model, execution.handed(b, context).as_pointer(i64), outputs.as_pointer(i64))
                model[_Model.ERROR] = 0
                b.leave(Status.DONE)
            with b.when(status.value.eq(Status.FAILED)):
                b.leave(Status.FAILED)
        b.leave(Status.MISFIT)

    def _hand_out(self, model: Pointer, handed: Pointer, outputs: Pointer) -> None:
        """The last outputs go only now, so that they may have been this call's inputs."""
        b, held = model.b, model + self._outputs
        for at in b.range(self._output_count):
            arrays.release(b, held[at])
            held[at] = handed[at]
            system.copy(b, outputs + at * TensorWord.SIZE, handed[at], 8 * TensorWord.SIZE)

    def _emit_error(self, b: Builder, handle: Value) -> None:
        message = (
            handle.eq(0).select(_open_error(b).as_integer(), handle + 8 * _Model.ERROR).as_pointer(i64)[0]
        )
        b.leave(message.eq(0).select(_text(b, ""), message))

    def _emit_reset(self, b: Builder, handle: Value) -> None:
        for variable in b.range(handle.eq(0).select(0, self._variables)):
            state.assign(b, handle.as_pointer(i64) + self._state, variable, 0)

    def _emit_get_state(self, b: Builder, handle: Value, number: Value, tensor: Value) -> None:
        model, variable = self._enter_variable(handle, number, tensor)
        _refuse_if(model, (model + self._state + 1)[variable].eq(0), "the variable has no value yet")
        dense = state.fetch(b, model + self._state, variable)
        _refuse_if(model, dense.eq(0), NO_MEMORY)
        arrays.release(b, model[_Model.SHOWN])
        model[_Model.SHOWN] = dense
        system.copy(b, tensor, dense, 8 * TensorWord.SIZE)

    def _emit_set_state(self, b: Builder, handle: Value, number: Value, tensor: Value) -> None:
        model, variable = self._enter_variable(handle, number, tensor)
        facts, given = self._facts_for(variable), tensor.as_pointer(i64)[TensorWord.RANK_AND_TYPE]
        for word, actual, what in (
            (_Facts.TYPE, given >> 32, "type"),
            (_Facts.RANK, given & 0xFFFFFFFF, "rank"),
        ):
            _refuse_if(model, facts[word].ne(-1) & facts[word].ne(actual), f"the variable has another {what}")
        borrowed = arrays.borrow(b, tensor)
        _refuse_if(model, borrowed.eq(0), "the value is not a dense tensor in this processor's memory")
        own = arrays.duplicate(b, borrowed, 1)
        arrays.release(b, borrowed)
        _refuse_if(model, own.eq(0), NO_MEMORY)
        state.assign(b, model + self._state, variable, own)

    def _emit_trim(self, b: Builder, handle: Value, length: Value) -> None:
        model = _enter(handle)
        held = model + self._state + 1
        _refuse_if(model, length < 0, "the length to keep must be at least 0")
        for variable in b.range(self._variables):
            facts, size = self._facts_for(variable), b.variable(b.value(0))
            with b.when(facts[_Facts.CHANGES].ne(0)):
                _refuse_if(model, facts[_Facts.AXIS] < 0, "a variable that changes is not known to grow")
                with b.when(held[variable].ne(0)):
                    size.value = (held[variable].as_pointer(i64) + Header.SIZES)[facts[_Facts.AXIS]]
                _refuse_if(model, size.value < length, "the state is shorter than the length to keep")
        for variable in b.range(self._variables):
            axis = self._facts_for(variable)[_Facts.AXIS]
            with b.when((axis >= 0) & held[variable].ne(0)):
                front = state.trimmed(b, arrays.retain(held[variable]), axis, length)
                _refuse_if(model, front.eq(0), NO_MEMORY)
                state.assign(b, model + self._state, variable, front)

    def _enter_variable(self, handle: Value, number: Value, tensor: Value) -> tuple[Pointer, Value]:
        model, variable = _enter(handle), number.cast(i32).cast(i64)
        _refuse_if(
            model, (variable < 0) | (variable >= self._variables), "there is no variable of that number"
        )
        _refuse_if(model, tensor.eq(0), "the tensor is NULL")
        return model, variable

    def _facts_for(self, variable: Value) -> Pointer:
        return variable.b.data(self._facts).cast(i64) + variable * _Facts.SIZE

    def _emit_close(self, b: Builder, handle: Value) -> None:
        with b.when(handle.eq(0)):
            b.leave()
        model = handle.as_pointer(i64)
        self._emit_reset(b, handle)
        arrays.release(b, model[_Model.SHOWN])
        for at in b.range(self._output_count):
            arrays.release(b, (model + self._outputs)[at])
        for number in b.range(self._variants):
            with b.when((context := (model + _Model.CONTEXTS)[number]).ne(0)):
                execution.close_context(b, context)
        with b.when(model[_Model.POOL].ne(0)):
            close_pool(b, model[_Model.POOL])
        with b.when(model[_Model.WEIGHTS].ne(0)):
            system.unmap_file(b, model[_Model.WEIGHTS], self._weights.size)
        system.free(b, model)


def _facts_of(variable: Variable) -> tuple[int, ...]:
    (_, type, shape), axis, changes = variable
    code, rank = -1 if type is dynamic else type_code(type), -1 if shape is None else len(shape)
    return code, rank, -1 if axis is None else axis, changes


def _enter(handle: Value) -> Pointer:
    """The start of a function that returns a status."""
    with handle.b.when(handle.eq(0)):
        handle.b.leave(Status.FAILED)
    model = handle.as_pointer(i64)
    model[_Model.ERROR] = 0
    return model


def _refuse_if(model: Pointer, condition: Value, reason: str) -> None:
    with model.b.when(condition):
        model[_Model.ERROR] = _text(model.b, reason)
        model.b.leave(Status.FAILED)


def _opened(part: Part, target: Target, kernels: Pointer, weights: Value, pool: Value) -> Value:
    """A context, for which the lists of addresses are written from `kernels` on."""
    b, addresses = kernels.b, kernels + len(part.assembly.kernels)
    for at, kernel in enumerate(part.assembly.kernels):
        kernels[at] = b.function(define(kernel, target)).as_integer()
    offsets = b.data(array.array("q", part.offsets).tobytes()).cast(i64)
    for number in b.range(len(part.offsets)):
        addresses[number] = weights + offsets[number]
    return execution.open_context(b, b.data(part.assembly.table), kernels, addresses, pool, 0)


def _sum_of_words(words: Pointer, count: Index) -> Value:
    total = words.b.variable(words.b.value(0, i64.vector(_SUMMED_WORDS)))
    for at in words.b.range(0, count, _SUMMED_WORDS):
        total.value += (words + at).load(_SUMMED_WORDS)
    return total.value.sum()


def _open_error(b: Builder) -> Pointer:
    return b.global_value("global i64 0").cast(i64)


def _text(b: Builder, text: str) -> Value:
    return b.data(f"{text}\0".encode()).as_integer()
