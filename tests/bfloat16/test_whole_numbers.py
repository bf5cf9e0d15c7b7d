"""bfloat16 holds the whole numbers up to 256. On those it must give float32's results exactly, fused or not."""

import math
from dataclasses import replace

import numpy as np
import pytest
from numerics import Random
from random_layers import BLOCKING, random_convolution
from samples import assert_same

import pytiml as tm
from pytiml import Add, Conv, ConvTranspose, MaxPool, ReLU


def signs(rng, shape, share=1.0):
    return rng.choice([-1, 1], shape) * (rng.random(shape) < share)


def check(rng, layers, shape, batch=2, terms=40, **options):
    """Each sum has about so many `terms` that are not zero. The layers lie between two whose maps are narrow."""
    layers = [tm.Max(inputs=["input", "input"], name="first"), *layers[:-1], replace(layers[-1], name="last")]
    layers = [replace(each, algorithm="direct") if getattr(each, "algorithm", 0) == "auto" else each for each in layers]
    layers.append(tm.Concat(inputs=["last", "last"]))
    options = {"max_batch": batch, "level": tm.Level.TRAIN, "input_grad": True, "threads": 2} | options
    wide, narrow = (tm.CNN(layers, shape, precision=each, **options) for each in ("float32", "bfloat16"))
    params = {
        key: signs(rng, values.shape, terms * min(values.shape[:2]) / values.size if values.ndim > 1 else 1)
        for key, values in wide.get_params().items()
    }
    x, dy = signs(rng, (batch, *shape)), signs(rng, (batch, *wide[wide.layers[-1].name].shape), 0.3)
    results = []
    for net in (wide, narrow):
        net.set_params(params)
        results.append({"y": net.forward(x), "dx": net.backward(dy), "predicted": net.predict(x)} | net.get_grads())
    assert np.abs(results[0]["y"]).max() <= 256 and np.abs(results[0]["dx"]).max() <= 256
    assert_same(results[1], results[0])


@pytest.mark.parametrize("kind", [Conv, ConvTranspose])
@pytest.mark.parametrize("algorithm", ["direct", "im2col"])
def test_random_convolutions(kind, algorithm, rng):
    for _ in range(40):
        layer, shape = random_convolution(rng, kind, algorithm)
        check(rng, [layer], shape, rng.between(1, 5), max_batch=5, copies=rng.pick(1, 1, 2))


@pytest.mark.parametrize(("layer", "shape", "batch", "max_batch"), BLOCKING.values(), ids=BLOCKING)
def test_sizes_that_cross_the_blocking_limits(layer, shape, batch, max_batch, rng):
    check(rng, [layer], shape, batch, max_batch=max_batch)


@pytest.mark.parametrize("sources", [1023, 2048, 2051])
def test_sums_are_not_rounded_from_one_block_to_the_next(sources, rng):
    """The first half of each sum is far above 256 and odd, and the second takes most of that away."""
    net = tm.CNN([Conv(70, 1), ReLU(), Conv(70, 1)], (sources, 5, 5), precision="bfloat16")
    weights = np.where(np.arange(sources) < sources // 2 + 3, 1, -1)
    values = (np.tile(weights, (70, 1)), 0, np.eye(70), 0)
    params = net.get_params()
    net.set_params({key: np.resize(new, old.shape) for (key, old), new in zip(params.items(), values, strict=True)})
    assert np.all(net.predict(np.ones((1, sources, 5, 5))) == weights.sum())


def inverted_block(channels, kernel, stride):
    wide = 3 * channels
    return [
        *(Conv(wide, 1), tm.ReLU6(), Conv(wide, kernel, stride, kernel // 2, groups=wide), tm.ReLU6()),
        Conv(channels, 1),
    ]


@pytest.mark.parametrize("channels", [3, 8, 23, 48])
def test_fused_blocks(channels, rng):
    residual = [Conv(channels, 3, padding=1), ReLU(), Conv(channels, 1, name="body"), Add(inputs=["body", "first"])]
    blocks = [
        [*residual, ReLU()],
        [Conv(channels, 3), ReLU(), MaxPool(3, 2, 1), tm.Upsample(2)],
        [Conv(channels, 1), MaxPool(2, name="pool"), tm.MaxUnpool("pool"), tm.Pad(1, "reflect"), tm.Linear(9)],
        *(inverted_block(channels, kernel, stride) for kernel in (3, 5) for stride in (1, 2)),
    ]
    for layers in blocks:
        check(rng, layers, (channels, *rng.sizes(2, 6, 30)), rng.between(1, 3), terms=min(4, math.isqrt(channels)))


@pytest.mark.parametrize("shape", [(256, 14, 14), (130, 9, 11), (300, 7, 7)])
def test_winograds_smallest_tiles_multiply_pairs(shape, rng):
    """They take no more than halves and quarters of their operands."""
    if tm.build_info()["isa"] != "avx512bf16":
        pytest.skip("only that build multiplies pairs")
    x, results = signs(rng, (2, *shape)), []
    for options, algorithm in (({}, "direct"), ({"precision": "bfloat16"}, "winograd")):
        net = tm.CNN([Conv(250, 3, padding=1, bias=False, algorithm=algorithm, name="c")], shape, **options)
        net.set_params({"c.weight": signs(Random(shape), (250, shape[0], 3, 3), 0.03)})
        results.append(net.predict(x))
    assert any(op.settings.get("blocks", {}).get("pairs") for op in net._engine.programs["predict"].ops)
    np.testing.assert_array_equal(*results)
