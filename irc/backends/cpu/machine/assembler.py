"""Turns a scheduled program into the machine's table, and lists the kernels and weights that it refers to."""

from collections.abc import Sequence
from typing import NamedTuple

from irc.backends.cpu.codegen import Amount, Plan, equal, least, most, select
from irc.backends.cpu.codegen.registers import GREATEST, Register
from irc.backends.cpu.kernels.tasks import aligned
from irc.backends.cpu.loops.arithmetic import FAULTS, Fault
from irc.backends.cpu.loops.kernel import LoopKernel
from irc.backends.cpu.machine import services
from irc.backends.cpu.machine.formulas import Formulas
from irc.backends.cpu.machine.layout import SHOW_NUMBER, SHOW_SHAPE, Given, Header
from irc.backends.cpu.machine.state import DENSE
from irc.backends.cpu.machine.table import TableWriter, literally
from irc.backends.cpu.program.buffers import Address, Buffer, Packing
from irc.backends.cpu.program.sizes import product
from irc.backends.cpu.program.steps import (
    ArrayStep,
    Branch,
    Check,
    Extend,
    Fallback,
    Program,
    ReadEntropy,
    ReadSizes,
    ReadState,
    Repeat,
    Step,
    WriteState,
)
from irc.backends.cpu.runtime.image import FIGURES, StepInfo
from irc.backends.cpu.runtime.tensors import Status, TensorWord, type_code
from irc.backends.cpu.scheduling.launches import Kernel, Launch
from irc.backends.cpu.scheduling.segments import Segment
from irc.backends.demands import ShapeDemands
from irc.core.element_type import Array, dynamic
from irc.core.surgery import variables_in

_SUSPECTS = {Fault.INDEX: ("Gather", "Scatter"), Fault.DIVISION: ("Divide", "Mod", "FloorMod")}


class Assembly(NamedTuple):
    takes: tuple[int, ...]
    """The positions of the inputs that it is given."""
    table: bytes
    kernels: list[Kernel]
    weights: list[Array | Packing]
    fallbacks: list[Fallback]
    steps: list[StepInfo]


def assemble(
    program: Program, takes: Sequence[int], demands: ShapeDemands, variables: Sequence[str]
) -> Assembly:
    assembler = _Assembler(variables)
    assembler.admit(dict(zip(takes, program.parameters, strict=True)), demands)
    results = assembler.program(program)
    for result in results:
        assembler.table.serve(services.OWN, result, 1, into=result)
    assembler.commit()
    assembler.table.serve(services.HAND_OVER, Status.DONE, *results)
    weights = [buffer.constant for buffer in assembler.weights if buffer.constant is not None]
    table, kernels = assembler.table.finish(), list(assembler.kernels)
    return Assembly(tuple(takes), table, kernels, weights, assembler.fallbacks, assembler.steps)


def _about(step: Step, message: str) -> str:
    return f"{literally(step.labels[-1].text)}: {message}" if step.labels else message


class _Assembler:
    def __init__(self, variables: Sequence[str]) -> None:
        self.table = TableWriter()
        self.amount = Formulas(self.table)
        self.kernels: dict[Kernel, int] = {}
        self.weights: dict[Buffer, int] = {}
        self.fallbacks: list[Fallback] = []
        self.steps: list[StepInfo] = []
        self._variables = {name: number for number, name in enumerate(variables)}
        self._assigned = [self.table.holder() for _ in variables]
        self._holders: dict[Buffer, Register] = {}
        self._figures = 0

    # Arrays

    def _holder(self, array: Buffer) -> Register:
        if array not in self._holders:
            self._holders[array] = self.table.holder()
        return self._holders[array]

    def _weight(self, constant: Buffer) -> Register:
        return self.table.load(
            self.table.given[Given.WEIGHTS], self.weights.setdefault(constant, len(self.weights))
        )

    def _share(self, buffer: Buffer, into: Register | None = None) -> Register:
        """A new reference to an array or a constant."""
        into = self.table.holder() if into is None else into
        if buffer.constant is None:
            return self.table.serve(services.RETAIN, self._holders[buffer], into=into)
        sizes = map(self.amount, buffer.shape)
        return self.table.serve(
            services.CREATE, self._weight(buffer), type_code(buffer.type), *sizes, into=into
        )

    def _release(self, holder: Register) -> None:
        self.table.serve(services.RELEASE, holder, into=holder)

    def _pass(self, source: Register, target: Register) -> None:
        self.table.move(target, source)
        self.table.move(source, 0)

    def _borrow(self, array: Buffer, number: int) -> Register:
        """The caller's tensor of that number."""
        holder = self.table.serve(
            services.BORROW, self.table.given[Given.TENSORS], number, into=self._holder(array)
        )
        with self.table.unless(holder):
            self._fail(f"{literally(array.origin)} is not a dense tensor in this processor's memory")
        return holder

    def _fail(self, message: str) -> None:
        self.table.serve(services.STOP, Status.FAILED, self.table.message(message))

    def _measure(self, array: Buffer, misfit: str, status: Status = Status.FAILED) -> list[Register]:
        """The sizes of an array that no kernel has made, once its type and rank are checked."""
        table, holder = self.table, self._holders[array]
        if array.type is not dynamic:
            has_type = equal(table.load(holder, Header.TYPE), type_code(array.type))
            table.require(has_type, literally(f"{array.origin} must be {array.type}"))
        if array.has_rank:
            table.require(
                equal(table.load(holder, Header.RANK), len(array.shape)), misfit, holder, status=status
            )
        sizes = [table.load(holder, Header.SIZES + axis, low=0) for axis in range(len(array.shape))]
        for axis, size in enumerate(sizes):
            self.amount.bind(array.number, axis, size)
        return sizes

    def _check_claim(self, array: Buffer, sizes: Sequence[Register]) -> None:
        claimed = list(map(self.amount, array.shape))
        message = f"{_has_shape(array)}, but the model needs [{', '.join(SHOW_NUMBER * len(sizes))}]"
        self.table.require(least(1, *map(equal, sizes, claimed)), message, self._holders[array], *claimed)

    def _arrive(self, arrays: Sequence[Buffer]) -> None:
        measured = [
            self._measure(a, f"{_has_shape(a)}, but the model needs {len(a.shape)} axes") for a in arrays
        ]
        for array, sizes in zip(arrays, measured, strict=True):
            self._check_claim(array, sizes)

    def admit(self, inputs: dict[int, Buffer], demands: ShapeDemands) -> None:
        """A feed that breaks what this variant declares is a misfit, which another variant may take."""
        sizes = {}
        for number, (at, array) in enumerate(inputs.items()):
            holder = self._borrow(array, number)
            misfit = f"{_has_shape(array)}, which does not fit {literally(demands.shapes[at])}"
            sizes[at] = self._measure(array, misfit, Status.MISFIT)
            pairs = zip(sizes[at], demands.ranges.get(at, ()), strict=False)
            fits = least(
                1, *((size >= allowed.start) & (size <= allowed.stop - 1) for size, allowed in pairs)
            )
            self.table.require(fits, misfit, holder, status=Status.MISFIT)
        for symbol, (first, own), (at, axis) in demands.equalities:
            if first in inputs and at in inputs:
                other = f"{SHOW_NUMBER} in {literally(inputs[first].origin)}"
                misfit, size = (
                    f"{_has_shape(inputs[at])}, but {literally(symbol)} is {other}",
                    sizes[first][own],
                )
                holder = self._holders[inputs[at]]
                self.table.require(equal(sizes[at][axis], size), misfit, holder, size, status=Status.MISFIT)
        for at, array in inputs.items():
            self._check_claim(array, sizes[at])

    # Steps

    def program(self, program: Program) -> list[Register]:
        """Each array of its own is released after the last use. Returns new references to the results."""
        last: dict[Buffer, Step | None] = dict.fromkeys(program.parameters)
        for step in program.steps:
            last |= dict.fromkeys([*step.writes, *filter(last.__contains__, step.reads)], step)
        last |= dict.fromkeys(filter(last.__contains__, program.results))
        dead: dict[Step | None, list[Buffer]] = {}
        for array, user in last.items():
            dead.setdefault(user, []).append(array)
        for step in program.steps:
            if isinstance(step, ArrayStep):
                self._array_step(step)
                self._arrive(step.outputs)
            elif isinstance(step, Segment):
                self._segment(step)
            for array in dead.get(step, ()):
                self._release(self._holders[array])
        results = list(map(self._share, program.results))
        for array in dead.get(None, ()):
            self._release(self._holders[array])
        return results

    def _array_step(self, step: ArrayStep) -> None:
        table = self.table
        match step:
            case Branch():
                self._branch(step)
            case Repeat():
                self._repeat(step)
            case Fallback():
                self._call_back(step)
            case ReadEntropy():
                self.amount.bind(step.source, 0, table.ask(services.ENTROPY))
            case ReadSizes():
                count = table.load(holder := self._share(step.inputs[0]), Header.COUNT)
                message = _about(step, f"a condition or a count has {SHOW_NUMBER} elements, not {step.count}")
                table.require(equal(count, step.count), message, count)
                for position in range(step.count):
                    self.amount.bind(step.source, position, table.ask(services.READ, holder, position))
                self._release(holder)
            case ReadState():
                self._read_state(step)
            case Extend():
                self._extend(step)
            case WriteState():
                assigned = self._assigned[self._variables[step.variable]]
                self._release(assigned)
                self._share(step.inputs[0], assigned)
                if not step.is_extended:
                    table.serve(services.OWN, assigned, GREATEST, into=assigned)

    def _read_state(self, step: ReadState) -> None:
        table, [array], number = self.table, step.outputs, self._variables[step.variable]
        holder, axis = self._holder(array), DENSE if step.axis is None else step.axis
        with table.unless(table.serve(services.FETCH, number, self._assigned[number], axis, into=holder)):
            if step.zeros is None:
                self._share(step.inputs[0], holder)
            else:
                table.serve(
                    services.CREATE, 0, type_code(array.type), *map(self.amount, step.zeros), into=holder
                )
                table.serve(services.CLEAR, holder)
        if step.axis is not None:
            self._measure_spare(array)

    def _extend(self, step: Extend) -> None:
        table, [array] = self.table, step.outputs
        lists = [0 if given is None else self._share(given) for given in (step.rows, step.starts)]
        faults = (
            f"row {SHOW_NUMBER} cannot go on from row {SHOW_NUMBER}, which the state lacks",
            f"row {SHOW_NUMBER} of the cache cannot go on at token {SHOW_NUMBER}",
        )
        messages = [
            table.message(_about(step, text)) if given != 0 else 0
            for text, given in zip(faults, lists, strict=True)
        ]
        amounts = step.axis, self.amount(step.added), self.amount(step.length)
        old, holder = self._holders[step.inputs[0]], self._holder(array)
        table.serve(services.EXTEND, old, *amounts, *lists, *messages, into=holder)
        for given in lists:
            if isinstance(given, Register):
                self._release(given)
        self._measure_spare(array)

    def _measure_spare(self, array: Buffer) -> None:
        spare = self.table.load(self._holders[array], Header.SPARE, low=0)
        self.amount.bind(array.number, len(array.shape), spare)

    def commit(self) -> None:
        """Until here, what the call has assigned is its own, so that a failure leaves the state as it was."""
        if self._assigned:
            self.table.serve(services.COMMIT, *self._assigned)

    def _call_back(self, step: Fallback) -> None:
        if variables_in(step.function.ordered_ops()):
            self.table.serve(services.HAND_OVER, Status.PAUSED)  # The caller notes the state to go back to.
            self.commit()
            for assigned in self._assigned:
                self._release(assigned)
        inputs = list(map(self._share, step.inputs))
        self.steps.append(StepInfo("numpy", step.title, _sources(step), step.reason, len(self.fallbacks), 0))
        self.table.serve(services.HAND_OVER, Status.CALLBACK + len(self.fallbacks), *inputs)
        self.fallbacks.append(step)
        for number, array in enumerate(step.outputs):
            holder = self._borrow(array, number)
            self.table.serve(services.OWN, holder, 1, into=holder)
        for holder in inputs:
            self._release(holder)

    def _branch(self, step: Branch) -> None:
        condition = self.amount(step.condition)
        for choice, is_skipped in zip(step.choices, (equal(condition, 0), condition), strict=True):
            with self.table.unless(is_skipped):
                if isinstance(choice, str):
                    self._fail(_about(step, literally(choice)))
                else:
                    for result, output in zip(self.program(choice), step.outputs, strict=True):
                        self._pass(result, self._holder(output))

    def _repeat(self, step: Repeat) -> None:
        table, body, trips = self.table, step.body, self.amount(step.trips)
        holders, carried = list(map(self._holder, step.outputs)), len(body.parameters)
        for parameter, first, holder in zip(body.parameters, step.inputs, holders, strict=False):
            self._holders[parameter] = self._share(first, holder)
        limit, counter, proceeds = (
            select(equal(trips, -1), GREATEST, trips),
            table.register(0),
            table.register(),
        )
        table.move(counter, 0)
        table.move(proceeds, self.amount(step.starts))
        top = len(table.words)
        with table.scope(), table.unless(equal(proceeds, 0) | (counter >= limit)):
            self.amount.bind(step.counter, 0, counter)
            self._arrive(body.parameters)
            results = self.program(body)
            for result, holder in zip(results[:carried], holders, strict=False):
                self._pass(result, holder)
            changes = table.message(_about(step, "a scan value changes its shape between iterations"))
            for item, stack in zip(results[carried:], holders[carried:], strict=True):
                table.serve(services.APPEND, stack, item, changes, into=stack)
                self._release(item)
            table.move(proceeds, self.amount(step.proceeds))
            table.move(counter, counter + 1)
            table.serve(services.BREATHE)
            table.jump_if(1, top)
        for stack, array, shape in zip(
            holders[carried:], step.outputs[carried:], step.empty_stacks, strict=True
        ):
            with table.unless(stack):
                table.serve(services.CREATE, 0, type_code(array.type), *shape, into=stack)

    # Segments

    def _segment(self, segment: Segment) -> None:
        table = self.table
        for check in segment.checks:
            self._check(check)
        plans, starts = list(map(self._plan, segment.launches)), dict[Buffer, Amount]()
        offsets: list[Amount] = [0]
        for region in segment.layout:
            largest = most(0, *dict.fromkeys(self.amount(buffer.bytes) for buffer in region))
            offsets.append(offsets[-1] + aligned(largest))
        scratch = most(0, *dict.fromkeys(plan.scratch for plan in plans))
        if segment.layout or scratch != 0:
            arena = table.ask(services.RESERVE, offsets[-1], scratch)
            starts = {
                b: arena + offset
                for region, offset in zip(segment.layout, offsets, strict=False)
                for b in region
            }
        for array in segment.outputs:
            sizes = map(self.amount, array.shape)
            table.serve(services.CREATE, 0, type_code(array.type), *sizes, into=self._holder(array))

        def resolved(address: Address) -> Amount:
            buffer, offset = address
            if buffer not in starts:
                is_array = buffer.constant is None
                starts[buffer] = (
                    table.load(self._holders[buffer], TensorWord.DATA) if is_array else self._weight(buffer)
                )
            return starts[buffer] + self.amount(offset) * buffer.type.dtype.itemsize

        for launch, plan in zip(segment.launches, plans, strict=True):
            self._launch(launch, [*map(resolved, launch.addresses), *plan.integers], plan.tasks)

    def _check(self, check: Check) -> None:
        a, b = self.amount(check.a), self.amount(check.b)
        if check.relation == "at_most":
            holds = a <= b
        else:
            holds = equal(a, b) if check.relation == "equal" else equal(a, b) | equal(a, 1)
        self.table.require(holds, _about(check, check.message.format(SHOW_NUMBER, SHOW_NUMBER)), a, b)

    def _plan(self, launch: Launch) -> Plan:
        key = launch.kernel, launch.arguments, launch.elements
        if key not in self.table.known:
            elements, plan = self.amount(launch.elements), Plan((), 0)
            if elements != 0:
                plan = launch.kernel.plan(
                    self.table.given[Given.THREADS], *self.amount.nested(launch.arguments)
                )
            tasks, scratch = select(elements, plan.tasks, 0), select(elements, plan.scratch, 0)
            self.table.known[key] = Plan(plan.integers, tasks, scratch)
        found: Plan = self.table.known[key]
        return found

    def _launch(self, launch: Launch, arguments: Sequence[Amount], tasks: Amount) -> None:
        table, shape = self.table, launch.outputs[0].shape
        if (key := ("kernel", launch.kernel)) not in table.known:
            number = self.kernels.setdefault(launch.kernel, len(self.kernels))
            table.known[key] = table.load(table.given[Given.KERNELS], number)
        figures = self.amount(launch.flops), self._traffic(launch), *map(self.amount, shape)
        code = table.ask(
            services.LAUNCH, table.known[key], tasks, self._figures, len(arguments), *arguments, *figures
        )
        self.steps.append(
            StepInfo(launch.kernel_name, launch.title, _sources(launch), "", self._figures, len(shape))
        )
        self._figures += FIGURES + len(shape)
        for fault in launch.kernel.faults if isinstance(launch.kernel, LoopKernel) else ():
            names = [label.text for label in launch.labels if label.op.startswith(_SUSPECTS[fault])]
            blamed = (
                f"{literally(' or '.join(names))}: {FAULTS[fault]}"
                if names
                else _about(launch, FAULTS[fault])
            )
            table.forbid(equal(code, fault), blamed)

    def _traffic(self, launch: Launch) -> Amount:
        """In bytes. No loop reads more of a buffer, such as an embedding table, than it has positions."""
        if launch.flops != 0:
            return 0
        limit = GREATEST if launch.positions == 0 else self.amount(launch.positions)
        buffers = [address.buffer for address in launch.addresses]
        return sum([least(self.amount(product(b.shape)), limit) * b.type.dtype.itemsize for b in buffers])


def _has_shape(array: Buffer) -> str:
    return f"{literally(array.origin)} has the shape {SHOW_SHAPE}"


def _sources(step: Step) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for label in step.labels for name in label.sources))
