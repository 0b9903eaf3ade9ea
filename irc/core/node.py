"""The base class of all ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import attrs
import numpy as np

from irc.core import values
from irc.core.declaration import Declared, as_outputs, store
from irc.core.element_type import ANY, INTEGER, Array, ElementType, Kinds, dynamic
from irc.core.errors import ElementTypeError, IrcError, UnsupportedError, ValidationError, unknown_name
from irc.core.fields import InputField
from irc.core.host_tensor import HostTensor
from irc.core.output import Input, Output, Value
from irc.core.provenance import Provenance, source_names
from irc.core.registry import build, find_op
from irc.core.shape import PartialShape, ShapeLike, as_shape
from irc.core.symint import INT64_MAX, Dimension, IntLike, SymInt, less_equal, sym

if TYPE_CHECKING:
    from irc.core.function import Function
    from irc.core.spans import Span


class NodeState:
    """What a node holds besides its fields. Most nodes never assign what has a default here."""

    inputs: list[Output]
    outputs: list[Output]
    metadata: dict[str, Any]
    layout: tuple[int, ...] = ()
    """How many of the inputs each input field holds."""
    function: Function | None = None
    control_inputs: tuple[Node, ...] = ()
    control_users: tuple[Node, ...] = ()
    device: str = ""
    provenance: Provenance = ""
    equalities: tuple[tuple[Dimension, Dimension], ...] = ()
    own_sizes: dict[tuple[int, int], Dimension] | None = None
    is_stale: bool = False


class Node(Declared, NodeState):
    """One operation. A subclass declares fields, and defines `validate_and_infer_types` and `compute`.

    Construction validates. A node is detached until a Function adopts it.
    """

    if TYPE_CHECKING:
        name: str = attrs.field(default="", kw_only=True)

    is_pure: ClassVar[bool] = True
    """False for ops with randomness or state, which are never folded or merged."""
    is_commutative: ClassVar[bool] = False
    has_bodies: ClassVar[bool] = False
    """Whether the op has bodies that passes may change."""
    in_opsets: ClassVar[bool] = True
    """False for irc's own ops, which nGraph does not have."""
    moves: ClassVar[tuple[str, ...]] = ()
    """The input fields whose elements the op only rearranges, so its kernel also moves bounds."""
    widens_floats: ClassVar[bool] = True
    """Whether `compute` gets floats narrower than 32 bits as f32. Never so for ops that move."""
    scalar_inputs: ClassVar[tuple[str, ...]] = ()
    """The input fields that mean a scalar, though one element of any rank will do."""
    vector_inputs: ClassVar[tuple[str, ...]] = ()
    """The input fields that mean a list, though a scalar will do for a list of one."""
    keeps_types: ClassVar[bool] = False
    """True where the element types are part of the op's meaning, so that no pass may narrow its floats."""
    quantizes: ClassVar[bool] = False
    """True for ops whose float inputs define a grid of levels, which any rounding of them would move."""
    passes_on_range: ClassVar[bool] = False
    """Whether an input too large for a narrow float gives such results too, where no proof denies it."""
    hazard: ClassVar[str] = ""
    """How finite inputs may give a NaN or an infinity, other than by an overflow."""
    ignores_integer_width: ClassVar[bool] = False
    """Whether a narrower integer type gives the same results, if the operands and results fit it."""

    def __init__(self, *positional: Any, name: str = "", **named: Any) -> None:
        store(self, "name", name)
        self._attach(*self._take_arguments(positional, named))
        self.infer()

    def _attach(self, inputs: list[Output], layout: tuple[int, ...]) -> None:
        store(self, "inputs", inputs)
        store(self, "layout", layout)
        store(self, "outputs", [])
        store(self, "metadata", {})
        store(self, "provenance", self.name)
        self._start()

    def _start(self) -> None:
        """Set up the state that a subclass adds, before the first inference."""

    # What an op defines.

    def validate_and_infer_types(self) -> None:
        """Check the inputs and attributes, and call `set_output_type` for each output."""
        raise UnsupportedError(f"the op {type(self).__name__} must define validate_and_infer_types")

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """The reference kernel. It gets an array, None or a list of arrays for each input field,
        and returns an array, or a list of them for several outputs."""
        raise UnsupportedError(f"{self.type_info} cannot be evaluated")

    def infer_elements(self) -> Array | Sequence[Array] | None:
        """For small integer outputs: object arrays with a SymInt for each element."""
        return values.moved_elements(self) if self.moves else None

    def infer_envelope(self) -> SymInt | None:
        """For integer outputs of any size: what holds for every element."""
        return values.moved_envelope(self) if self.moves else None

    def infer_spans(self, *inputs: Any, **_: Any) -> Span | Sequence[Span | None] | None:
        """The ranges of the outputs, before their last rounding, from a span for each input as in `compute`.

        None leaves that to `moves`, or else to the upgrade or the decomposition.
        """
        return None

    def constant_fold(self) -> list[Output] | None:
        """Detached Constants that equal the outputs, or None when an input is not constant.

        An op that overrides it decides how ConstantFolding folds it, whatever its inputs are.
        """
        known = [source.constant for source in self.outputs]
        if any(array is None for array in known):
            known = [source.constant for source in self.inputs]
            if not self.is_foldable_now() or any(array is None for array in known):
                return None
            known = list(self.run(known))  # type: ignore[arg-type]
        return [build("Constant", array).output() for array in known]

    def decompose(self) -> Value | Sequence[Value] | None:
        """The same computation as detached, simpler nodes on this node's inputs, if there is one."""
        return None

    def gradient(self, *gradients: Any, **_: Any) -> Any:
        """For a user's op: a gradient, or None, for each input, given the gradient of each output."""
        raise NotImplementedError

    def count_flops(self) -> SymInt | None:
        """Two for each multiply-add of a product or a convolution. None to count the decomposition."""
        return sym(0)

    def upgrade(self) -> Value | Sequence[Value] | None:
        """The same computation with the op's newest version; None when this is that version.

        By default the inputs carry over in order, and the attributes by name.
        """
        newest = find_op(self.type_info.name)
        if newest is type(self):
            return None
        return newest(*self.by_field(self.inputs), **self.attributes).outputs

    # Help for validation.

    def set_output_type(self, index: int, element_type: ElementType, shape: ShapeLike) -> None:
        """Give an output its type. A size with no expression gets a hidden symbol of its own."""
        while len(self.outputs) <= index:
            self.outputs.append(Output(self, len(self.outputs)))
        shape = as_shape(shape)
        if not shape.is_named:
            shape = PartialShape([self._as_size(size, index, axis) for axis, size in enumerate(shape)])
        elif self.own_sizes:  # Formulas have been found since.
            self.own_sizes = {place: size for place, size in self.own_sizes.items() if place[0] != index}
        output = self.outputs[index]
        output.element_type, output.partial_shape = element_type, shape
        output.constant = output.tracked = output.envelope = None

    def _as_size(self, value: SymInt, index: int, axis: int) -> Dimension:
        size = value.within(0)
        if size is None:
            self.fail(f"axis {axis} of output {index} would have the negative size {value}")
        if size.expression is not None:
            if value.min < 0:
                self.equalities += ((less_equal(0, value), sym(1)),)
            if self.own_sizes:
                self.own_sizes.pop((index, axis), None)
            return size
        self.own_sizes = self.own_sizes or {}
        bounds = size.min, math.inf if size.max >= INT64_MAX else size.max
        own = self.own_sizes.get((index, axis))
        if own is None or (own.min, own.max) != bounds:
            own = self.own_sizes[index, axis] = Dimension.symbol("", *bounds)
        return own if self.function is None else self.function.facts.resolve(own)

    def fail(self, message: str) -> NoReturn:
        """Raise a ValidationError that shows this node and its operands."""
        raise ValidationError(self.explain(message))

    def check(self, condition: object, message: str) -> None:
        if not condition:
            self.fail(message)

    def explain(self, message: str) -> str:
        names = [port.name for port in self.input_ports()]
        operands = [f"\n  {name} = {source}" for name, source in zip(names[:8], self.inputs, strict=False)]
        return f"{self!r}: {message}{''.join(operands)}"

    def common_type(self, *sources: Output | None, kinds: Kinds = ANY) -> ElementType:
        """The element type that `sources` must share, which must be of one of `kinds`."""
        shared = dynamic
        for source in sources:
            if source is not None and source.element_type is not shared:
                merged = shared.merge(source.element_type)
                if merged is None:
                    raise ElementTypeError(
                        self.explain(f"element types differ, {shared} and {source.element_type}")
                    )
                shared = merged
        if shared.kind not in kinds and shared is not dynamic:
            raise ElementTypeError(self.explain(f"the element type {shared} is not {' or '.join(kinds)}"))
        return shared

    def equal_size(self, a: IntLike, b: IntLike, what: str = "dimensions") -> Dimension:
        """The size that `a` and `b` must both have. The Function learns that they are equal."""
        a, b = sym(a), sym(b)
        if a == b:
            return a
        merged = a.merge(b)
        if merged is None:
            self.fail(f"{what} differ, {a} and {b}")
        self.equalities += ((a, b),)
        return merged

    def equal_shape(self, a: PartialShape, b: PartialShape, what: str = "shapes") -> PartialShape:
        """`equal_size` for every axis."""
        if a.rank is None or b.rank is None or a == b:
            return b if a.rank is None else a
        if not a.compatible(b):
            self.fail(f"{what} differ, {a} and {b}")
        return PartialShape(map(self.equal_size, a, b))

    def broadcast_shape(self, first: PartialShape, *rest: PartialShape) -> PartialShape:
        for other in rest:
            merged = first.broadcast_merge(other)
            if merged is None:
                self.fail(f"the shapes {first} and {other} do not broadcast")
            first = merged
        return first

    def ranked(self, source: Output, rank: int) -> PartialShape:
        """The shape of an input that must have the given rank."""
        if source.rank not in (None, rank):
            self.fail(f"%{source.label} must have rank {rank}")
        return PartialShape.of_rank(rank) if source.rank is None else source.partial_shape

    def integers(self, source: Output) -> list[SymInt] | None:
        """The elements of an integer input of rank 0 or 1; None when their number is unknown."""
        if (known := self.known_ints(source)) is not None:
            return [sym(item) for item in known]
        elements = source.elements()
        return None if elements is None else list(elements.flat)

    def known_ints(self, source: Output) -> list[int] | None:
        """`integers`, where they are all constant."""
        self.common_type(source, kinds=INTEGER)
        if (source.rank or 0) > 1:
            self.fail(f"%{source.label} must be a scalar or a list")
        return source.ints()

    def known_axis(self, source: Output, rank: int | None) -> int | None:
        """The one axis that an input holds, counted from the front, where it and `rank` are known."""
        axes = self.known_ints(source)
        if axes is not None and len(axes) != 1:
            self.fail(f"%{source.label} must hold one axis")
        return None if axes is None or rank is None else self.normal_axis(axes[0], rank)

    def normal_axis(self, axis: int, rank: int) -> int:
        """`axis` counted from the front."""
        if not -rank <= axis < rank:
            self.fail(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def normal_axes(self, axes: Iterable[int], rank: int) -> list[int]:
        found = [self.normal_axis(axis, rank) for axis in axes]
        if len(set(found)) < len(found):
            self.fail(f"an axis is repeated in {found}")
        return found

    # Inference and evaluation.

    def infer(self) -> None:
        """Validate, and work out all that can be known about the outputs."""
        if self.equalities:
            self.equalities = ()
        if self.is_stale:
            store(self, "is_stale", False)
        self.validate_and_infer_types()
        values.infer_values(self)

    @property
    def can_precompute(self) -> bool:
        """Do constant inputs give a constant result, which can be computed ahead of time?"""
        return self.is_pure and self.can_evaluate

    def is_foldable_now(self) -> bool:
        """May that result also take the node's place in the graph, and so in a file?"""
        return self.can_precompute

    @property
    def decompresses(self) -> bool:
        """Would folding it undo a compression of weights? ConstantFolding does that only on request."""
        return False

    @property
    def can_evaluate(self) -> bool:
        return type(self).compute is not Node.compute

    def by_field(self, flat: Sequence[Any], layout: Sequence[int] | None = None) -> list[Any]:
        """Regroup one item for each input as one item, None or a list for each input field."""
        rest = iter(flat)
        return [
            [next(rest) for _ in range(count)] if port.is_list else next(rest) if count else None
            for port, count in zip(self.input_fields.values(), layout or self.layout, strict=True)
        ]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """`evaluate` on plain arrays. The results may be views of the inputs."""
        if self.widens_floats and not self.moves:
            inputs = [values.widened(array) for array in inputs]
        try:
            with np.errstate(all="ignore"):
                result = self.compute(*self.by_field(inputs))
                return values.as_results(self, result)
        except (ValueError, TypeError, IndexError, ArithmeticError, MemoryError) as error:
            shapes = ", ".join(str(list(array.shape)) for array in inputs)
            raise IrcError(f"{self!r}: {error} (inputs have the shapes {shapes})") from error

    def evaluate(self, inputs: Sequence[HostTensor]) -> list[HostTensor]:
        """Compute the outputs from one tensor for each input."""
        self.check(len(inputs) == len(self.inputs), f"has {len(self.inputs)} inputs to evaluate")
        return [HostTensor(array) for array in self.run([tensor.data for tensor in inputs])]

    def evaluate_lower(self) -> list[HostTensor] | None:
        """A lower bound of each output's elements, or None where there is no static shape."""
        return values.bound_tensors(self, upper=False)

    def evaluate_upper(self) -> list[HostTensor] | None:
        """An upper bound of each output's elements, or None where there is no static shape."""
        return values.bound_tensors(self, upper=True)

    # Structure.

    def output(self, index: int | None = None) -> Output:
        """An output by its index, which a node with one output does not need."""
        if index is None and len(self.outputs) != 1:
            raise IrcError(f"{self!r} has {len(self.outputs)} outputs; choose one with .output(i)")
        return self.outputs[index or 0]

    def input(self, index: int) -> Input:
        return Input(self, range(len(self.inputs))[index])

    def input_ports(self) -> list[InputField]:
        """For each input, the field that it belongs to."""
        fields = zip(self.input_fields.values(), self.layout, strict=True)
        return [port for port, count in fields for _ in range(count)]

    def operand_flags(self) -> list[bool]:
        """For each input, whether it has the element type in which the op computes."""
        return [port.is_operand for port in self.input_ports()]

    def input_list_length(self, name: str) -> int:
        if name not in self.input_fields:
            raise unknown_name("input", name, self.input_fields)
        return self.layout[self.input_fields[name].position]

    @property
    def users(self) -> list[Node]:
        """The nodes that read any output, each once."""
        return list({use.node: None for output in self.outputs for use in output.uses})

    @property
    def bodies(self) -> Sequence[Function]:
        return ()

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the source model's nodes that this one came from."""
        return source_names(self.provenance)

    def clone_with_new_inputs(self, inputs: Sequence[Value], **attributes: Any) -> Self:
        """A detached node like this one on other inputs, with `attributes` changed."""
        layout, extra = self.layout, len(inputs) - len(self.inputs)
        if extra:
            lists = [port.is_list for port in self.input_fields.values()]
            self.check(sum(lists) == 1, f"takes {len(self.inputs)} inputs, not {len(inputs)}")
            layout = tuple(n + extra * is_list for n, is_list in zip(layout, lists, strict=True))
        clone = type(self)(*self.by_field(inputs, layout), **(self.attributes | attributes))
        clone.device, clone.provenance = self.device, self.provenance
        clone.metadata = dict(self.metadata)
        return clone

    def shallow_copy(self) -> Self:
        """A detached copy with the same inputs, attributes and inferred types, and no edges out."""
        twin = object.__new__(type(self))
        vars(twin).update(
            vars(self),
            inputs=list(self.inputs),
            outputs=[Output(twin, output.index) for output in self.outputs],
            metadata=dict(self.metadata),
            function=None,
            control_users=(),
            own_sizes=self.own_sizes and dict(self.own_sizes),
        )
        for copy, output in zip(twin.outputs, self.outputs, strict=True):
            copy.descriptor, copy.names = output.descriptor, output.names
        return twin

    # Edits. Each re-infers the node and its users, or raises and changes nothing.

    def set_input(self, index: int, value: Value) -> None:
        old = self.inputs[index]
        new = as_outputs([old, value], [True, True])[1]
        if self.function is None:
            self._edit(lambda chosen: self.inputs.__setitem__(index, chosen), old, new)
        else:
            self.function.redirect([self.input(index)], new)

    def add_control_input(self, node: Node) -> None:
        """Make this node run after `node`, and keep `node` alive while this one is."""
        if self.function is not None:
            self.function.order_after(self, node)
        elif node not in self.control_inputs:
            self.control_inputs += (node,)

    def _edit(self, assign: Callable[[Any], None], old: Any, new: Any) -> None:
        def settle() -> None:
            if self.function is None:
                self.infer()
            else:
                self.function.reinfer_after_edit([self])

        assign(new)
        try:
            settle()
        except Exception:
            assign(old)
            settle()
            raise

    def __repr__(self) -> str:
        kind = self.type_info.name if hasattr(self, "type_info") else type(self).__name__
        name = self.name or next(iter(source_names(self.provenance)), "")
        if name:
            return f'node "{name}" ({kind})'
        labels = [label for output in getattr(self, "outputs", ()) for label in output.names]
        return f"node %{labels[0]} ({kind})" if labels else f"node ({kind})"

    def __reduce__(self) -> Any:
        if self.function is None:
            raise TypeError("a detached node cannot be pickled or copied; put it in a Function")
        return _node_of, (self.function, self.function.ordered_ops().index(self))


def op_name_of(node: Node) -> str:
    """What users know its op as. A Call or an Opaque node stands for an op of its file."""
    return getattr(node, "op_type", "") or node.type_info.name


def _node_of(function: Function, position: int) -> Node:
    return function.ordered_ops()[position]
