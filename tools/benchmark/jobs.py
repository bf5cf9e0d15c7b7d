"""The work that the benchmark times, once for pytiml and once for PyTorch."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from networks import ALL_NETWORKS

import pytiml as tm
from pytiml._machine.builds import build_for
from pytiml._model.graph import Graph

Call = Callable[[], Any]
RATE, MOMENTUM = 1e-4, 0.9
UNPOOL_SHAPE = (16, 64, 56, 56)


def build(name: str, **options: Any) -> tm.CNN:
    """With batch-norm statistics that fit the data, or a deep network's signal would fade to nothing at inference."""
    network = ALL_NETWORKS[name]
    layers = [
        tm.BatchNorm(momentum=1, name=each.name) if isinstance(each, tm.BatchNorm) else each
        for each in network.layers()
    ]
    calibrated = tm.CNN(layers, network.input_shape, max_batch=2, optimizer=tm.SGD(0), threads=options.get("threads"))
    calibrated.train_step(*batch(calibrated, 2))
    net = tm.CNN(network.layers(), network.input_shape, **options)
    net.set_params(calibrated.get_params())
    return net


def batch(net: tm.CNN, size: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(size)
    classes, *pixels = net[net.layers[-1].name].shape
    return random.standard_normal((size, *net.input_shape), np.float32), random.integers(classes, size=(size, *pixels))


def peak_rate(threads: int, int8: bool = False) -> float:
    """Operations per second of the tile's products on registers alone: the best of several tries."""
    build, kernel = (
        (build_for("float32").int8, "SpinDotProducts") if int8 else (build_for("float32"), "SpinMultiplyAdds")
    )
    rates = []
    for _ in range(40):
        results, start = np.zeros((threads, 2)), time.perf_counter()
        build.run(kernel, threads, results=results, task_count=threads, rounds=3_000_000)
        rates.append(results[:, 0].sum() / (time.perf_counter() - start))
    return max(rates)


def product_flops(graph: Graph) -> list[int]:
    """Of each convolution and Linear, for one image."""
    return [
        node.flops for node in graph.nodes.values() if isinstance(node.layer, tm.Conv | tm.ConvTranspose | tm.Linear)
    ]


def pytiml_step(name: str, threads: int, copies: int = 1, **options: Any) -> Call:
    options |= {"max_batch": ALL_NETWORKS[name].batch, "optimizer": tm.SGD(RATE, MOMENTUM)}
    net = build(name, threads=threads, copies=copies, **options)
    x, y = batch(net, ALL_NETWORKS[name].batch)
    return lambda: net.train_step(x, y)


def pytiml_image(name: str, threads: int) -> Call:
    net = build(name, threads=threads)
    x, _ = batch(net, 1)
    return lambda: net.predict(x)


def pytiml_build(name: str, threads: int) -> Call:
    """Planning, allocating and binding a network that trains."""
    network = ALL_NETWORKS[name]
    options = {"max_batch": network.batch, "optimizer": tm.SGD(RATE, MOMENTUM), "threads": threads}
    return lambda: tm.CNN(network.layers(), network.input_shape, **options).plan.max_batch


def torch_step(name: str, threads: int, compiled: bool = False, precision: str = "float32") -> Call:
    torch = _torch(threads)
    net = build(name, threads=1)
    model = twin(net)
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM, fused=True)
    x, y = map(torch.from_numpy, batch(net, ALL_NETWORKS[name].batch))
    x = x.contiguous(memory_format=torch.channels_last)
    return partial(twin_step, model, optimizer, x, y, prepared(twin_loss, compiled, precision))


def prepared(loss: Callable[..., Any], compiled: bool, precision: str) -> Callable[..., Any]:
    """The loss is compiled with the network, and `fullgraph` makes a graph break an error instead of a slowdown."""
    import torch

    loss = torch.compile(loss, fullgraph=True, dynamic=False) if compiled else loss
    return torch.autocast("cpu", torch.bfloat16)(loss) if precision == "bfloat16" else loss


def pytiml_unpool() -> Call:
    """On the threads that OMP_NUM_THREADS allows."""
    x, indices, size = _pooled()
    return lambda: tm.ops.max_unpool2d(x, indices, size)


def torch_unpool(threads: int, channels_last: bool) -> Call:
    torch = _torch(threads)
    *arrays, size = _pooled()
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x, indices = (torch.from_numpy(array).contiguous(memory_format=layout) for array in arrays)
    return lambda: torch.nn.functional.max_unpool2d(x, indices, 2, output_size=size).numpy()


def twin(net: tm.CNN) -> Any:
    import torch
    from torch_twin import Twin

    return Twin(net).to(memory_format=torch.channels_last)


def twin_loss(model: Any, x: Any, y: Any) -> Any:
    from torch.nn.functional import cross_entropy

    return cross_entropy(model(x), y)


def twin_step(model: Any, optimizer: Any, x: Any, y: Any, loss_of: Callable[..., Any] = twin_loss) -> float:
    optimizer.zero_grad()
    loss = loss_of(model, x, y)
    loss.backward()
    optimizer.step()
    return loss.item()


def _pooled() -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    *planes, rows, cols = UNPOOL_SHAPE
    large = np.random.default_rng(0).standard_normal((*planes, 2 * rows, 2 * cols), np.float32)
    return *tm.ops.max_pool2d(large, 2), (2 * rows, 2 * cols)


def _torch(threads: int) -> Any:
    import torch  # here, so that pytiml's processes never load it

    torch.set_num_threads(threads)
    return torch
