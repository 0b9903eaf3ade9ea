"""Carried state. The expected values come from the model as it was, with the arrays passed on by hand."""

import json
import pickle
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

import irc
from irc import f32, i32, i64, ops
from irc.backends.cpu.runtime.container import Encoded, decoded
from irc.backends.cpu.runtime.tensors import adopt
from irc.core.relaxation import loosen

pytestmark = pytest.mark.filterwarnings("ignore:.*numpy")
on_both = pytest.mark.parametrize("backend", ["cpu", "interpreter"])
CARRY = {"present.*": "past.*"}


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def decoder():
    """Two layers of attention, whose mask must cover the cache. A token out of range fails at the end."""
    x, mask = (
        ops.Parameter(f32, "[batch, 2, seq, 8]", name="x"),
        ops.Parameter(f32, "[batch, total]", name="mask"),
    )
    token = ops.Parameter(i64, [], name="token")
    pasts = [ops.Parameter(f32, "[batch, 2, past, 8]", name=f"past.{n}") for n in range(4)]
    hidden, results = x.output(), {}
    for layer in (0, 2):
        keys, values = (ops.Concat([pasts[layer + n], hidden * (n + 1.0)], -2) for n in range(2))
        results |= {f"present.{layer}": keys, f"present.{layer + 1}": values}
        hidden = ops.ScaledDotProductAttention(hidden, keys, values, ops.Unsqueeze(mask, [1, 2])).output()
    return irc.Function({"y": ops.Gather(hidden, token, 3), **results}, [x, mask, token, *pasts])


def decoder_feed(rng, batch, past, seq, token=1):
    return {
        "x": floats(rng, batch, 2, seq, 8),
        "mask": floats(rng, batch, past + seq),
        "token": np.int64(token),
    }


def empty_caches(batch):
    return {f"past.{n}": np.zeros((batch, 2, 0, 8), np.float32) for n in range(4)}


def by_hand(function, feed, state):
    outputs = irc.compile(function, "interpreter")(feed | state).to_dict()
    return outputs["y"], {name: outputs[name.replace("past", "present")] for name in state}


def assert_holds(run, state):
    held = run.get_state()
    assert held.keys() == state.keys()
    for name, array in state.items():
        np.testing.assert_allclose(held[name], array, atol=1e-5, strict=True)


def advance(run, function, feed, state):
    expected, state = by_hand(function, feed, state)
    np.testing.assert_allclose(run(feed)["y"], expected, atol=1e-5, strict=True)
    return state


def place_of(run, name):
    """The address of a variable's elements."""
    state = run._variables
    return adopt(state._machine.share(state.address, state._numbers[name]), state._machine).ctypes.data


@pytest.mark.parametrize("way", ["cpu", "interpreter", "saved"])
def test_conversations_follow_the_model_through_random_edits(way, tmp_path):
    rng, function = np.random.default_rng(0), decoder()
    run = irc.compile(function, "cpu" if way == "saved" else way, carry=CARRY)
    if way == "saved":
        run.save(tmp_path / "model.ircx")
        run = irc.load_compiled(tmp_path / "model.ircx")
    assert (run.input_names, run.output_names) == (("x", "mask", "token"), ("y",))
    talks = [[run, None]]
    for action in rng.choice(["call"] * 8 + ["fail", "trim", "trim", "fork", "reset", "set", "pickle"], 150):
        run, state = talk = talks[rng.integers(len(talks))]
        batch, _, past, _ = (rng.integers(1, 4), 0, 0, 0) if state is None else state["past.0"].shape
        if action == "call":
            feed = decoder_feed(rng, batch, past, rng.choice([1, 1, 2, 19]))
            talk[1] = advance(run, function, feed, state or empty_caches(batch))
        elif action == "fail":
            with pytest.raises(irc.IrcError):
                run(decoder_feed(rng, batch, past, 3, token=8))
        elif action == "trim":
            run.trim_state(kept := rng.integers(past + 1))
            talk[1] = state and {name: array[:, :, :kept] for name, array in state.items()}
        elif action == "reset":
            run.reset_state()
            talk[1] = None
        elif action == "set":
            talk[1] = {name: floats(rng, 2, 2, 5, 8) for name in empty_caches(1)}
            run.set_state(talk[1])
        else:
            talks = [
                *talks[-2:],
                [run.fork() if action == "fork" else pickle.loads(pickle.dumps(run)), state],
            ]
        for run, state in talks:
            assert_holds(run, state or {})


def test_appending_leaves_the_old_part_where_it_is_and_needs_one_variant():
    rng, run, places = np.random.default_rng(1), irc.compile(decoder(), carry=CARRY), []
    for past in range(200):
        run(decoder_feed(rng, 3, past, 1))
        places.append(place_of(run, "past.3"))
    assert np.count_nonzero(np.diff(places)) <= 5
    with pytest.raises(irc.IrcError):
        run(decoder_feed(rng, 3, 200, 1, token=8))
    run.profile(decoder_feed(rng, 3, 200, 1))
    run.trim_state(7)
    run(decoder_feed(rng, 3, 7, 2))
    assert place_of(run, "past.3") == places[-1]
    assert run.describe().count("program(") == 1


def test_forks_run_in_threads_at_once():
    function, rng = decoder(), np.random.default_rng(2)
    run = irc.compile(function, threads=2, carry=CARRY)
    start = advance(run, function, decoder_feed(rng, 1, 0, 5), empty_caches(1))
    talks = [(run.fork(), [decoder_feed(rng, 1, past, 1) for past in range(5, 35)]) for _ in range(3)]
    threads = [threading.Thread(target=list, args=[map(*talk)]) for talk in talks]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    for fork, feeds in [*talks, (run, [])]:
        state = start
        for feed in feeds:
            _, state = by_hand(function, feed, state)
        assert_holds(fork, state)


@on_both
def test_a_state_that_does_not_fit_is_refused_whole(backend):
    rng, run = np.random.default_rng(3), irc.compile(decoder(), backend, carry=CARRY)
    run(decoder_feed(rng, 1, 0, 4))
    state = run.get_state()
    assert str(run.variables[1]) == "past.1 (f32[batch, 2, past.0[2], 8])"
    for values, words in [
        ({"past.1": floats(rng, 1, 2, 3, 8)}, r"since past.0\[2\] is 4 in variable past.0"),
        ({"past.0": state["past.1"], "past.1": floats(rng, 1, 3, 4, 8)}, "cannot have the shape"),
        ({"past.1": floats(rng, 1, 2, 4)}, "cannot have the shape"),
        ({"past.1": np.zeros((1, 2, 4, 8))}, "variable past.1 must be f32"),
        ({"past.9": state["past.1"]}, "past.9"),
    ]:
        with pytest.raises(irc.IrcError, match=words):
            run.set_state(values)
    for length, words in [(5, "has the length 4"), (-1, "at least 0"), (1.0, "whole number")]:
        with pytest.raises(irc.IrcError, match=words):
            run.trim_state(length)
    with pytest.raises(irc.IrcError, match=r"past\.\d.*the model needs"):
        run(decoder_feed(rng, 2, 4, 1))
    assert_holds(run, state)
    run.trim_state(2, ["past.3"])
    with pytest.raises(irc.IrcError, match=r"past\.\d.*the model needs"):
        run(decoder_feed(rng, 1, 4, 1))


@on_both
def test_the_state_is_not_the_callers_memory(backend):
    rng, run = np.random.default_rng(4), irc.compile(decoder(), backend, carry=CARRY)
    run.set_state(given := {name: floats(rng, 1, 2, 3, 8) for name in empty_caches(1)})
    state = {name: array.copy() for name, array in given.items()}
    for array in (*given.values(), *run.get_state().values()):
        array[...] = 0
    assert_holds(run, state)


@on_both
@pytest.mark.parametrize("kind", [f32, irc.f16, irc.i8, irc.boolean])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_axis_and_type_grows_beside_other_uses(backend, kind, axis):
    shapes = [[size if at == axis else 3 for at in range(3)] for size in ("past", "seq")]
    past, x = (
        ops.Parameter(kind, shape, name=name) for name, shape in zip(("past", "x"), shapes, strict=True)
    )
    both = ops.Concat([past, x, x], axis)
    function = irc.Function({"old": past, "all": both, "present": both}, [x, past])
    run, rng = irc.compile(function, backend, carry={"present": "past"}), np.random.default_rng(5)
    held = np.zeros([0 if at == axis else 3 for at in range(3)], kind.dtype)
    for count in (1, 0, 2, 14, 1):
        fed = rng.integers(0, 2, [count if at == axis else 3 for at in range(3)]).astype(kind.dtype)
        old, whole = run([fed])
        np.testing.assert_array_equal(old, held, strict=True)
        np.testing.assert_array_equal(whole, held := np.concatenate([held, fed, fed], axis), strict=True)
        old[...], whole[...] = 1, 1


def stacked(past, x, *, by_split=False, is_chained=False):
    olds = (
        [ops.Squeeze(part, [0]) for part in ops.Split(past, 0, 2).outputs] if by_split else [past[0], past[1]]
    )
    keys = ops.Concat([olds[0], x], 1)
    values = ops.Concat([olds[1], x + ops.ReduceMax(keys, [0, 1]) if is_chained else -x], 1)
    return keys * values, ops.Concat([ops.Unsqueeze(part, [0]) for part in (keys, values)], 0)


def halved(past, x):
    cache = ops.Concat([ops.Convert(part, irc.f16) for part in (past, x)], 1)
    return ops.Negative(cache), ops.Convert(cache, f32)


@pytest.mark.parametrize(
    ("spell", "shape", "stays"),
    [
        (stacked, (2, 3, "past"), True),
        (partial(stacked, by_split=True), (2, 3, "past"), True),
        (partial(stacked, is_chained=True), (2, 3, "past"), False),
        (halved, (3, "past"), True),
    ],
)
def test_stacked_and_converted_caches_grow_in_place_too(spell, shape, stays):
    past, x = ops.Parameter(f32, shape, name="past"), ops.Parameter(f32, "[3, seq]", name="x")
    function = irc.Function(
        dict(zip(("y", "present"), spell(past.output(), x.output()), strict=True)), [x, past]
    )
    run, rng = irc.compile(function, carry={"present": "past"}), np.random.default_rng(8)
    state, places = {"past": np.zeros((*shape[:-1], 0), np.float32)}, set()
    for count in (3, 1, 2):
        state = advance(run, function, {"x": floats(rng, 3, count)}, state)
        places.add(place_of(run, "past"))
    assert_holds(run, state)
    assert (len(places) == 1) == stays


@on_both
def test_padded_rows_of_a_cache_go_on_at_their_own_ends(backend):
    past, x = (
        ops.Parameter(f32, "[batch, 2, past, 4]", name="past"),
        ops.Parameter(f32, "[batch, 2, seq, 4]", name="x"),
    )
    starts, mask = ops.Parameter(i32, "[batch]", name="starts"), ops.Parameter(f32, "[total]", name="mask")
    cache = ops.UpdateCache(past, x, starts, ops.Gather(ops.ShapeOf(mask, i32), 0, 0))
    function = irc.Function({"y": cache * 2.0, "present": cache}, [x, starts, mask, past])
    run, rng = irc.compile(function, backend, carry={"present": "past"}), np.random.default_rng(6)

    def feed(rows, seq, total):
        return {"x": floats(rng, 2, 2, seq, 4), "starts": np.int32(rows), "mask": floats(rng, total)}

    state, places = {"past": np.zeros((2, 2, 0, 4), np.float32)}, []
    for step in [
        ([0, 0], 3, 3),
        ([3, 3], 1, 4),
        ([4, 4], 1, 7),
        ([5, 2], 2, 7),
        ([7, 4], 1, 8),
        ([1, 0], 1, 2),
    ]:
        earlier, before = run.fork(), state
        state = advance(run, function, feed(*step), state)
        assert_holds(earlier, before if places else {})
        places.append(backend == "cpu" and place_of(run, "past"))
    assert places[0] == places[1] == places[2]
    for step in [([9, 0], 1, 12), ([0, -1], 1, 9), ([8, 8], 2, 9)]:
        with pytest.raises(irc.IrcError, match="cannot go on at token"):
            run(feed(*step))
    assert_holds(run, state)


@pytest.mark.parametrize("width", [1, 5, 16, 37])
def test_whole_rows_are_scattered_in_order(width):
    data, rows = ops.Parameter(f32, "[4, n]"), ops.Parameter(i64, [3, 1])
    updates, rng = ops.Parameter(f32, "[3, n]"), np.random.default_rng(9)
    run = irc.compile(irc.Function([ops.ScatterNDUpdate(data, rows, -updates)], [data, rows, updates]))
    old, new = floats(rng, 4, width), floats(rng, 3, width)
    np.testing.assert_array_equal(run([old, [[2], [0], [2]], new])[0], [-new[1], old[1], -new[2], old[3]])


@on_both
def test_beams_may_be_reordered_and_cost_nothing_when_they_are_not(backend):
    x, beams = ops.Parameter(f32, "[?, 2, ?, 4]", name="x"), ops.Parameter(i32, "[?]", name="beams")
    empty = ops.Broadcast(np.float32(0), ops.Concat([ops.Gather(ops.ShapeOf(x), [0], 0), [2, 0, 4]], 0))
    past = ops.ReadValue(empty, "cache", f32, "[?, 2, ?, 4]")
    cache = ops.Concat([ops.Gather(past, beams, 0), x], -2)
    run = irc.compile(irc.Function([cache * 2.0], [x, beams], sinks=[ops.Assign(cache, "cache")]), backend)
    rng, held, places = np.random.default_rng(7), np.zeros((2, 2, 0, 4), np.float32), []
    for rows in ([0, 1], [0, 1], [0, 1], [1, 0], [1, -2, 1], [0, 1, 2], [0, 1], [0]):
        fed = floats(rng, len(rows), 2, 2, 4)
        held = np.concatenate([held[rows], fed], 2)
        np.testing.assert_array_equal(run([fed, np.int32(rows)])[0], held * 2)
        places.append(backend == "cpu" and place_of(run, "cache"))
    assert places[0] == places[1] == places[2] and places[4] == places[5]
    for rows in ([1], [-2], [0, 0]):
        with pytest.raises(irc.IrcError):
            run([fed, np.int32(rows)])
    run.trim_state(3)
    assert_holds(run, {"cache": held[:, :, :3]})
    assert backend != "cpu" or "Fallback" not in run.describe()


@on_both
@pytest.mark.parametrize("shapes", [("[batch, 3]", "[2, batch, 3]"), ("[?, 3]", "[2, ?, 3]")])
def test_a_recurrent_state_starts_as_zeros_for_the_batch(backend, shapes):
    x, h = (ops.Parameter(f32, shape, name=name) for name, shape in zip("xh", shapes, strict=True))
    run = irc.compile(irc.Function({"y": h, "next": h + x}, [x, h]), backend, carry={"next": "h"})
    for calls in range(3):
        np.testing.assert_array_equal(run([np.ones((5, 3), np.float32)])[0], np.full((2, 5, 3), calls))
    with pytest.raises(irc.IrcError, match="not known to grow"):
        run.trim_state(1)


@on_both
def test_states_may_swap_and_start_from_defaults(backend):
    a, b = ops.Parameter(f32, [1], np.float32([7]), name="a"), ops.Parameter(f32, [1], name="b")
    function = irc.Function({"y": a * 1.0, "to_a": b, "to_b": a}, [a, b])
    run = irc.compile(function, backend, carry={"to_*": "*"})
    assert [run()[0].item() for _ in range(4)] == [7, 0, 7, 0]
    assert len(function.parameters) == 2 and not function.sinks


@on_both
def test_a_name_that_a_file_gives_to_lengths_that_part_is_not_believed(backend):
    x, pasts = (
        ops.Parameter(f32, "[seq]", name="x"),
        [ops.Parameter(f32, "[past]", name=f"past.{n}") for n in "01"],
    )
    whole, window = ops.Concat([pasts[0], x], 0).output(), ops.Concat([pasts[1], x], 0).output()[-3:]
    function = irc.Function({"y": window, "present.0": whole, "present.1": window}, [x, *pasts])
    loosen(function.parameters, "")
    run = irc.compile(function, backend, carry=CARRY)
    assert [run([[n, n]])[0].tolist() for n in (1, 2, 3)] == [[1, 1], [1, 2, 2], [2, 3, 3]]


@on_both
@pytest.mark.parametrize("kind", [f32, irc.string])
def test_a_failure_after_the_last_assignment_changes_nothing(backend, kind):
    x, at = ops.Parameter(kind, [1], name="x"), ops.Parameter(i64, [], name="at")
    count, words = (
        ops.ReadValue([0], "count") + 1,
        ops.Concat([ops.ReadValue(None, "words", kind, "[?]"), x], 0),
    )
    sinks = [ops.Assign(count, "count"), ops.Assign(words, "words")]
    picked = ops.Gather(ops.Unique(ops.Convert(sinks[0], f32)).output(0), at, 0)
    picked.add_control_input(sinks[1])
    run, fed = (
        irc.compile(irc.Function([picked], [x, at], sinks=sinks), backend),
        np.array(["1"]).astype(kind.dtype),
    )
    run([fed, 0])
    with pytest.raises(irc.IrcError):
        run([fed, 1])
    assert {name: array.tolist() for name, array in run.get_state().items()} == {
        "count": [1],
        "words": fed.tolist(),
    }
    run.trim_state(0, ["words"])
    assert run.get_state()["words"].size == 0


@pytest.mark.parametrize(
    ("carry", "words"),
    [
        ({"presnt.0": "past.0"}, "present.0"),
        ({"present.0": "pst.0"}, "past.0"),
        ({"future.*": "past.*"}, "no output matches"),
        ({"present.*": "past.0"}, r"as many \*"),
        ({"present.0": "past.0", "present.1": "past.0"}, "fed by both"),
        ({"y": "past.0"}, r"the output y is f32\[batch, 2, seq\], but"),
        ({"present.0": 0}, "each name"),
        (["present.0"], "a dict"),
    ],
)
def test_a_wrong_carry_is_named(carry, words):
    with pytest.raises((irc.IrcError, TypeError), match=words):
        irc.compile(decoder(), "interpreter", carry=carry)


@pytest.mark.parametrize("is_saved", [False, True])
def test_nameless_sizes_are_taken_for_equal_and_may_still_stretch(is_saved, tmp_path):
    x, shift = (ops.Parameter(f32, "[?]", name=name) for name in ("x", "shift"))
    caches = [
        ops.Concat([ops.ReadValue(None, name, f32, "[?]"), (x + shift) * n], 0) for n, name in enumerate("ab")
    ]
    function = irc.Function([caches[0] + caches[1]], [x, shift], sinks=list(map(ops.Assign, caches, "ab")))
    run, expected = irc.compile(function), []
    assert "broadcast(" not in run.describe()
    if is_saved:
        run.save(tmp_path / "model.ircx")
        run = irc.load_compiled(tmp_path / "model.ircx")
    for feed in ([[1, 2], [3, 4]], [[5, 6, 7], [1]], [[2], [1, 2]], [[8], [9]]):
        expected += np.add(*feed).tolist()
        assert run(feed)[0].tolist() == expected


def test_a_saved_program_from_before_trimming_still_runs(tmp_path):
    """Its manifest only names the variables, and its machine has ten functions."""
    total = ops.ReadValue([0.0], "total") + 1
    irc.compile(irc.Function([total], [], sinks=[ops.Assign(total, "total")])).save(
        path := tmp_path / "a.ircx"
    )
    encoded = Encoded(decoded(memoryview(path.read_bytes())))
    manifest = json.loads(encoded._manifest)
    del manifest["states"]
    [[_, _, code]] = manifest["machines"]
    code[1] = {name: offset for name, offset in code[1].items() if name not in ("share", "trimmed")}
    encoded._manifest = json.dumps(manifest, separators=(",", ":")).encode().ljust(len(encoded._manifest))
    with path.open("wb") as stream:
        encoded.write(stream)
    script = """if True:
        import sys, irc
        run = irc.load_compiled(sys.argv[1])
        run.set_state({"total": run()[0] * 5})
        print(run.fork()()[0], run.get_state()["total"], *run.variables)
    """
    printed = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert printed.stdout.split() == ["[6.]", "[5.]", "total", "(dynamic[...])"], printed.stderr
