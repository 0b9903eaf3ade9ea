"""Exports architectures beyond classifiers and encoders, with random weights.

    python -m tools.benchmark.zoo_wide [NAME ...]

It fills the zoo's folder `wide`. Beside what `zoo` needs, it needs scikit-image.
"""

import numpy as np
import torch
import transformers as hub
from torch import nn
from torch.nn import functional

from tools.benchmark import samples, zoo
from tools.benchmark.common import ZOO

IMAGE = {0: "batch", 2: "height", 3: "width"}
MODELS = {}


def export(path, net, feeds, axes, forward=lambda net, *inputs: net(*inputs), outputs=("out",), dynamo=False):
    """Give the weights distinct values and the BatchNorms real statistics, so that signals survive."""
    with torch.no_grad():
        for weights in net.eval().parameters():
            weights += 0.02 * torch.randn_like(weights) * (weights.numel() == 1 or weights.std() < 1e-5)
        for norm in (m for m in net.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)):
            norm.train().momentum, norm.eps = 1.0, 1e-2
        forward(net, *map(torch.from_numpy, feeds[1].values()))
    zoo.from_torch(net.eval(), forward, feeds[1], axes, list(outputs), path, dynamo=dynamo)
    return feeds


def model(build):
    MODELS[build.__name__] = lambda path: (torch.manual_seed(0), build(path))[1]


def photos(*sizes):
    return [
        {"x": np.concatenate([samples.photo(i, max(h, w))[..., :h, :w] for i in range(batch)])}
        for batch, h, w in sizes
    ]


def layer(kind, *sizes, **options):
    norm = nn.BatchNorm3d if kind is nn.Conv3d else nn.BatchNorm2d
    return nn.Sequential(kind(*sizes, bias=False, **options), norm(sizes[1]), nn.SiLU())


def backbone(*widths):
    pairs = zip((3, *widths), widths, strict=False)
    return nn.Sequential(
        *(layer(nn.Conv2d, *s, padding=1) for a, b in pairs for s in ((a, b, 3, 2), (b, b, 3)))
    )


class Suppress(torch.autograd.Function):
    forward = staticmethod(lambda _, boxes, scores: torch.zeros(2, 3, dtype=torch.long))

    @staticmethod
    def symbolic(g, boxes, scores):
        limits = (g.op("Constant", value_t=torch.tensor([limit])) for limit in (40, 0.45, 0.5))
        return g.op("NonMaxSuppression", boxes, scores, *limits)


@model
def detector(path):
    def forward(net, x):
        head = net(x).flatten(2)
        corner = head[:, :2].transpose(1, 2).sigmoid() * 300
        boxes = torch.cat([corner, corner + head[:, 2:4].transpose(1, 2).sigmoid() * 120], -1)
        kept = Suppress.apply(boxes, head[:, 4:].sigmoid())
        return boxes[kept[:, 0], kept[:, 2]], kept[:, 1]

    net = nn.Sequential(backbone(16, 32, 64), nn.Conv2d(64, 12, 1))
    return export(path, net, photos((1, 320, 320), (2, 192, 256)), {"x": IMAGE}, forward, ("boxes", "labels"))


@model
def segmenter(path):
    def forward(net, x):
        features = net[0](x)
        scores = net[1](torch.cat([branch(features) for branch in net[2:]], 1))
        return functional.interpolate(scores, x.shape[2:], mode="bilinear").argmax(1).float().mean(
            (1, 2)
        ), scores

    atrous = (layer(nn.Conv2d, 256, 256, 3, padding=rate, dilation=rate) for rate in (12, 24, 36))
    net = nn.ModuleList([backbone(16, 32, 64, 256), nn.Conv2d(768, 21, 1), *atrous])
    return export(
        path, net, photos((1, 256, 256), (2, 160, 192)), {"x": IMAGE}, forward, ("mean_class", "scores")
    )


@model
def video(path):
    forms = [{"kernel_size": (d, s, s), "padding": (d // 2, s // 2, s // 2)} for d, s in ((1, 3), (3, 1))]
    stages = [
        (layer(nn.Conv3d, a, b, 3, 2, 1), *(layer(nn.Conv3d, b, b, **form) for form in 2 * forms))
        for a, b in ((3, 48), (48, 96), (96, 192))
    ]
    net = nn.Sequential(*sum(stages, ()), nn.MaxPool3d((1, 2, 2)), nn.AdaptiveAvgPool3d(1))
    feeds = [{"x": zoo.floats(1, 3, 16, 64, 64)}, {"x": zoo.floats(2, 3, 12, 48, 56)}]
    return export(path, net, feeds, {"x": {0: "batch", 2: "frames", 3: "height", 4: "width"}})


@model
def experts(path):
    def forward(net, x):
        rows = x.flatten(0, 1)
        weights, chosen = net[0](rows).softmax(-1).topk(2)
        total = torch.zeros_like(rows)
        for expert, mask in zip(net[1:], functional.one_hot(chosen, 4).permute(2, 1, 0), strict=True):
            slot, row = torch.where(mask)
            total = total.scatter_add(
                0, row[:, None].expand(-1, 256), expert(rows[row]) * weights[row, slot, None]
            )
        return x + total.view_as(x)

    four = (nn.Sequential(nn.Linear(256, 512), nn.SiLU(), nn.Linear(512, 256)) for _ in range(4))
    feeds = [{"x": zoo.floats(1, 128, 256)}, {"x": zoo.floats(3, 37, 256)}]
    return export(
        path,
        nn.ModuleList([nn.Linear(256, 4), *four]),
        feeds,
        {"x": {0: "batch", 1: "seq"}},
        forward,
        dynamo=True,
    )


@model
def graph_network(path):
    def forward(net, x, edges):
        for linear, reduce in zip(net, ("sum", "amax", "sum"), strict=True):
            x = x.scatter_reduce(0, edges[1, :, None].expand(-1, 64), linear(x)[edges[0]], reduce).relu()
        return x

    feeds = [
        {"x": zoo.floats(n, 64), "edges": zoo.tokens(2, e, vocabulary=n)}
        for n, e in ((2708, 10556), (300, 901))
    ]
    net = nn.ModuleList(nn.Linear(64, 64) for _ in range(3))
    return export(path, net, feeds, {"x": {0: "nodes"}, "edges": {1: "count"}}, forward)


@model
def scan(path):
    def steps(gates: torch.Tensor) -> torch.Tensor:
        state, states = torch.zeros_like(gates[:, 0]), []
        for t in range(gates.size(1)):
            state = torch.sigmoid(gates[:, t]) * state + torch.tanh(gates[:, t])
            states.append(state)
        return torch.stack(states, 1)

    scripted, feeds = torch.jit.script(steps), [{"x": zoo.floats(1, 500, 128)}, {"x": zoo.floats(3, 41, 128)}]
    return export(
        path, nn.Linear(128, 128), feeds, {"x": {0: "batch", 1: "seq"}}, lambda net, x: scripted(net(x))
    )


@model
def segformer(path):
    net = hub.SegformerForSemanticSegmentation(hub.SegformerConfig(num_labels=19))
    return export(
        path, net, photos((1, 256, 256), (2, 160, 192)), {"x": IMAGE}, lambda n, x: n(x).logits, dynamo=True
    )


@model
def mobilenet(path):
    net = hub.MobileNetV2Model(hub.MobileNetV2Config())
    return export(path, net, photos((1, 224, 224), (2, 160, 192)), {"x": IMAGE}, lambda n, x: n(x)[0])


if __name__ == "__main__":
    zoo.main(MODELS, ZOO / "wide")
