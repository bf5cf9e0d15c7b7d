"""Random graphs of all layers in bfloat16: as near to the reference as rounding allows, and repeatable."""

import numpy as np
import reference
from numerics import Trial, largest
from random_graphs import ExtendedGraph, all_results, magnification, without_winograd
from samples import assert_same, least_budget

import pytiml as tm
from pytiml._base import bfloat16

ROUNDING = 2**-9  # the most, relative to the value
ROUNDINGS = 8  # that one layer may make
MOST_MAGNIFICATION = 6
# Rounding may carry a value across one of their corners, and so change a delta altogether.
CORNERED = (
    *(tm.ReLU, tm.ReLU6, tm.LeakyReLU, tm.PReLU, tm.Clip, tm.HardSwish, tm.Abs, tm.Min, tm.Max),
    *(tm.MaxPool, tm.AdaptiveMaxPool, tm.GlobalMaxPool, tm.ReduceMax, tm.ReduceMin),
)


def tame_trial(rng, without=(), **options):
    while True:
        graph = ExtendedGraph(rng)
        if any(isinstance(layer, without) for layer in graph.layers):
            continue
        given = graph.options() | options | {"loss": tm.MSE(), "precision": "bfloat16"}
        trial = Trial(graph.layers, graph.input_shape, "float32", rng, batch=4, **given)
        with np.errstate(all="ignore"):
            if magnification(trial) < MOST_MAGNIFICATION and largest(*trial.expected.maps.values()) < 1e3:
                return trial


def assert_near(found, expected, scale, roundings=ROUNDINGS):
    for key, values in found.items():
        assert largest(values - expected[key]) <= roundings * ROUNDING * max(scale, largest(expected[key])), key


def check_backward(trial, net, expected):
    dx = net.backward(tuple(trial.dy.values()))
    deltas, grads = expected.backward(trial.dy)
    assert_near(trial.by_input(dx), deltas, largest(*deltas.values()), 2 * ROUNDINGS)
    assert_near(net.get_grads(), grads, largest(*deltas.values(), *grads.values()), 4 * ROUNDINGS)


def test_each_layer_is_right_for_the_maps_that_it_was_given(rng):
    """The reference goes on from the network's own maps, so that both take the same side of each corner."""
    for _ in range(25):
        trial = tame_trial(rng, without=(tm.MaxUnpool, tm.Min, tm.Max), input_grad=True)
        net, computed = trial.inspected_twin(), {}
        net.forward(trial.x)
        maps = {name: net[name].state["feature_map"][: trial.batch] for name in trial.levels}

        def swap(name, values, maps=maps, computed=computed):
            computed[name] = values
            return maps.get(name, values)

        expected = reference.Pass(trial.layers, trial.params, trial.x, trial.training, trial.masks, swap)
        with trial.described():
            assert_near(maps, computed, largest(*computed.values()))
            if not any(isinstance(each, CORNERED) and set(each.inputs) - set(maps) for each in trial.layers):
                check_backward(trial, net, expected)


def test_smooth_graphs_are_right_when_they_are_fused(rng):
    for _ in range(25):
        trial = tame_trial(rng, without=CORNERED, input_grad=True)
        scale = largest(*trial.expected.maps.values())
        with trial.described():
            assert_near(dict(zip(trial.outputs, trial.net.forward(trial.x), strict=True)), trial.expected.maps, scale)
            check_backward(trial, trial.net, trial.expected)
            expected = reference.Pass(trial.layers, trial.params, trial.x).maps
            predicted = dict(zip(trial.outputs, trial.net.predict(trial.x), strict=True))
            assert_near(predicted, expected, largest(*expected.values()))


def test_threads_and_budgets_change_no_bit(rng):
    for _ in range(5):
        graph = ExtendedGraph(rng)
        layers, batch = list(map(without_winograd, graph.layers)), rng.pick(3, 3, 40)
        options = {"max_batch": batch + 1, "micro_batch": batch + 1, "loss": tm.MSE(), "precision": "bfloat16"}
        trial = Trial(layers, graph.input_shape, "float32", rng, batch=batch, **graph.options(), **options)
        with trial.described():
            expected, _ = all_results(trial)
            least = least_budget(layers, graph.input_shape, **trial.options)
            for changed in ({"threads": 2}, {"threads": 3}, {"memory_budget": least}):
                assert_same(all_results(trial, **changed)[0], expected)


def test_maps_are_rounded_to_the_nearest_and_at_a_tie_the_even(rng):
    ties = [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, 1 + 2**-8 + 2**-23]
    special = [np.inf, -np.inf, np.nan, np.uint32(0xFFFFFFFF).view(np.float32), 3.4e38, 0]
    x = np.concatenate([ties, special, rng.normal(size=91) * 10.0 ** rng.integers(-30, 30, 91)]).astype(np.float32)
    net = tm.CNN([tm.Identity(), tm.Pad(1), tm.Pad(-1)], (1, len(x)), precision="bfloat16")
    y = net.predict(x[None, None]).ravel()
    np.testing.assert_array_equal(y[:10], [1, 1 + 2**-6, -1, 1 + 2**-7, np.inf, -np.inf, np.nan, np.nan, np.inf, 0])
    np.testing.assert_allclose(y[10:], x[10:], rtol=2**-8)
    np.testing.assert_array_equal(y, bfloat16.widened(bfloat16.narrowed(x)))
