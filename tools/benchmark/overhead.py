"""What a Loop's iteration and a call with a new shape cost: python -m tools.benchmark.overhead"""

import tempfile
import timeit
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from tools.benchmark.common import Feed
from tools.benchmark.latency import ENGINES, Run

_LOOP = """
main (int64 trips, float[N] x) => (float[M] y) {{
    y = Loop(trips, , x) <body = step (int64 i, bool go, float[K] s) => (bool on, float[L] t) {{
        on = Identity(go)
        one = Constant<value = float[1] {{1}}>()
        t = {step}
    }}>
}}"""
_NORMALIZED = """
main (float[B, N, 8] x) => (float[B, 8, N] y) {
    scores = Softmax(x)
    sum = Add(scores, x)
    y = Transpose<perm = [0, 2, 1]>(sum)
}"""
_TRIPS = [{"trips": np.array(10_000), "x": np.ones(16, np.float32)}]
_CASES: dict[str, tuple[str, Sequence[Feed]]] = {
    "10,000 iterations": (_LOOP.format(step="Add(s, one)"), _TRIPS),
    "10,000 with a growing state": (_LOOP.format(step="Concat<axis = 0>(s, one)"), _TRIPS),
    "400 calls, each a new shape": (
        _NORMALIZED,
        [{"x": np.ones((1 + n % 4, 1 + n // 4, 8), np.float32)} for n in range(400)],
    ),
}


def milliseconds(run: Run, feeds: Sequence[Feed]) -> float:
    return 1e3 * min(timeit.repeat(lambda: [run(feed) for feed in feeds], number=1, repeat=9))


def main() -> None:
    for title, (text, feeds) in _CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model.onnx"))
            onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text), path)
            own, peer = (
                milliseconds(ENGINES[name](path, 2, "f32"), feeds) for name in ("irc", "onnxruntime")
            )
        print(f"{title:30} irc {own:6.2f} ms, onnxruntime {peer:6.2f} ms, ratio {own / peer:.2f}")


if __name__ == "__main__":
    main()
