"""Maps a compiled model over batches on a local Dask cluster. It needs the extra `dask`.

python examples/dask_inference.py
"""

from collections.abc import Sequence

import numpy as np
from dask.distributed import Client, LocalCluster

import irc
from irc import ops


def predict(run: irc.Executable, batch: np.ndarray) -> np.ndarray:
    return run([batch])[0]


def predict_all(run: irc.Executable, batches: Sequence[np.ndarray], workers: int = 2) -> list[np.ndarray]:
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        [model] = client.scatter([run], broadcast=True)  # Each worker unpickles it once.
        return client.gather([client.submit(predict, model, batch) for batch in batches])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = ops.Parameter(irc.f32, "[rows, 64]")
    classifier = irc.Function([ops.Softmax(x @ rng.standard_normal((64, 10), np.float32), axis=1)], [x])
    batches = [rng.standard_normal((rows, 64), np.float32) for rows in (100, 250, 7)]
    for scores in predict_all(irc.compile(classifier, threads=1), batches):
        print(scores.shape)
