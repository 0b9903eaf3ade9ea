"""Attributes as attrs fields: conversion, validation, assignment, and defaults that depend on the node."""

import subprocess
import sys

import attrs
import numpy as np
import pytest

import irc
from irc import ops
from irc.core.registry import registered_ops


@irc.op("RepeatedRows")
class Repeated(irc.Node):
    data: irc.In
    times: int = attrs.field(default=2, validator=attrs.validators.ge(1))
    notes: tuple[str, ...] = attrs.field(factory=tuple)
    _mark: int = 0

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, [self.data.partial_shape[0] * self.times])

    def compute(self, data):
        self.timed = True
        return np.tile(data, self.times)


def convolution(shape="[1, 1, 5, 5]", filters="[1, 1, 2, 2]", **attributes):
    return ops.Convolution(ops.Parameter(irc.f32, shape), ops.Parameter(irc.f32, filters), **attributes)


def test_an_assignment_converts_and_infers_the_users_anew():
    x = ops.Parameter(irc.f32, [3])
    node = Repeated(x, _mark=1)
    function = irc.Function([-node], [x])
    node.times = np.int8(4)
    assert type(node.times) is int and function.results[0].value.shape == (12,)
    assert node.attributes == {"times": 4, "notes": (), "_mark": 1}


@pytest.mark.parametrize(("value", "message"), [(0, "'times' must be >= 1"), (1.5, "attribute times: ")])
def test_a_refused_value_names_the_node_and_changes_nothing(value, message):
    x = ops.Parameter(irc.f32, [3])
    with pytest.raises(irc.ValidationError, match=f"RepeatedRows.*{message}"):
        Repeated(x, value)
    node = Repeated(x)
    with pytest.raises(irc.ValidationError, match=f"RepeatedRows.*{message}"):
        node.times = value
    assert node.times == 2 and node.output().shape == (6,)


@pytest.mark.parametrize("name", ["stride", "dilation", "auto_pads", "filter", "nothing_like_it"])
def test_a_misspelt_attribute_is_an_error(name):
    node = convolution()
    with pytest.raises(AttributeError, match=f"Convolution.*no attribute '{name}'") as caught:
        setattr(node, name, (2, 2))
    assert isinstance(caught.value, irc.IrcError) and not hasattr(node, name)


def test_a_users_op_keeps_state_of_its_own_but_is_not_misspelt():
    node = Repeated(np.ones(100_000, np.float32))
    node.run([np.ones(1, np.float32)])
    node.visited = node._times = True
    assert node.timed and node.visited
    with pytest.raises(AttributeError, match="did you mean times"):
        node.time = 3


def test_state_may_be_assigned_by_a_mixin_or_a_property():
    class Clocked:
        def start(self):
            self.timer = 0

        @property
        def total(self):
            self.times_ = 1
            return self.times_

    class Mixed(Clocked, Repeated):
        pass

    node = Mixed(np.ones(1, np.float32))
    node.start()
    assert (node.timer, node.total) == (0, 1)


def test_a_subclass_has_the_fields_of_all_its_bases_and_its_own_defaults():
    class Scaled(irc.Node):
        gain: float = 1.0

    class Thrice(Scaled, Repeated):
        times: int = 3

    x = ops.Parameter(irc.f32, [1])
    assert Thrice(x).attributes == {"times": 3, "notes": (), "_mark": 0, "gain": 1.0}
    assert Repeated(x).times == 2


def test_every_op_has_attrs_fields():
    for kind in registered_ops():
        assert all(isinstance(field, attrs.Attribute) for field in kind.attribute_fields.values())
    assert ops.Softmax.attribute_fields["axis"].type is int


def test_importing_generates_no_methods_for_ops():
    code = (
        "import irc.core.registry as r; print(sum(k._schema._record is not None for k in r.registered_ops()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "0"


def test_an_empty_list_follows_the_rank_and_is_never_filled_in():
    node = convolution(filters="...", dilations=[])
    function = irc.Function([node], [node.data.node, node.filters.node])
    assert (node.strides, node.pads_end) == ((1, 1), (0, 0))
    function.reshape({function.parameters[0].name: [1, 1, 5]})
    assert (node.strides, node.dilations, node.output().rank) == ((1,), (1,), 3)


def test_an_empty_list_and_its_meaning_are_one_key():
    assert convolution().attribute_key() == convolution(strides=[1, 1], pads_end=[0, 0]).attribute_key()


def test_attrs_itself_sees_the_fields_of_an_op():
    assert attrs.has(ops.Concat) and [field.name for field in attrs.fields(ops.Concat)] == ["axis"]


def test_an_assigned_value_is_converted_like_a_new_constants():
    constant, array = ops.Constant([1.0]), np.zeros(2, np.float32)
    constant.value = array
    array[0] = 5
    assert constant.output().constant.tolist() == [0, 0]
    constant.value = [1, 2, 3]
    assert (constant.output().element_type, constant.output().shape) == (irc.i64, (3,))


def test_a_default_that_is_no_array_is_refused():
    with pytest.raises(irc.ValidationError, match="must be a numpy array"):
        ops.Parameter(irc.f32, [2], [1.0, 2.0])
