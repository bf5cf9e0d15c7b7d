"""Fusion and in-place reuse must not change a result, whatever the graph and its levels."""

import numpy as np
import pytest
from numerics import Random, Trial, check, draws, every_level
from random_graphs import RandomGraph
from reference.pool import window_axes
from reference.windows import unfold

import pytiml as tm
from pytiml import Level

CORNERS = {tm.ReLU: [0], tm.ReLU6: [0, 6], tm.LeakyReLU: [0], tm.HardSwish: [-3, 3], tm.Clip: [-1, 1.5]}
MARGIN = 1e-4  # far above the rounding error of these small networks


def rounding_could_decide(site):
    """Whether a value is next to a corner or a tie, or a batch norm would magnify its error. Zeros are exact."""
    layer, x = site.layer, site.inputs[0]
    if isinstance(layer, tm.BatchNorm):
        return site.training and x.std(axis=(0, *range(2, x.ndim))).min() < 0.1
    if isinstance(layer, tm.MaxPool):
        second, best = np.moveaxis(np.sort(unfold(x, window_axes(layer, x), -np.inf), axis=2)[:, :, -2:], 2, 0)
        return np.any((best - second < MARGIN) & ((best != 0) | (second != 0)))
    return any(np.any((np.abs(x - corner) < MARGIN) & (x != 0)) for corner in CORNERS.get(type(layer), ()))


def random_trial(rng, dtype):
    while True:
        graph = RandomGraph(rng)
        trial = Trial(graph.layers, graph.input_shape, dtype, rng, batch=4, loss=tm.MSE(), **graph.options())
        if not any(map(rounding_could_decide, trial.expected.sites.values())):
            return trial


@pytest.mark.parametrize("group", range(3))
def test_random_graphs_agree_with_the_reference_pooled_and_inspected(group, dtype):
    for rng, _ in draws(7, dtype, "graph", group):
        trial = random_trial(rng, dtype)
        trial.check()
        trial.check(trial.inspected_twin())
        trial.check_accumulate(rng)


FIRST = tm.Conv(3, 3, padding=1, name="a")
TRAPS = {
    "stages in the fused order": [FIRST, tm.BatchNorm(name="b"), tm.Add(inputs=["b", "input"]), tm.ReLU()],
    "stages against that order": [FIRST, tm.ReLU(name="b"), tm.Add(inputs=["b", "input"]), tm.BatchNorm()],
    "each stage twice": [FIRST, tm.Normalize(1, 2), tm.BatchNorm(), tm.Normalize(scale=9), tm.ReLU6(), tm.ReLU()],
    "a map that is read before and after its clamp": [FIRST, tm.ReLU(name="b"), tm.Add(inputs=["a", "b"])],
    "a map that is added to itself": [FIRST, tm.Add(inputs=["a", "a", "a"], name="b"), tm.Mul(inputs=["b", "b"])],
    "a residual that is computed later": [FIRST, tm.Tanh(name="b", inputs="input"), tm.Add(inputs=["a", "b"])],
    "channels that change their meaning": [tm.Conv(3, 3, bias="unshared"), tm.BatchNorm(), tm.Normalize((1, 2, 3))],
    "one map under several names": [
        *(tm.Conv(1, 3, name="a"), tm.Dropout(0), tm.Flatten(name="b"), tm.BatchNorm(), tm.ReLU(name="c")),
        *(tm.Flatten(inputs="a", name="d"), tm.Concat(inputs=["b", "c", "d"])),
    ],
}


@every_level
@pytest.mark.parametrize("layers", TRAPS.values(), ids=TRAPS)
def test_graphs_that_invite_a_wrong_rewrite(layers, level):
    check(layers, (3, 4, 4), "float64", batch=4, level=level)


@pytest.mark.parametrize("first", Level, ids=lambda level: level.name)
@every_level
def test_outputs_that_share_their_memory_or_feed_later_layers(first, level):
    layers = [tm.Linear(6, name="a"), tm.Flatten(name="b"), tm.Dropout(0, name="c"), tm.ReLU(name="d")]
    check(layers, (5,), "float64", Random("outputs"), level=level, levels={"a": first}, outputs=["d", "a", "c", "b"])


def test_a_pool_is_not_fused_past_the_unpool_that_reads_its_winners():
    layers = [
        tm.MaxPool(2, name="pool"),
        tm.AvgPool(2, inputs="input"),
        tm.MaxUnpool("pool", name="unpooled"),
        tm.ReLU(inputs="pool", name="rectified"),
    ]
    x = np.random.default_rng(0).normal(size=(1, 3, 6, 6))
    inspected, pooled = (tm.CNN(layers, (3, 6, 6), outputs=["unpooled", "rectified"], level=level) for level in (2, 3))
    np.testing.assert_equal(pooled.predict(x), inspected.predict(x))
