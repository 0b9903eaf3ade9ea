"""Small constructions that the converters of all formats, and the rules for gradients, share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType, dynamic, f32, i64
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.symint import INT64_MAX

P = ParamSpec("P")
T = TypeVar("T")
Made = Node | Output

IS_BUILT_IN = "_is_built_in"
_LONGEST_CONSTANT_CHAIN = 64


def fixed(value: Output | None) -> Array | None:
    """The value, if constants alone decide it. One known from a shape could change with that shape."""
    if value is None or value.constant is None:
        return None
    pending = [value.node]
    for _ in range(_LONGEST_CONSTANT_CHAIN):
        node = pending.pop()
        if not (node.inputs or isinstance(node, ops.Constant)):
            break
        pending += [source.node for source in node.inputs]
        if not pending:
            return built_in(value)
    return None


def built_in(value: Output) -> Array | None:
    """The elements of a constant that will be used through no edge, which a gradient must know of."""
    if value.element_type.is_float:
        vars(value.node)[IS_BUILT_IN] = True
    return value.constant


def fixed_ints(value: Output, what: str) -> list[int]:
    if (array := fixed(value)) is None:
        raise UnsupportedError(f"{what} must be constant")
    return [int(item) for item in array.flat]


def rank_of(value: Made) -> int:
    if (rank := value.output().rank) is None:
        raise UnsupportedError(f"the rank of {value.output().label} is not known")
    return rank


def type_of(value: Made) -> ElementType:
    if (kind := value.output().element_type) is dynamic:
        raise UnsupportedError(f"the element type of {value.output().label} is not known")
    return kind


def length_of(value: Output, axis: int = 0) -> int:
    """A size that must be static, such as that of a list or of weights."""
    if not (size := value.partial_shape[axis]).is_static:
        raise UnsupportedError(f"the size of axis {axis} of {value.label} is not known")
    return int(size)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValidationError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def chosen(name: str, value: Any, options: Mapping[Any, T]) -> T:
    """What `options` has for the value of the attribute `name`."""
    if value not in options:
        raise UnsupportedError(f"{name}={value!r} is not supported")
    return options[value]


def ints(values: Sequence[int] | int) -> Output:
    """An i64 Constant. The same few axes recur all over a model, and a copy is cheaper than a new node."""
    return _template(values if isinstance(values, int) else tuple(values)).shallow_copy().outputs[0]


@functools.lru_cache(256)
def _template(values: tuple[int, ...] | int) -> ops.Constant:
    return ops.Constant(np.array(values, np.int64))


def like(value: Made, numbers: Any) -> Output:
    """A Constant in the element type of `value`."""
    return ops.Constant(np.asarray(numbers).astype(type_of(value).dtype)).output()


def ports_like(values: Sequence[Output]) -> list[ops.Parameter]:
    """A new Parameter of the same type and shape for each."""
    return [ops.Parameter(value.element_type, value.partial_shape) for value in values]


def cast(value: Made, kind: ElementType) -> Output:
    output = value.output()
    return output if output.element_type is kind else ops.Convert(output, kind).output()


def wide(value: Made) -> Output:
    """`value` as f32 if it is a narrower float, so that several steps round only once."""
    kind = type_of(value)
    return cast(value, f32 if kind.is_float and kind.bitwidth < 32 else kind)


def in_wide_floats(convert: Callable[P, Made]) -> Callable[P, Output]:
    """Makes a converter compute with `wide` inputs, and give the type of the first one."""

    @functools.wraps(convert)
    def widened(*inputs: Any, **attributes: Any) -> Output:
        arguments: Any = [None if value is None else wide(value) for value in inputs]
        return cast(convert(*arguments, **attributes), type_of(inputs[0]))

    return widened


def reshape(value: Value, *parts: Value) -> Output:
    """`value` in the shape that the lists `parts` spell together."""
    return ops.Reshape(value, joined(*parts)).output()


def joined(*parts: Value) -> Value:
    lists = [ints(part) if isinstance(part, list) else part for part in parts]
    return lists[0] if len(lists) == 1 else ops.Concat(lists, 0)


def sliced(value: Value, start: int, stop: int | None = None, axis: int = 0) -> Output:
    return ops.Slice(value, [start], [INT64_MAX if stop is None else stop], [1], [axis]).output()


def sizes(value: Value, start: int = 0, stop: int | None = None) -> Output:
    """`value.shape[start:stop]`."""
    shape = ops.ShapeOf(value).output()
    return shape if (start, stop) == (0, None) else sliced(shape, start, stop)


def size(value: Value, axis: int) -> Output:
    """`value.shape[axis]`, as a scalar."""
    return ops.Gather(ops.ShapeOf(value), axis, 0).output()


def product(values: Value) -> Output:
    """The product of a list, as a list of one."""
    return ops.ReduceProd(values, [0], keep_dims=True).output()


def scalar(value: Made) -> Output:
    """A tensor of one element as a scalar. Exporters often write `[1]` for one."""
    return value.output() if value.output().rank == 0 else ops.Reshape(value, ints([])).output()


def count_along(value: Value, axes: Sequence[int]) -> Output:
    """How many elements a reduction along `axes` combines, as a scalar."""
    return scalar(product(ops.Gather(sizes(value), ints(axes), 0)))


def arange(count: Value) -> Output:
    return ops.Range(np.int64(0), count, np.int64(1), i64).output()


def axes_from(value: Output, first: int) -> Output:
    """The axes of `value` from `first` on."""
    if value.rank is not None:
        return ints(range(first, value.rank))
    return ops.Range(first, size(ops.ShapeOf(value), 0), 1, i64).output()


def along(vector: Made, axis: int, rank: int) -> Output:
    """A 1-D tensor shaped to broadcast along `axis` of a tensor of the given rank."""
    vector = vector.output()
    if rank == 1:
        return vector
    if isinstance(vector.node, ops.Constant) and vector.rank == 1 and not vector.names:
        return ops.Constant(vector.node.value.reshape([-1 if a == axis else 1 for a in range(rank)])).output()
    return ops.Unsqueeze(vector, [other for other in range(rank) if other != axis]).output()


def moved(value: Made, source: int, target: int) -> Output:
    """`value` with the axis `source` at the position `target`."""
    if source == target:
        return value.output()
    rank = rank_of(value)
    order = list(range(rank))
    order.insert(normal_axis(target, rank), order.pop(normal_axis(source, rank)))
    return value.output() if order == sorted(order) else ops.Transpose(value, order).output()


def flipped(value: Value, axis: int) -> Output:
    return ops.Slice(value, [-1], [-INT64_MAX], [-1], [axis]).output()
