"""Write one function as LLVM text in SSA form, with structured control flow.

No IR pass runs afterwards, so loops are emitted already rotated and variables become phi nodes here.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import xxhash

from irc.backends.cpu.codegen.types import Type, f64, i32, i64, u8
from irc.backends.cpu.codegen.values import Index, Operand, Pointer, Value
from irc.backends.cpu.target import Target

Held = TypeVar("Held", Value, Pointer)
Edge = tuple[str, list[Any]]  # A block that jumps, and what each variable holds as it does.


class Emitter(Protocol):
    """A hashable description of a function. Equal ones must emit the same code."""

    def emit(self, b: "Builder") -> None: ...

    def __hash__(self) -> int: ...


class Definition(NamedTuple):
    """A function as LLVM text. Its name is a digest of the rest, so equal code has one name everywhere."""

    name: str
    text: str
    """From the parameters to the closing brace."""
    declarations: tuple[str, ...]
    """Of the globals and the foreign functions that it uses."""
    callees: tuple["Definition", ...]
    is_stub: bool = False
    """Whether it only hands its settings to a function that others share."""


def closure(roots: Iterable[Definition]) -> list[Definition]:
    """The functions and all that they call, each once."""
    found, pending = dict[str, Definition](), list(roots)
    while pending:
        if (definition := pending.pop()).name not in found:
            found[definition.name] = definition
            pending += definition.callees
    return list(found.values())


@lru_cache(maxsize=512)
def define(emitter: Emitter, target: Target) -> Definition:
    b = Builder(target)
    emitter.emit(b)
    return b.finish()


class Variable(Generic[Held]):
    """A value that loops and branches may replace. It lives until the end of the block that made it."""

    def __init__(self, value: Held) -> None:
        self.value: Held = value


class Builder:
    """A function that returns an i64.

    A kernel has the parameters (ptr arguments, i64 task, ptr scratch), and returns 0 unless it fails.
    Any other function asks for its own `parameters`.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.arguments = Pointer(self, i64, "%arguments")
        self.task = Value(self, i64, "%task")
        self.scratch = Pointer(self, u8, "%scratch")
        self._parameters: Sequence[Value | Pointer] = (self.arguments, self.task, self.scratch)
        self._callees: dict[str, Definition] = {}
        self._taken = 0
        self._settings: list[int | Definition] = []
        self._table = Pointer(self, i64, "%settings")
        self._lines: list[str] = []
        self._allocations: list[str] = []
        self._declarations: dict[str, str] = {}
        self._variables: list[Variable[Any]] = []
        self._aliases: dict[str, str] = {}
        self._names = 0
        self._block = "%start"

    def finish(self) -> Definition:
        if not self._settings:
            return self._definition(self._parameters)
        stub, shared = Builder(self.target), self._definition([*self._parameters, self._table])
        table = stub._words([stub.function(s) if isinstance(s, Definition) else s for s in self._settings])
        result = stub.call_address(stub.function(shared), *self._parameters, table)
        return stub._definition(self._parameters, result)._replace(is_stub=True)

    def _definition(self, parameters: Sequence[Value | Pointer], result: Index = 0) -> Definition:
        def resolve(match: re.Match[str]) -> str:
            name = match[0]
            while name in self._aliases:
                name = self._aliases[name]
            return name

        head = f"({', '.join(map(str, parameters))}) {_attributes(self.target)} align 64 {{"
        body = re.sub(r"%carried\d+", resolve, "\n".join(self._lines))
        text = "\n".join([head, "start:", *self._allocations, body, f"ret {self.value(result)}", "}"])
        declarations, callees = tuple(self._declarations.values()), tuple(self._callees.values())
        return Definition(_name("f", text), text, declarations, callees)

    def parameters(self, count: int) -> list[Value]:
        words = [Value(self, i64, f"%parameter{number}") for number in range(count)]
        self._parameters = words
        return words

    # Arguments, taken in the order in which the step lists them: pointers, then integers.

    def integer(self) -> Value:
        self._taken += 1
        return self.arguments[self._taken - 1]

    def integers(self, count: int) -> list[Value]:
        return [self.integer() for _ in range(count)]

    def pointer(self, element: Type) -> Pointer:
        return self.integer().as_pointer(element)

    # Values

    def setting(self, word: Index | Definition) -> Value:
        """A number or a function's address, read from a table and kept out of the code.

        Layers that differ only in their settings share one compilation. An inner loop should read none.
        """
        if isinstance(word, Value):
            return word
        self._settings.append(word)
        return self._table[len(self._settings) - 1]

    def value(self, operand: Operand, type: Type | None = None) -> Value:
        """`operand` as a value of `type`. Without one, a Python number is an i64 or an f64."""
        if not isinstance(operand, Value):
            type = type or (f64 if isinstance(operand, float) else i64)
            return Value(self, type, type.literal(operand))
        if type is None or operand.type == type:
            return operand
        if operand.type[:2] != type[:2]:
            raise TypeError(f"expected {type!r}, not {operand.type!r}")
        return operand.splat(type.lanes)

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands in one type, with at least `lanes` lanes."""
        types = [x.type for x in operands if isinstance(x, Value)] or [self.value(operands[0]).type]
        type = types[0].vector(max(lanes, *[type.lanes for type in types]))
        return [self.value(operand, type) for operand in operands]

    def constants(self, element: Type, numbers: Sequence[float]) -> Value:
        """A vector with one of `numbers` in each lane."""
        if len(numbers) == 1:
            return self.value(numbers[0], element)
        lanes = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
        return Value(self, element.vector(len(numbers)), f"<{lanes}>")

    def iota(self, element: Type, lanes: int) -> Value:
        return self.constants(element, range(lanes))

    def first_lanes(self, count: Index, lanes: int) -> Value:
        """A mask of the lanes below `count`, which may be negative or exceed `lanes`."""
        return self.iota(i32, lanes) < self.value(count).at_least(0).at_most(lanes).cast(i32)

    def variable(self, initial: Held) -> Variable[Held]:
        self._variables.append(variable := Variable(initial))
        return variable

    def stack(self, element: Type, count: int) -> Pointer:
        """A small array that lasts for the call, aligned to a cache line."""
        name = self._fresh("stack")
        self._allocations.append(f"{name} = alloca {element}, i64 {count}, align 64")
        return Pointer(self, element, name)

    # Instructions. A value formats as its type and its name.

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def instruction(self, type: Type, text: str) -> Value:
        name = self._fresh("v")
        self._lines.append(f"{name} = {text}")
        return Value(self, type, name)

    def call(self, function: str, result: Type, *arguments: Value | Pointer) -> Value:
        """Call an intrinsic by its full name, or a function of the C library."""
        return self.instruction(result, self._call(function, str(result), arguments))

    def call_raw(self, function: str, result: str, *arguments: Value | Pointer) -> str:
        """For a result that no `Type` describes. Returns it as LLVM spells an operand."""
        return f"{result} {self.instruction(i64, self._call(function, result, arguments)).name}"

    def call_void(self, function: str, *arguments: Value | Pointer) -> None:
        self.statement(self._call(function, "void", arguments))

    def run(self, kernel: Emitter, task: Index, *arguments: Index | Pointer) -> None:
        """Call another kernel, which is compiled once for all its callers and must not fail."""
        words = self._words(arguments)
        callee = self.setting(define(kernel, self.target)).as_pointer(u8)
        self.call_address(callee, words, self.value(task), self.scratch)

    def function(self, callee: Emitter | Definition) -> Pointer:
        """The address of another generated function."""
        definition = callee if isinstance(callee, Definition) else define(callee, self.target)
        self._callees[definition.name] = definition
        return Pointer(self, u8, f"@{definition.name}")

    def call_address(self, function: Pointer, *arguments: Value | Pointer) -> Value:
        return self.instruction(i64, f"call i64 {function.name}({', '.join(map(str, arguments))})")

    def word(self, operand: Index | Pointer) -> Value:
        return operand.as_integer() if isinstance(operand, Pointer) else self.value(operand)

    def data(self, content: bytes, section: str = "") -> Pointer:
        """Constant bytes within the code."""
        escaped = "\\" + content.hex("\\") if content else ""
        place = f', section "{section}"' if section else ""
        return self.global_value(f'constant [{len(content)} x i8] c"{escaped}"{place}')

    def global_value(self, definition: str) -> Pointer:
        name = _name("g", definition)
        self._declarations[name] = f"@{name} = private {definition}, align 64"
        return Pointer(self, u8, f"@{name}")

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """An intrinsic whose operands and result share a type, such as sqrt, floor, roundeven or copysign."""
        values = self.unify(*operands)
        return self.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)

    def opaque(self, value: Held) -> Held:
        """A scalar that the code generator keeps in a register instead of deriving it anew."""
        return value.renamed(self.instruction(value.type, f'call {value.type} asm "", "=r,0"({value})').name)

    # Control flow. The body of a `for` or a `with` runs once in Python, for each version that is emitted.

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
        """Loop as over Python's range, with a positive step."""
        start, end = (0, start) if stop is None else (start, stop)
        index = self.variable(self.value(start))
        with self.repeat(lambda: index.value < end):
            yield index.value
            index.value += step
        self._variables.remove(index)

    def few(self, start: Index, stop: Index | None = None) -> Iterator[Value]:
        """A loop of a few turns, with its index hidden: reducing its strength would only cost time."""
        for index in self.range(start, stop):
            yield self.opaque(index)

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop. `condition` is emitted twice: before the loop and at the end of its body."""
        body, after = self._fresh("loop"), self._fresh("after")
        variables = list(self._variables)
        self.statement(f"br {condition()}, label {body}, label {after}")
        before = self._edge(variables)
        self._begin(body)
        header = len(self._lines)
        self.statement("")
        for variable in variables:
            variable.value = variable.value.renamed(self._fresh("carried"))
        _, carried = self._edge(variables)
        yield
        self.statement(f"br {condition()}, label {body}, label {after}")
        latch = self._edge(variables)
        phis = []
        for index, (first, phi, last) in enumerate(zip(before[1], carried, latch[1], strict=True)):
            if last.name == phi.name:
                self._aliases[phi.name] = first.name
                latch[1][index] = first
            else:
                phis.append(f"{phi.name} = {_phi([(before[0], first), (latch[0], last)])}")
        self._lines[header] = "\n".join(phis)
        self._join(after, variables, [before, latch])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self._fresh("then"), self._fresh("after")
        variables = list(self._variables)
        self.statement(f"br {condition}, label {then}, label {after}")
        skipped = self._edge(variables)
        self._begin(then)
        yield
        self.statement(f"br label {after}")
        self._join(after, variables, [skipped, self._edge(variables)])

    def either(self, condition: Value) -> Iterator[bool]:
        """An if with an else: yields True for the one branch, then False for the other."""
        yes, no = self._fresh("then"), self._fresh("else")
        self.statement(f"br {condition}, label {yes}, label {no}")
        for index in self._branches([yes, no]):
            yield index == 0

    def switch(self, value: Value, cases: Sequence[int]) -> Iterator[int]:
        """Yield each case for its branch. The last one also takes every other value."""
        blocks = [self._fresh("case") for _ in cases]
        jumps = [f"{value.type} {case}, label {block}" for case, block in zip(cases, blocks, strict=True)]
        self.statement(f"switch {value}, label {blocks[-1]} [{' '.join(jumps[:-1])}]")
        for index in self._branches(blocks):
            yield cases[index]

    def leave(self, code: Index = 0) -> None:
        """Return from the function."""
        self.statement(f"ret {self.value(code)}")
        self._begin(self._fresh("unreachable"))

    def fail_if(self, condition: Value, code: int = 1) -> None:
        """Stop the run with a positive `code` if the condition holds in any lane."""
        with self.when(condition.any()):
            self.leave(code)

    def _words(self, operands: Sequence[Index | Pointer]) -> Pointer:
        words = self.stack(i64, len(operands))
        for index, operand in enumerate(operands):
            words[index] = self.word(operand)
        return words

    def _branches(self, blocks: list[str]) -> Iterator[int]:
        after, variables = self._fresh("after"), list(self._variables)
        _, initial = self._edge(variables)
        edges = []
        for index, block in enumerate(blocks):
            self._begin(block)
            self._variables = list(variables)
            for variable, value in zip(variables, initial, strict=True):
                variable.value = value
            yield index
            self.statement(f"br label {after}")
            edges.append(self._edge(variables))
        self._join(after, variables, edges)

    def _join(self, block: str, variables: list[Variable[Any]], edges: list[Edge]) -> None:
        self._begin(block)
        self._variables = variables
        for index, variable in enumerate(variables):
            incoming = [(source, values[index]) for source, values in edges]
            variable.value = first = incoming[0][1]
            if any([value.name != first.name for _, value in incoming]):
                variable.value = first.renamed(self.instruction(first.type, _phi(incoming)).name)

    def _edge(self, variables: list[Variable[Any]]) -> Edge:
        return self._block, [variable.value for variable in variables]

    def _begin(self, block: str) -> None:
        self.statement(f"{block[1:]}:")
        self._block = block

    def _fresh(self, stem: str) -> str:
        self._names += 1
        return f"%{stem}{self._names}"

    def _call(self, function: str, result: str, arguments: Sequence[Value | Pointer]) -> str:
        if function not in self._declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self._declarations[function] = f"declare {result} @{function}({types})"
        return f"call {result} @{function}({', '.join(map(str, arguments))})"


def _phi(incoming: list[tuple[str, Any]]) -> str:
    sources = ", ".join(f"[{value.name}, {block}]" for block, value in incoming)
    return f"phi {incoming[0][1].type} {sources}"


def _name(stem: str, text: str) -> str:
    return stem + xxhash.xxh3_128_hexdigest(text.encode())


def _attributes(target: Target) -> str:
    """Arm systems other than Linux keep x18 for themselves, and Windows grows a stack only page by page."""
    is_foreign_arm = not target.is_x86 and target.system != "linux"
    features = ",".join(f"+{name}" for name in (*target.features, *["reserve-x18"] * is_foreign_arm))
    probes = ' "probe-stack"="inline-asm"' * (is_foreign_arm and target.system == "windows")
    return f'nounwind "target-cpu"="{target.cpu}" "target-features"="{features}"{probes}'
