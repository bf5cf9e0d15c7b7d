"""Small networks, data and comparisons that the behavioural tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import pytiml as tm

SHAPE = (3, 8, 8)
CLASSES = 4
PATIENCE = 120  # seconds; only a hang takes this long
SUPPORT = Path(__file__).parent


def plain():
    """Computes the same in training as at inference, and each image on its own."""
    return [
        *(tm.Conv(6, 3, padding=1), tm.ReLU(), tm.MaxPool(2)),
        *(tm.Conv(5, 3), tm.Tanh()),
        tm.Linear(CLASSES, name="head"),
    ]


def stateful():
    """Has every kind of state buffer, batch statistics and random masks."""
    return [
        *(tm.Conv(6, 3, padding=1, bias=False), tm.BatchNorm(), tm.ReLU(), tm.MaxPool(2), tm.Dropout(0.25)),
        *(tm.Conv(5, 3, algorithm="im2col"), tm.Tanh()),
        tm.Linear(CLASSES, name="head"),
    ]


def per_pixel():
    """Scores every pixel, at any image size."""
    return [
        *(tm.Conv(6, 3, padding=1), tm.ReLU(), tm.MaxPool(2, name="pool")),
        *(tm.Conv(6, 3, padding=1, groups=6), tm.MaxUnpool("pool")),
        tm.Conv(CLASSES, 3, padding=1, name="head"),
    ]


def every_layer():
    """Every basic kind of layer, in branches, on images of even size. The channels fill no whole number of vectors."""
    return [
        *(tm.Normalize(mean=[0.1, 0.2, 0.3], std=2), tm.Pad(1, mode="reflect")),
        *(tm.Conv(18, 3, bias=False), tm.BatchNorm(), tm.ReLU(name="trunk"), tm.MaxPool(2, name="pool")),
        *(tm.Conv(18, 3, padding=1, groups=18), tm.ReLU6()),
        *(tm.Conv(18, 3, padding=1, groups=2, bias="unshared", algorithm="im2col"), tm.LeakyReLU(0.2)),
        tm.Dropout(0.2, name="body"),
        *(tm.GlobalAvgPool(), tm.Conv(18, 1), tm.HardSigmoid(name="gate"), tm.Mul(inputs=["body", "gate"])),
        *(tm.MaxUnpool("pool", name="unpooled"), tm.Add(inputs=["unpooled", "trunk"]), tm.LRN(3), tm.SiLU()),
        *(tm.AvgPool(2), tm.Tanh(name="coarse")),
        *(tm.ConvTranspose(7, 4, 2, 1), tm.HardSwish(name="learned")),
        *(tm.Upsample(2, mode="bilinear", inputs="coarse"), tm.Clip(-0.5, 0.5, name="smooth")),
        tm.Concat(inputs=["learned", "smooth"], name="joined"),
        tm.ConvSum([tm.Conv(5, 3, 2, 1, inputs="joined"), tm.Conv(5, 1, inputs="coarse")]),
        *(tm.Sigmoid(), tm.LogSoftmax(), tm.Flatten(), tm.Linear(CLASSES, name="head"), tm.Softmax()),
    ]


def attention():
    """Self-attention with two heads over the pixels of a map of 12 channels. It gives (pixels, 12)."""
    return [
        *(tm.Reshape((0, -1)), tm.Transpose((0, 2, 1), name="tokens"), tm.LayerNorm(), tm.Linear(36, axis=-1)),
        *(tm.Reshape((0, 6, 6)), tm.Transpose((0, 2, 1, 3), name="heads")),
        *(tm.Split(3, index, inputs="heads", name=name) for index, name in enumerate(["query", "key", "value"])),
        *(tm.Transpose((0, 1, 3, 2), inputs="key", name="keys"), tm.MatMul(inputs=["query", "keys"])),
        *(tm.Normalize(scale=0.25), tm.Softmax(-1, name="weights"), tm.MatMul(inputs=["weights", "value"])),
        *(tm.Transpose((0, 2, 1, 3)), tm.Reshape((0, -1)), tm.Linear(12, axis=-1, name="mixed")),
        tm.Add(inputs=["tokens", "mixed"], name="attended"),
    ]


def ramp(*shape):
    """0.5, 1, 1.5 and so on along the last axis."""
    return [("Constant", (), (), ("float32", 0.5)), ("Range", shape[-1:], (0, 0), ()), ("Expand", shape, (1,), ())]


def extended_layers():
    """Every kind of layer that `every_layer` lacks, with shared parameters and axes other than the channels."""
    return [
        *(tm.PixelUnshuffle(2), tm.Conv(12, 2, padding="same", name="stem"), tm.GroupNorm(3), tm.GELU()),
        *(tm.ChannelShuffle(3), tm.Conv(12, 2, padding=1, dilation=2, shares="stem"), tm.PReLU(True, name="trunk")),
        *(tm.PixelShuffle(2), tm.InstanceNorm(affine=True), tm.Pad((-1, 1), "reflect", axes=[-1]), tm.Mish()),
        *(tm.Resize(size=(9, 11), mode="linear"), tm.AdaptiveAvgPool((7, 6)), tm.AdaptiveMaxPool((5, 6))),
        *(tm.Crop(like="trunk"), tm.Slice(step=-1, axis=2), tm.ReduceMax(1)),
        *(tm.Sin(), tm.Identity(), tm.Cos(), tm.Erf(name="peaks")),
        tm.GlobalMaxPool(inputs="trunk", name="top"),
        *(
            tm.Parameter(shape=(4, 4), std=0.5, name="places"),
            tm.Computed(ramp(4), name="ramp"),
            tm.Add(inputs=["trunk", "places", "ramp"], name="placed"),
        ),
        *(
            tm.Max(inputs=["placed", "peaks"], name="raised"),
            tm.Sub(inputs=["raised", "top"]),
            tm.Scale(0.5, bias=True),
            tm.ELU(),
            *attention(),
        ),
        *(tm.Softplus(name="soft"), tm.Constant([2, 3, 4] * 4, name="cap"), tm.Min(inputs=["soft", "cap"])),
        *(tm.Pow(2), tm.ReduceMean(1), tm.Log(), tm.Abs(), tm.Expand((2, 1), name="level")),
        *(
            tm.Exp(inputs="tokens"),
            tm.ReduceSum(1),
            tm.Sqrt(name="size"),
            tm.Div(inputs=["level", "size"], name="ratio"),
        ),
        *(tm.ReduceMin(1, inputs="attended", name="least"), tm.Concat(-2, inputs=["ratio", "least"])),
        *(tm.L2Norm(-1), tm.Linear(CLASSES, name="head")),
    ]


def trainer(layers=stateful, shape=SHAPE, **options):
    """One thread by default: on a busy machine, workers that wait for a core only slow a tiny network down."""
    return tm.CNN(layers(), shape, **{"max_batch": 6, "optimizer": tm.SGD(0.05, momentum=0.9), "threads": 1} | options)


def trained(layers=stateful, **options):
    """A trainer in mid-step: it has momenta and running statistics, and the gradients of a short batch."""
    net = trainer(layers, **options)
    for seed in (100, 101):
        net.train_step(*batch(net.plan.max_batch, seed, net.input_shape))
    net.accumulate(*batch(net.plan.max_batch - 1, 102, net.input_shape))
    return net


def least_budget(layers, shape, **options):
    try:
        tm.plan(layers, shape, **options | {"memory_budget": 1})
    except tm.BudgetError as error:
        return error.needed_bytes
    raise AssertionError("a plan fits in one byte")


def batch(count=6, seed=0, shape=SHAPE):
    random = np.random.default_rng(seed)
    return random.standard_normal((count, *shape), np.float32), random.integers(CLASSES, size=count)


def state_of(net):
    return {f"{layer.name}.{key}": values for layer in net.layers for key, values in net[layer.name].state.items()}


def everything(net):
    """All that can be seen of a network."""
    return net.get_params() | state_of(net) | {"step": net.step}


def assert_same(actual, expected):
    """The same bits, in two arrays or in two dicts of them."""
    for key, ours, theirs in _pairs(actual, expected):
        np.testing.assert_array_equal(ours, theirs, err_msg=key, strict=True)
        assert ours.tobytes() == theirs.tobytes(), key


def assert_close(actual, expected, tolerance=1e-9):
    """The default is for float64."""
    for key, ours, theirs in _pairs(actual, expected):
        assert ours.shape == theirs.shape, key
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=key)


def differing(first, second):
    """The keys whose values differ."""
    return {key for key, ours, theirs in _pairs(first, second) if not np.array_equal(ours, theirs)}


def _pairs(first, second):
    if not isinstance(second, dict):
        first, second = {"": first}, {"": second}
    assert first.keys() == second.keys()
    return [(key, np.asarray(first[key]), np.asarray(second[key])) for key in second]


def start_python(script, *arguments, env=None, **streams):
    """A fresh interpreter, in which `samples` can be imported."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(command, cwd=SUPPORT, env=os.environ | (env or {}), text=True, **streams)


def run_python(script, *arguments, env=None):
    """What a script prints. It must succeed."""
    with start_python(script, *arguments, env=env, stdout=subprocess.PIPE) as child:
        try:
            output, _ = child.communicate(timeout=PATIENCE)
        finally:
            child.kill()
    assert child.returncode == 0
    return output.strip()


def resumable(checkpoint=None):
    """The start of a run that uses all that a checkpoint holds, or that run as the checkpoint left it."""
    if checkpoint and Path(checkpoint).exists():
        return tm.load(checkpoint, threads=1)
    return trainer(max_batch=4, optimizer=tm.AdamW(tm.OneCycle(0.02)), seed=7)


def finish_run(net, before_step=lambda: None, **arguments):
    """Four epochs of three steps, the last of which has a short batch."""

    def jitter(x, y, random):
        before_step()
        return x + random.normal(0, 0.1, x.shape), y

    return tm.fit(net, batch(10), 4, augment=jitter, validation=batch(3, seed=1), **arguments)


def timeless(history):
    return [{name: value for name, value in figures.items() if name != "seconds"} for figures in history]
