"""irc-opt beside other ONNX optimizers: nodes left, and each whole process's time and peak memory.

python -m tools.benchmark.optimize [NAME | FILE.onnx ...]
"""

import statistics
import sys
import tempfile
from pathlib import Path

import onnx

from tools.benchmark.common import feeds_of, measured, models
from tools.benchmark.judging import Judge, oracle

TOOLS = {
    "irc": "from irc.cli.opt import main; sys.exit(main([IN, '-o', OUT]))",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(IN))[0], OUT)",
    "onnxslim": "import onnx, onnxslim; onnx.save(onnxslim.slim(onnx.load(IN)), OUT)",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(IN)), OUT)",
}


def count_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> int:
    inner = (a.g for node in graph.node for a in node.attribute if a.type == a.GRAPH)
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(count_nodes, inner))


def size(path: Path) -> int:
    model = onnx.load(path, load_external_data=False)
    return sum(map(count_nodes, [model.graph, *model.functions]))


def compare(source: Path) -> dict[str, tuple[float, ...]]:
    feeds, rows = feeds_of(source), {}
    judge = Judge(source, feeds)
    print(f"{source.stem}: {size(source)} nodes")
    for tool, code in TOOLS.items():
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder, "out.onnx")
            try:
                done = measured(
                    [sys.executable, "-c", f"import sys; IN, OUT = sys.argv[1:]; {code}", source, target]
                )
                if not (verdict := judge(oracle(target, feeds))).is_right:
                    raise RuntimeError(str(verdict))
            except Exception as error:  # onnxruntime's errors have no base of their own.
                print(f"  {tool:11} failed: {str(error)[:100]}")
                continue
            nodes, *_ = rows[tool] = size(target), done.seconds, done.mebibytes
            print(f"  {tool:11} {nodes:6} nodes {done.seconds:7.2f} s {done.mebibytes:6.0f} MiB", flush=True)
    return rows


def main() -> None:
    ratios = []
    for source in models(sys.argv[1:]):
        rows = compare(source)
        if (ours := rows.pop("irc", None)) and rows:
            ratios.append([own / min(others) for own, *others in zip(ours, *rows.values(), strict=True)])
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    if means:
        print("irc / best peer, geometric mean: nodes {:.2f}, time {:.2f}, memory {:.2f}".format(*means))


if __name__ == "__main__":
    main()
