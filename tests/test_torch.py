"""The PyTorch bridge, against eager mode. These tests are skipped without torch."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import irc
from irc import ops
from irc.cli import opt

torch = pytest.importorskip("torch")
nn, Dim = torch.nn, torch.export.Dim
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


class Lambda(nn.Module):
    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.body(self, x)


def attending(self, x):
    heads = self.mix(self.norm(x)).view(x.shape[0], x.shape[1], 2, 4).transpose(1, 2)
    mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    return {"hidden": nn.functional.gelu(mixed.transpose(1, 2).flatten(2)) + x, "last": x[:, -1] / x.shape[1]}


def attention():
    return Lambda(attending, mix=nn.Linear(8, 8), norm=nn.LayerNorm(8)).eval()


def convolutions():
    layers = (
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU6(),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.MaxPool2d(2),
    )
    return nn.Sequential(*layers, nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


def test_importing_irc_leaves_torch_alone():
    subprocess.run(
        [sys.executable, "-c", "import irc, sys; irc.from_torch; assert 'torch' not in sys.modules"],
        check=True,
    )


def test_a_program_keeps_its_names_ranges_and_attention_and_exports(tmp_path):
    net, sizes = attention(), {"x": {0: Dim.DYNAMIC, 1: Dim("seq", min=3, max=64)}}
    program = torch.export.export(net, (torch.randn(2, 5, 8),), dynamic_shapes=sizes)
    function = irc.from_torch(program)
    assert [(size.min, size.max) for size in function.parameter("x").shape] == [(1, np.inf), (3, 64), (8, 8)]
    assert ops.ScaledDotProductAttention in function.classes() and function.value("mix.weight").shape == (
        8,
        8,
    )
    torch.export.save(program, tmp_path / "m.pt2")
    assert opt.main([str(tmp_path / "m.pt2"), "-o", str(tmp_path / "m.onnx"), "--verify"]) == 0
    x, session = torch.randn(1, 9, 8), onnxruntime.InferenceSession(tmp_path / "m.onnx")
    expected = net(x)
    net.mix.weight.data.zero_()
    for got in (irc.compile(function)([x.numpy()]), session.run(["hidden", "last"], {"x": x.numpy()})):
        assert_same(list(map(torch.from_numpy, got)), list(expected.values()))


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda _, x: torch.while_loop(lambda v: v.abs().sum() < 99, lambda v: (v * 2,), (x,))[0],
        lambda _, x: x[x > 0].sum() + x[:, [2, 0]].argmax(1).sum() + x.topk(2).values.mean(),
        lambda _, x: x.clone().index_put_((torch.tensor([0, 1, 0]),), x[0], accumulate=True),
        lambda _, x: x.repeat_interleave((x[:, 0] > 0) + 1, 0).masked_select(
            torch.tensor([True, False, True])
        ),
        lambda _, x: torch.bucketize(x, torch.tensor([-1.0, 0.5])) + x.fmax(x.log()).round(decimals=1),
        lambda _, x: nn.functional.embedding_bag(
            torch.tensor([1, 0, 1]), x, torch.tensor([0, 0, 2]), mode="mean"
        ),
        lambda _, x: nn.functional.interpolate(
            x.repeat(3, 3)[None, None], (4, 4), mode="bicubic", antialias=True
        ),
        lambda _, x: x.bfloat16().mul(0.1).float().masked_fill(x > 1, -1) + torch.arange(x.shape[0])[:, None],
    ],
)
def test_control_flow_indexing_and_types(body):
    net = Lambda(body)
    run = irc.compile(
        irc.from_torch(torch.export.export(net, (torch.randn(4, 3),), dynamic_shapes=[{0: Dim.DYNAMIC}]))
    )
    for x in (torch.randn(5, 3) + 1, torch.randn(2, 3) - 1):
        assert_same(torch.from_numpy(run([x.numpy()])[0]), net(x))


def test_an_updated_buffer_is_state():
    net = Lambda(lambda self, x: self.total.add_(x) * 2, total=nn.Buffer(torch.ones(2)))
    run = irc.compile(irc.from_torch(torch.export.export(net, (torch.ones(2),))))
    assert [run([[1, 2]])[0].tolist() for _ in range(2)] == [[4, 6], [6, 10]]


def test_errors_name_their_causes(tmp_path):
    net = Lambda(lambda _, x: x.lgamma().digamma())
    with pytest.raises(irc.UnsupportedError, match=r"(?s)lgamma.*digamma"):
        irc.from_torch(torch.export.export(net, (torch.ones(2),)))
    with pytest.raises(irc.IrcError, match="ExportedProgram"):
        irc.from_torch(net)
    torch.save(torch.ones(2), tmp_path / "weights.pt2")
    (tmp_path / "text.pt2").write_text("no")
    for name in ("weights.pt2", "text.pt2"):
        with pytest.raises(irc.IrcError, match=name):
            irc.load(tmp_path / name)


@pytest.mark.parametrize(
    ("make", "shapes"),
    [(attention, [(2, 5, 8), (3, 7, 8)]), (convolutions, [(1, 3, 16, 16), (2, 3, 21, 18)])],
)
@pytest.mark.filterwarnings("error:irc leaves")
def test_compile_at_two_shapes_and_with_gradients(make, shapes):
    net = make()
    run = torch.compile(net, backend="irc", fullgraph=True)
    with torch.no_grad():
        for x in map(torch.randn, shapes):
            assert_same(run(x), net(x))
    losses = [sum(y.square().sum() for y in torch.utils._pytree.tree_leaves(f(x))) for f in (run, net)]
    assert_same(*(torch.autograd.grad(loss, list(net.parameters())) for loss in losses))


def owned(tmp_path):
    return torch.randn(64, 64)


def mapped(tmp_path):
    torch.save(owned(tmp_path), tmp_path / "w.pt")
    return torch.load(tmp_path / "w.pt", mmap=True)


def of_numpy(tmp_path):
    return torch.from_numpy(np.ones((64, 64), np.float32))


@pytest.mark.parametrize("make", [owned, mapped, of_numpy])
@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.mul_(2),
        lambda weight: weight.data[40].__setitem__(7, weight[40, 7] + 9),
        lambda weight: weight.detach().numpy().__iadd__(1),
        lambda weight: setattr(weight, "data", weight.data + 1),
    ],
)
@torch.no_grad()
def test_changed_weights_give_the_new_result(make, change, tmp_path):
    net = Lambda(lambda self, x: x @ self.weight, weight=nn.Parameter(make(tmp_path)))
    run, inputs = torch.compile(net, backend="irc", dynamic=False), [torch.randn(n, 64) for n in (2, 3)]
    for _ in range(4):
        results = [run(x) for x in inputs]
        assert_same(results, [net(x) for x in inputs])
        change(net.weight)


@torch.no_grad()
def test_modules_that_trace_alike_keep_their_own_weights():
    nets, x = [attention() for _ in range(2)], torch.randn(1, 3, 8)
    for net in nets * 2:
        assert_same(torch.compile(net, backend="irc")(x), net(x))


def test_what_irc_lacks_runs_in_torch_with_one_warning():
    def mixed(x):
        spectrum = torch.fft.rfft(x.t().tanh()).abs()
        return (spectrum + 1).lgamma() * x.sum() + torch.rand_like(spectrum)

    run = torch.compile(mixed, backend="irc", fullgraph=True)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for x in torch.randn(2, 4, 3):
            results = [(torch.manual_seed(1), f(x))[1] for f in (run, mixed)]
            assert_same(*results)
    assert len(own := [str(w.message) for w in said if "irc" in str(w.message)]) == 1 and "lgamma" in own[0]


def test_mutation_views_and_strides_are_as_in_eager_mode():
    def aliasing(x):
        x.add_(1)
        y = x.t() * 2
        return x[1:], y, y[0], x.shape[0] + 1

    inputs = [torch.arange(6.0).view(2, 3) for _ in range(2)]
    results = [torch.compile(aliasing, backend="irc", dynamic=True)(inputs[0]), aliasing(inputs[1])]
    for view, y, *_ in results:
        view.mul_(3)
        y.add_(5)
    assert_same([inputs[0], *results[0]], [inputs[1], *results[1]])
    assert results[0][1].stride() == results[1][1].stride()


def test_the_manuals_examples_run(tmp_path):
    """Their fences say `py`, so that the tests of the other pages need no torch."""
    page = (Path(__file__).parents[1] / "docs/pytorch.md").read_text("utf-8")
    code = "\n".join(re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    assert len(irc.load(tmp_path / "model.onnx").results) == 1


@pytest.mark.filterwarnings("ignore:irc leaves")
def test_an_embedding_bag_trains_and_exports(tmp_path):
    net, feed = nn.EmbeddingBag(5, 3), (torch.tensor([4, 0, 2]), torch.tensor([0, 0, 2]))
    slopes = [
        torch.autograd.grad(run(*feed).square().sum(), net.weight)
        for run in (net, torch.compile(net, backend="irc"))
    ]
    assert_same(*slopes)
    irc.save(irc.from_torch(torch.export.export(net, feed)), tmp_path / "m.onnx")
    arrays = {"input": feed[0].numpy(), "offsets": feed[1].numpy()}
    [got] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, arrays)
    assert_same(torch.from_numpy(got), net(*feed))
