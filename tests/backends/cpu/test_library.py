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
    library.net_reset(model)
    assert run() == pytest.approx(once)
    library.net_close(model)
    library.net_close(None)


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
