"""Runs PyTorch's own OpInfo samples in f32 through torch.export and irc, and compares with eager mode.

    python -m tools.opinfo [PATTERN] [--samples N] [--backend cpu] [--shard 0/2]

It needs torch, expecttest and pytest. A sample counts if torch can export it and its results are real
tensors. The exit status is 1 if any is wrong.
"""

import argparse
import contextlib
import logging
import re
import sys
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import irc
from irc.formats.pytorch.tensors import as_array, as_tensor

_UNDEFINED = re.compile("empty")
"""Their results are whatever the memory held."""


class Sample(torch.nn.Module):
    """The op on one sample, whose tensors become the inputs."""

    def __init__(self, op, sample):
        super().__init__()
        self._op = op
        self._leaves, self._spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

    @property
    def inputs(self):
        return tuple(leaf.clone() for leaf in self._leaves if isinstance(leaf, torch.Tensor))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        first, arguments, keywords = pytree.tree_unflatten(leaves, self._spec)
        return tuple(pytree.tree_leaves(self._op(first, *arguments, **keywords)))


def verdict(module, backend):
    try:
        expected = module(*module.inputs)
        with contextlib.redirect_stderr(None):  # torch prints the graph of an export that fails.
            program = torch.export.export(module, module.inputs)
        again = program.module()(*module.inputs)
        torch.testing.assert_close(again, expected, equal_nan=True)
        if not all(isinstance(item, torch.Tensor) and not item.is_complex() for item in expected):
            return "skipped", ""
    except Exception:
        return "skipped", ""
    try:
        function = irc.from_torch(program)
        results = irc.compile(function, backend)([as_array(tensor) for tensor in module.inputs])
    except irc.UnsupportedError as error:
        return "refused", str(error).splitlines()[-1].strip()
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}"
    is_random = not all(node.is_pure for node in function.ordered_ops())
    for got, wanted in zip(map(as_tensor, results), expected, strict=False):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return "wrong", f"{got.dtype}{list(got.shape)} for {wanted.dtype}{list(wanted.shape)}"
        tolerance = 1e-2 if wanted.dtype.itemsize == 2 else 1e-4
        if not is_random and not torch.allclose(got, wanted, tolerance, tolerance, equal_nan=True):
            return "wrong", f"off by up to {(got.double() - wanted.double()).abs().max():.3g}"
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--samples", type=int, default=8, help="the most for one op, evenly spread")
    parser.add_argument("--backend", default="interpreter")
    parser.add_argument("--shard", default="0/1", help="which of how many equal shares of the ops")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    shard, shards = map(int, args.shard.split("/"))
    samples, whole_ops = Counter(), Counter()
    for op in op_db[shard::shards]:
        is_chosen = re.search(args.pattern, op.full_name) and not _UNDEFINED.search(op.name)
        if not is_chosen or torch.float32 not in op.supported_dtypes("cpu"):
            continue
        torch.manual_seed(0)
        own, found = list(op.sample_inputs("cpu", torch.float32)), Counter()
        for number in range(len(own))[:: len(own) // (args.samples + 1) + 1]:
            kind, reason = verdict(Sample(op, own[number]), args.backend)
            if kind in ("wrong", "failed") or (kind == "refused" and not found[kind]):
                print(f"{kind} {op.full_name} sample {number}: {reason.splitlines()[0][:160]}", flush=True)
            found[kind] += 1
        del found["skipped"]
        samples += found
        whole_ops[found["right"] == found.total()] += bool(found)
    print(f"samples: {dict(samples)}, {samples['right'] / samples.total():.1%} right")
    print(f"ops with every sample right: {whole_ops[True]} of {whole_ops.total()}")
    return int(samples["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
