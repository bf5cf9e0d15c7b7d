"""Whole networks in int8. No batch, thread, budget, size or instruction set changes a bit."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from int8_trials import FITTED, SAME, Int8Trial, in_int8
from numerics import Random
from random_graphs import ExtendedGraph, RandomGraph
from samples import SHAPE, assert_same, every_layer, extended_layers, least_budget

import pytiml as tm
from pytiml._machine import builds


def mixed(layers, rng):
    """Most layers are in int8, in any of the ways. Those that share parameters agree on their type."""
    share, owners = rng.pick(0.6, 0.9, 1), {layer.shares for layer in layers}
    can_share = all(getattr(layer, "dilation", 1) == 1 for layer in layers if layer.shares)
    for layer in layers:
        if isinstance(layer, tm.Conv | tm.ConvTranspose):
            layer = replace(layer, algorithm="auto")
        if layer.shares or (layer.name and layer.name in owners):
            yield in_int8(layer) if can_share else layer
        elif rng.random() < share:
            yield in_int8(layer, rng.pick(FITTED, FITTED, SAME, None), rng.pick(*5 * [SAME], FITTED, None))
        else:
            yield layer


@pytest.mark.parametrize("kind", [RandomGraph, ExtendedGraph])
@pytest.mark.parametrize("group", range(2))
def test_random_graphs_of_int8_and_float_layers(kind, group, rng):
    for _ in range(12):
        graph = kind(rng)
        Int8Trial(list(mixed(graph.layers, rng)), graph.input_shape, rng, outputs=graph.options()["outputs"]).check()


@pytest.mark.parametrize("layers", [every_layer, extended_layers])
def test_every_kind_of_layer(layers, rng):
    Int8Trial(list(mixed(layers(), rng)), SHAPE, rng).check()


def whole_network():
    """Every role, in the blocks of real networks, with no layer in float. It takes images of any even size."""
    unrounded, kept = {"output": None}, {"output": SAME}
    return [
        *(in_int8(tm.Normalize([0.1, 0.2, 0.3], [0.9, 1.1, 1.3])), in_int8(tm.Conv(24, 5, padding=2), **unrounded)),
        *(in_int8(tm.ReLU(name="stem")), in_int8(tm.MaxPool(2, name="pool"), **kept)),
        *(in_int8(tm.Conv(24, 3, padding=1), **unrounded), in_int8(tm.Identity(name="body"), **unrounded)),
        *(in_int8(tm.Add(inputs=["body", "pool"]), **unrounded), in_int8(tm.ReLU(name="block"))),
        *(in_int8(tm.Conv(70, 1)), in_int8(tm.HardSwish())),
        *(in_int8(tm.Conv(70, 3, padding=1, groups=70), **unrounded), in_int8(tm.ReLU6(name="wide"))),
        *map(in_int8, [tm.GlobalAvgPool(), tm.Conv(9, 1), tm.SiLU(), tm.Conv(70, 1), tm.Sigmoid(name="gate")]),
        *map(in_int8, [tm.Mul(inputs=["wide", "gate"]), tm.Conv(24, 3, padding=2, dilation=2, groups=2, name="back")]),
        *(in_int8(tm.Sub(inputs=["back", "block"], name="coarse")), in_int8(tm.MaxUnpool("pool", name="a"), **kept)),
        in_int8(tm.ConvTranspose(7, 4, 2, 1, inputs="coarse", name="b")),
        *map(in_int8, [tm.AvgPool(3, 1, 1, inputs="coarse"), tm.Upsample(2, mode="bilinear", name="c")]),
        *map(in_int8, [tm.Concat(inputs=["a", "b", "c"]), tm.Scale(bias=True), tm.GELU()]),
        *(in_int8(tm.ChannelShuffle(5), **kept), in_int8(tm.Conv(5, 1, name="pixels"), **unrounded)),
        *(in_int8(tm.AdaptiveAvgPool(3)), in_int8(tm.Linear(10, name="scores"), **unrounded)),
    ]


def whole_trial(rng, shape=(3, 22, 18), **options):
    return Int8Trial(whole_network(), shape, rng, **{"batch": 3, "outputs": ["pixels", "scores"]} | options)


def test_threads_batches_and_budgets_change_no_bit(rng):
    trial = whole_trial(rng, (3, 38, 46), max_batch=3)
    expected = trial.check()
    budget = least_budget(trial.layers, trial.input_shape, **trial.options)
    for options in ({"threads": 3}, {"max_batch": 1}, {"max_batch": 2}, {"max_batch": 16}, {"memory_budget": budget}):
        assert_same(trial.predict(**options), expected)


def test_any_mix_of_inspected_layers_changes_no_bit(rng):
    trial = whole_trial(rng)
    expected = trial.predict()
    for _ in range(4):
        levels = {layer.name: tm.Level.INFER_INSPECT for layer in trial.layers if rng.random() < 0.2}
        assert_same(trial.predict(levels=levels), expected)


def test_sizes_at_run_time_give_the_bits_of_a_network_of_that_size(rng):
    trial = whole_trial(rng)
    net = trial.network(max_input_shape=(3, 30, 30))
    for rows, cols in [(30, 30), (6, 8), (22, 18), (2, 28), (6, 8)]:
        trial.input_shape, trial.x = (3, rows, cols), rng.values(2, 3, rows, cols)
        assert_same(dict(zip(["pixels", "scores"], net.predict(trial.x), strict=True)), trial.predict())


def test_a_network_keeps_nothing_from_its_last_batch(rng):
    trial = whole_trial(rng)
    net = trial.network()
    net.predict(np.full_like(trial.x, np.nan))
    assert_same(net.predict(trial.x[:2])[0], trial.predict()["pixels"][:2])


@pytest.mark.parametrize("shape", [(3, 22, 18), (3, 2, 50)])
def test_every_instruction_set_gives_the_same_bits(shape, monkeypatch):
    trial = whole_trial(Random(shape), shape)
    expected = trial.check()
    for isa in tm.build_info()["available"]:
        monkeypatch.setattr(builds, "isa", isa)
        assert_same(trial.predict(), expected)


class LegacyRandom(Random):
    """NumPy promises that these streams never change, unlike those of a Generator."""

    def __init__(self):
        super().__init__()
        legacy = np.random.RandomState(0)
        self.normal, self.uniform = legacy.normal, legacy.uniform
        self.integers = lambda low, high=None, size=None, dtype=np.int32: legacy.randint(low, high, size, dtype)


@pytest.mark.usefixtures("rng")
def test_every_machine_gives_these_bits():
    """Every layer is compared with the reference too, so a new digest is as right as the old one was."""
    outputs = whole_trial(LegacyRandom()).check()
    digest = hashlib.sha256(b"".join(values.astype("<f4").tobytes() for values in outputs.values()))
    assert digest.hexdigest()[:32] == "0b0b38eeb1e077d1fed8f6f80668c858"
