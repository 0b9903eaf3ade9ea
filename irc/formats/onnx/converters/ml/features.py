"""The ops that prepare features, and those that name results."""

import math
from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import Array, f32, i64, string
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx import types
from irc.formats.onnx.converters.ml.common import floats, listed, ml, rows_of
from irc.formats.onnx.converters.registry import Floats, Ints, Strings
from irc.formats.onnx.protos import TypeProto
from irc.ops.idioms import (
    Made,
    cast,
    chosen,
    like,
    rank_of,
    sliced,
    type_of,
)


@ml("Scaler")
def scaler(x: Output, *, offset: Floats, scale: Floats) -> Made:
    x = x if type_of(x).is_float else cast(x, f32)
    return cast((x - like(x, floats(offset))) * like(x, floats(scale)), f32)


@ml("Binarizer")
def binarizer(x: Output, *, threshold: float = 0.0) -> Made:
    return cast((x if type_of(x).is_float else cast(x, f32)) > threshold, type_of(x))


@ml("Normalizer")
def normalizer(x: Output, *, norm: str = "MAX") -> Made:
    x = cast(x, f32)
    reduction: Any = chosen("norm", norm, {"MAX": ops.ReduceMax, "L1": ops.ReduceL1, "L2": ops.ReduceL2})
    size = reduction(x, [-1], keep_dims=True)
    return x / ops.Select(ops.Equal(size, 0), 1, size)


@ml("Imputer")
def imputer(
    x: Output,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Made:
    values = listed(imputed_value_floats=imputed_value_floats, imputed_value_int64s=imputed_value_int64s)
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    return ops.Select(
        ops.IsNaN(x) if math.isnan(replaced) else ops.Equal(x, like(x, replaced)), like(x, values), x
    )


@ml("ArrayFeatureExtractor")
def extractor(x: Output, indices: Output) -> Made:
    return ops.Gather(rows_of(x, type_of(x)), ops.Reshape(indices, [-1]), -1)


@ml("FeatureVectorizer")
def vectorizer(*parts: Output, inputdimensions: Ints) -> Made:
    def fitted(part: Output, width: int) -> Made:
        rows = rows_of(part)
        flat = ops.Reshape(rows, [0, -1], special_zero=True) if rank_of(rows) > 2 else rows
        return sliced(ops.Pad(flat, [0, 0], [0, width]), 0, width, 1)

    return ops.Concat([fitted(*pair) for pair in zip(parts, inputdimensions, strict=True)], 1)


@ml("OneHotEncoder")
def one_hot(x: Output, *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int = 1) -> Made:
    categories = listed(cats_int64s=cats_int64s, cats_strings=cats_strings)
    index = ops.Lookup(x if type_of(x) is string else cast(x, i64), categories).output()
    if not zeros:  # An unknown category is an error, and so is an index past the end.
        index = ops.Gather(
            np.arange(len(categories)), ops.Select(index < 0, len(categories), index), 0
        ).output()
    return cast(ops.Equal(ops.Unsqueeze(index, [-1]), np.arange(len(categories))), f32)


def _mapped(x: Output, keys: Array, values: Array, default: Any) -> Made:
    """The default comes last, where the -1 of an absent key finds it."""
    if len(keys) != len(values):
        raise UnsupportedError("its keys and values differ in number")
    return ops.Gather(np.append(values, np.array(default, values.dtype)), ops.Lookup(x, keys), 0)


@ml("CategoryMapper")
def category_mapper(
    x: Output,
    *,
    cats_int64s: Ints,
    cats_strings: Strings,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Made:
    numbers, names = np.array(cats_int64s, np.int64), np.array(cats_strings, object)
    return _mapped(
        x, *((names, numbers, default_int64) if type_of(x) is string else (numbers, names, default_string))
    )


@ml("LabelEncoder")
def numbered_labels(
    x: Output, *, classes_strings: Strings, default_int64: int = -1, default_string: str = "_Unused"
) -> Made:
    defaults: dict[str, Any] = {"default_int64": default_int64, "default_string": default_string}
    return category_mapper(
        x, cats_int64s=tuple(range(len(classes_strings))), cats_strings=classes_strings, **defaults
    )


@ml("LabelEncoder", since=2)
def label_encoder(
    x: Output,
    *,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Strings = (),
    keys_tensor: Array | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Strings = (),
    values_tensor: Array | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
) -> Made:
    def one(name: str, *lists: Any) -> Array:
        kinds = ("floats", "int64s", "strings", "tensor")
        return listed(
            **{f"{name}_{kind}": () if v is None else v for kind, v in zip(kinds, lists, strict=True)}
        )

    keys = one("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = one("values", values_floats, values_int64s, values_strings, values_tensor)
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    return _mapped(x, keys, values, default if default_tensor is None else default_tensor)


@ml("ZipMap")
def zip_map(x: Output, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()) -> Made:
    labels = listed(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    item = {
        "key_type": types.DATA_TYPES[i64 if classlabels_int64s else string],
        "value_type": types.type_proto(f32),
    }
    return ops.ZipMap(x, labels, types.value_type(TypeProto(sequence_type={"elem_type": {"map_type": item}})))
