"""A training step of a foreign network: in pytiml from its ONNX file, and in PyTorch, given a folder from `exports`."""

from pathlib import Path
from typing import Any

import exports
import foreign
import jobs
import numpy as np
from foreign import FOREIGN_NETWORKS

import pytiml as tm

RATE = 1e-7  # without batch norms, a usual one would soon fill the maps with infinities


def batch(name: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Where the targets are maps, they are the output for another image, and so of the right scale in every channel."""
    network, output, random = FOREIGN_NETWORKS[name], np.load(folder / exports.OUTPUT), np.random.default_rng(0)
    x = random.standard_normal((network.batch, *network.input_shape), np.float32)
    return x, random.integers(output.shape[1], size=len(x)) if network.classifies else output.repeat(len(x), axis=0)


def pytiml(name: str, folder: Path, threads: int, copies: int, precision: str) -> jobs.Call:
    x, y = batch(name, folder)
    loss = tm.CrossEntropy() if FOREIGN_NETWORKS[name].classifies else tm.MSE()
    options = {"max_batch": len(x), "optimizer": tm.SGD(RATE, jobs.MOMENTUM), "threads": threads, "copies": copies}
    net = tm.from_onnx(folder / exports.TORCH_ONNX, loss=loss, precision=precision, **options)
    return lambda: net.train_step(x, y)


def pytorch(name: str, folder: Path, threads: int, compiled: bool, precision: str) -> jobs.Call:
    """In evaluation mode, since the file has no dropout either."""
    import torch

    torch.set_num_threads(threads)
    model = foreign.module(name)
    with np.load(folder / exports.PARAMS) as params:
        model.load_state_dict({key: torch.from_numpy(value) for key, value in params.items()})
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), RATE, jobs.MOMENTUM, fused=True)
    x, y = map(torch.from_numpy, batch(name, folder))
    x, y = (each.contiguous(memory_format=torch.channels_last) if each.ndim == 4 else each for each in (x, y))
    measure = torch.nn.functional.cross_entropy if FOREIGN_NETWORKS[name].classifies else torch.nn.functional.mse_loss

    def loss(model: Any, x: Any, y: Any) -> Any:
        return measure(model(x), y)

    with torch.no_grad():
        model(x)  # YOLO works out its anchors in the first call, which is no part of a step
    loss_of = jobs.prepared(loss, compiled, precision)
    return lambda: jobs.twin_step(model, optimizer, x, y, loss_of)
