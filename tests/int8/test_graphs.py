"""Whole networks in int8. No batch, thread, budget, size or instruction set changes a bit."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from int8_trials import FITTED, SAME, Int8Trial, floats_between_products, in_int8, to_bytes, whole_network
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


@pytest.mark.usefixtures("rng")
def test_every_machine_gives_these_bits_with_gains_and_curves_of_floats():
    (output,) = Int8Trial(floats_between_products(), (3, 9, 11), LegacyRandom(), batch=2).check().values()
    assert hashlib.sha256(output.astype("<f4").tobytes()).hexdigest()[:32] == "3f7c662a1507f825b36bb914b5efa86c"


@pytest.mark.parametrize("shape", [(21, 9), (21, 1, 1), (21, 5, 6)])
def test_gains_of_a_map_of_bytes_that_others_read_too(shape, rng):
    layers = [to_bytes(name="bytes"), in_int8(tm.Conv(21, 1, name="gained"), None, equalized=True)]
    Int8Trial([*layers, in_int8(tm.Add(inputs=["gained", "bytes"]))], shape, rng).check()


@pytest.mark.parametrize(("layer", "grid"), [(tm.Linear(3), (1, 0)), (tm.Conv(3, 1), None), (tm.ReLU(), None)])
def test_only_a_convolution_in_int8_is_equalized(layer, grid):
    with pytest.raises(ValueError, match="only a Conv or a ConvTranspose with an input grid can be equalized"):
        tm.CNN([replace(layer, int8=tm.Int8(grid, equalized=True))], (3, 4, 4))
