"""Layers with random arguments: whatever `to_onnx` writes runs in ONNX Runtime, and reads back."""

import random

import numpy as np
import onnx
import pytest
from export_checks import check_export, randomised
from numerics import Random
from onnx_files import normal, outputs_of, runtime_outputs
from random_graphs import ExtendedGraph
from random_layers import random_resize

import pytiml as tm


def random_layers(draw, axes, channels):
    def sizes(low, high, count=axes):
        return tuple(draw.randint(low, high) for _ in range(count))

    def flag():
        return draw.random() < 0.5

    window = {"kernel_size": sizes(1, 3), "stride": sizes(1, 4), "dilation": sizes(1, 4)}
    window["padding"] = sizes(0, draw.choice([0, 1, 4]), 2 * axes)
    filters = {"channels": channels, "groups": draw.choice([1, 2, channels]), "caffe_mode": flag(), **window}
    extent = {"size": sizes(1, 20)} if flag() else {"scale": tuple(each / 20 for each in sizes(5, 60))}
    margins = tm.Pad(sizes(0, 3, 2 * axes), draw.choice(["constant"] * 3 + ["reflect", "replicate", "circular"]))
    pool = tm.MaxPool(**window, ceil_mode=flag(), name="pool")
    layers = draw.choice(
        [
            [tm.AvgPool(**window, ceil_mode=flag(), count_include_pad=flag())],
            [tm.AvgPool(**window, ceil_mode=flag(), count_include_pad=flag())],
            [pool],
            [pool, tm.MaxUnpool("pool")],
            [tm.Conv(**filters, bias=draw.choice([True, False, "unshared"]))],
            [tm.ConvTranspose(**filters, output_padding=sizes(0, 2))],
            [tm.Upsample(**extent)],
            [tm.Upsample(**extent, mode="bilinear", align_corners=flag())],
            [tm.LRN(draw.randint(1, 6), draw.random(), draw.uniform(-1, 1), draw.uniform(0.5, 2))],
        ]
    )
    low, high = sorted(each / 2 for each in sizes(-3, 3, 2))
    pointwise = [
        tm.ReLU(),
        tm.Clip(low, high),
        tm.LeakyReLU(low),
        tm.Normalize(low, 2, high),
        tm.BatchNorm(),
        tm.Dropout(),
    ]
    # A runtime joins neighbours, and has other kernels for what follows a convolution.
    before = draw.choice([[], [], [margins], [margins, draw.choice(pointwise)], [tm.Conv(channels, 1)]])
    return before + layers + draw.choices(pointwise, k=draw.randint(0, 2))


def random_network(seed):
    draw = random.Random(seed)
    while True:
        extents = [draw.randint(1, 12) for _ in range(draw.randint(1, 2))]
        channels = draw.choice([2, 16])
        try:
            return tm.CNN(random_layers(draw, len(extents), channels), (channels, *extents), threads=1)
        except ValueError:  # the arguments do not fit the input
            continue


def check(net, path):
    tm.to_onnx(net, path)
    onnx.checker.check_model(path, full_check=True)
    x = normal(2, *net.input_shape)
    for (y,) in (runtime_outputs(path, x), outputs_of(tm.from_onnx(path, threads=1), x)):
        np.testing.assert_allclose(y, net.predict(x), rtol=0, atol=1e-5, err_msg=repr(net.layers), strict=True)


@pytest.mark.parametrize("first", range(0, 200, 100))
def test_random_layers(first, path):
    for seed in range(first, first + 100):
        check(random_network(seed), path)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_random_resizes(mode, path):
    for seed in range(20):
        rng = Random(mode, seed)
        shape = (2, *rng.sizes(rng.pick(2, 2, 1), 3, 9))
        check_export(randomised([random_resize(rng, shape, mode)], shape), path)


@pytest.mark.filterwarnings("ignore:.*Each has a copy")  # without the record, a stored map may become a weight
@pytest.mark.parametrize("seed", range(30))
def test_random_graphs(seed, path):
    graph = ExtendedGraph(Random("export", seed))
    reached = {"input"}
    for layer in graph.layers:
        reached.update([layer.name] if reached.intersection(layer.inputs or ()) else [])
    outputs = sorted(reached - {"input"})
    check_export(
        randomised(graph.layers, graph.input_shape, outputs=outputs or None), path, 1e-4, by_nodes=bool(outputs)
    )


@pytest.mark.parametrize(
    "layers",
    [
        [tm.AvgPool(2, 1, 2, dilation=3)],
        [tm.AvgPool(2, 1, 2, count_include_pad=False, dilation=3)],
        [tm.AvgPool(2, 3, 0, ceil_mode=True, dilation=3)],
        [tm.MaxPool(2, 1, 2, dilation=3, name="pool"), tm.Tanh(), tm.MaxUnpool("pool")],
        [tm.MaxPool(3, 4, 2, dilation=5, name="pool"), tm.MaxUnpool("pool")],
        [tm.Pad(2), tm.MaxPool(2)],
        [tm.Pad(2), tm.AvgPool(2)],
    ],
    ids=repr,
)
def test_padding_as_wide_as_the_kernel(layers, path):
    check(tm.CNN(layers, (2, 8, 8), threads=1), path)
