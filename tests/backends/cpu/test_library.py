"""The C library, called as a C program would."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import irc
from irc import ops
from irc.backends.cpu.target import host
from tests.backends.cpu.checking import graph, weights

EXAMPLE = Path(__file__).parents[3] / "examples/embed.c"


def _links_for_this_python():
    found = (
        shutil.which("cc") and subprocess.run(["cc", "-dumpmachine"], capture_output=True, text=True).stdout
    )
    return bool(found) and found.startswith(host().architecture) and host().system == "linux"


needs_cc = pytest.mark.skipif(not _links_for_this_python(), reason="there is no C compiler for this machine")


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p), ("device", ctypes.c_int32), ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )  # fmt: skip


def sizes(*values):
    return (ctypes.c_int64 * len(values))(*values)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model that adds up its results, with names that would break out of a comment."""
    x = ops.Parameter(irc.f32, "[n, 16]", name='x */ "\n\x01{}')
    y = ops.Tan(ops.Relu(x @ weights(16, 40)) / 8)
    total = ops.ReadValue(np.float32(0), variable_id="total") + ops.ReduceSum(y, [0, 1])
    run = irc.compile(irc.Function([y, total], [x], sinks=[ops.Assign(total, "total")]))
    run.save(
        (folder := tmp_path_factory.mktemp("library")) / "net.so",
        [host().baseline.processor, host().processor],
    )
    return folder


def expected(x):
    return np.tan(np.maximum(x @ weights(16, 40), 0) / 8)


@needs_cc
def test_the_example_builds_and_runs(folder):
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-I."]
    subprocess.run(["cc", *flags, EXAMPLE, "./net.so", "-o", "embed"], cwd=folder, check=True)

    def embed(*arguments):
        return subprocess.run(["./embed", *arguments], cwd=folder, capture_output=True, text=True)

    printed = np.float32(embed("net.weights", "700", "16").stdout.split())
    np.testing.assert_allclose(printed, expected(np.ones((700, 16))).ravel(), atol=1e-6)
    assert "has the shape [2, 15], which does not fit [n, 16]" in embed("net.weights", "2", "15").stderr
    assert "cannot be read" in embed("missing", "2", "16").stderr
    content = (folder / "net.weights").read_bytes()
    (folder / "damaged").write_bytes(content[:-1] + b"\1")
    assert "damaged" in embed("damaged", "2", "16").stderr


@needs_cc
def test_bad_tensors_are_errors_and_state_lasts_until_a_reset(folder):
    library, x, outputs = ctypes.CDLL(str(folder / "net.so")), weights(3, 16), (DLTensor * 2)()
    library.net_open.restype, library.net_error.restype = ctypes.c_void_p, ctypes.c_char_p
    model = ctypes.c_void_p(library.net_open(bytes(folder / "net.weights"), 2))

    def run(**changes):
        tensor = DLTensor(x.ctypes.data, 1, 0, 2, 2, 32, 1, sizes(3, 16))
        for name, value in changes.items():
            setattr(tensor, name, value)
        failed = library.net_run(model, ctypes.byref(tensor), outputs)
        return (
            library.net_error(model).decode()
            if failed
            else ctypes.c_float.from_address(outputs[1].data).value
        )

    once = expected(x).sum()
    assert run() == pytest.approx(once)
    assert "must be f32" in run(bits=64)
    assert "does not fit" in run(ndim=1)
    broken = [{"data": None}, {"device": 2}, {"ndim": -1}, {"shape": None}, {"strides": sizes(1, 3)}]
    for changes in (*broken, {"shape": sizes(-3, 16)}, {"shape": sizes(2**62, 16)}):
        assert "is not a dense tensor" in run(**changes)
    assert library.net_run(model, None, outputs) and library.net_run(None, None, None)
    assert run(strides=sizes(16, 1), data=x.ctypes.data - 8, byte_offset=8) == pytest.approx(2 * once)
    assert library.net_trim(model, 0) and b"not known to grow" in library.net_error(model)
    library.net_reset(model)
    assert run() == pytest.approx(once)
    library.net_close(model)
    library.net_close(None)


@needs_cc
def test_a_carried_state_is_read_set_and_trimmed(tmp_path):
    past, x = (ops.Parameter(irc.f32, f"[2, {name}]", name=name) for name in ("past", "x"))
    both = ops.Concat([past, x], 1)
    function = irc.Function({"y": ops.ReduceSum(both, [0, 1]), "present": both}, [x, past])
    irc.compile(function, carry={"present": "past"}).save(tmp_path / "talk.so")
    assert "Variables:\n *   0: past (f32[2, ?])" in (tmp_path / "talk.h").read_text()
    library, found, data = ctypes.CDLL(str(tmp_path / "talk.so")), DLTensor(), weights(2, 3)
    library.talk_open.restype, library.talk_error.restype = ctypes.c_void_p, ctypes.c_char_p
    model, other = (ctypes.c_void_p(library.talk_open(bytes(tmp_path / "talk.weights"), 1)) for _ in "ab")

    def call(name, *arguments, on=model):
        failed = getattr(library, f"talk_{name}")(on, *arguments)
        return library.talk_error(on).decode() if failed else ""

    def tensor(*shape, bits=32):
        return ctypes.byref(DLTensor(data.ctypes.data, 1, 0, len(shape), 2, bits, 1, sizes(*shape)))

    def held(on):
        assert not call("get_state", 0, ctypes.byref(found), on=on)
        return np.ctypeslib.as_array(ctypes.cast(found.data, ctypes.POINTER(ctypes.c_float)), found.shape[:2])

    assert "no value yet" in call("get_state", 0, ctypes.byref(found))
    for _ in range(2):
        assert not call("run", tensor(2, 3), ctypes.byref(found))
    assert "shorter" in call("trim", ctypes.c_int64(7)) and "at least 0" in call("trim", ctypes.c_int64(-1))
    assert not call("trim", ctypes.c_int64(4))
    np.testing.assert_array_equal(held(model), kept := np.hstack([data, data[:, :1]]))
    assert not call("set_state", 0, ctypes.byref(found), on=other)
    assert not call("run", tensor(2, 3), ctypes.byref(found), on=other)
    np.testing.assert_array_equal(held(other), np.hstack([kept, data]))
    assert "another type" in call("set_state", 0, tensor(2, 3, bits=16))
    assert "another rank" in call("set_state", 0, tensor(6))
    assert "not a dense" in call("set_state", 0, tensor(2, -3))
    assert "no variable" in call("set_state", 1, tensor(2, 3)) and "NULL" in call("get_state", 0, None)
    np.testing.assert_array_equal(held(model), kept)
    assert not call("set_state", 0, tensor(3, 2))
    assert "the variable past has the shape [3, 2]" in call("run", tensor(2, 3), ctypes.byref(found))
    library.talk_close(model)
    library.talk_close(other)


@pytest.mark.parametrize(
    ("target", "magic"),
    [("avx512-linux", b"\x7fELF"), ("aarch64dot-linux", b"\x7fELF"), ("avx2-windows", b"\x64\x86"),
     ("aarch64-windows", b"\x64\xaa"), ("aarch64dot-macos", b"\xcf\xfa\xed\xfe")],
)  # fmt: skip
def test_an_object_is_written_for_any_target(target, magic, tmp_path):
    irc.compile(graph(lambda x="f32[n]": ops.Exp(x))).save(tmp_path / "my-net.o", target)
    content = (tmp_path / "my-net.o").read_bytes()
    assert content.startswith(magic) and b"my_net_open" in content
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".h", ".o", ".weights"]


def test_a_model_that_needs_python_is_refused_with_its_ops(tmp_path):
    with pytest.raises(irc.UnsupportedError, match=r"(?s)cannot call Python.*Inverse"):
        irc.compile(graph(lambda x="f32[3, 3]": ops.Inverse(x))).save(tmp_path / "net.o")
    assert not list(tmp_path.iterdir())
