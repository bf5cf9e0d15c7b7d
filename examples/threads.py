"""A hand-written training loop in TI's manner: layer copies on threads, a reduction, and a state copy.

`copies=2` does the first two for you, and takes batch-norm statistics over the whole batch.
"""

from concurrent.futures import ThreadPoolExecutor

import common
import numpy as np

import pytiml as tm

WORKERS, SHARE, EPOCHS = 2, 25, 4

LAYERS = [
    tm.Normalize(mean=72.9, std=90.0),
    *(tm.Conv(16, 5), tm.ReLU(), tm.MaxPool(2)),
    *(tm.Conv(32, 5), tm.ReLU(), tm.MaxPool(2)),
    *(tm.Dropout(0.2), tm.Linear(10)),
]


def main() -> None:
    training, test = common.splits(common.SAMPLE)
    net = tm.CNN(LAYERS, (1, 28, 28), max_batch=SHARE, optimizer=tm.SGD(0.03, momentum=0.9))

    # The workers have their own maps, gradients and dropout masks, but the parameters exist once.
    workers = [
        net.copy(share_params=True, optimizer=None, threads=1, levels={"conv*": tm.Level.TRAIN_INSPECT})
        for _ in range(WORKERS)
    ]

    def accumulate(worker: tm.CNN, rows: np.ndarray) -> float:
        return worker.accumulate(training.x[rows], training.y[rows], scale=1 / WORKERS)  # releases the GIL

    random = np.random.default_rng(0)
    with ThreadPoolExecutor(WORKERS) as threads:
        for epoch in range(1, EPOCHS + 1):
            losses = []
            for shares in random.permutation(len(training)).reshape(-1, WORKERS, SHARE):
                losses += threads.map(accumulate, workers, shares)
                for worker in workers:  # in a fixed order, so that the run repeats bit for bit
                    net.take_grads_from(worker)
                net.update()
            print(f"epoch {epoch}  loss {np.mean(losses):.4f}  accuracy {tm.evaluate(net, test)['accuracy']:.1%}")

    # A memcpy moves a worker's maps to a copy that can be examined at leisure while training goes on.
    monitor = net.copy(share_params=True, optimizer=None, level=tm.Level.INFER_INSPECT)
    copied = monitor["conv2"].read_state_from(workers[0]["conv2"])
    feature_map = monitor["conv2"].state["feature_map"]
    print(f"copied {copied} of conv2: {feature_map.shape}, {np.mean(feature_map > 0):.0%} above zero")


if __name__ == "__main__":
    main()
