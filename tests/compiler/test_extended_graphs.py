"""Random graphs of all layers: right whatever is fused or reordered, and the same to the bit however they run."""

import math
from dataclasses import replace

import numpy as np
import reference
from numerics import Random, Trial, draws, largest
from random_graphs import ExtendedGraph
from samples import assert_same, least_budget

import pytiml as tm

NOISE = 1e-5  # far above the rounding error of these small networks
MOST_MAGNIFICATION = 30


def magnification(trial):
    """How many times a small relative error in every map has grown in the worst map or delta.

    It is huge where rounding could decide a corner or a tie.
    """
    expected, growth = [trial.expected.maps, trial.expected.backward(trial.dy)[0]], [1]
    for sign in (1, -1):

        def disturb(name, values, sign=sign):
            return values * (1 + sign * NOISE * Random(name).uniform(-1, 1, values.shape))

        moved = reference.Pass(trial.layers, trial.params, trial.x, trial.training, trial.masks, disturb)
        for exact, inexact in zip(expected, [moved.maps, moved.backward(trial.dy)[0]], strict=True):
            growth += [largest(inexact[name] - exact[name]) / (NOISE * largest(*exact.values())) for name in exact]
    return np.max(growth)


def random_trial(rng, dtype):
    while True:
        graph = ExtendedGraph(rng)
        trial = Trial(graph.layers, graph.input_shape, dtype, rng, batch=4, loss=tm.MSE(), **graph.options())
        with np.errstate(all="ignore"):
            growth = magnification(trial)
        if growth < MOST_MAGNIFICATION and largest(*trial.expected.maps.values()) < 1e3:
            trial.terms *= math.ceil(growth) ** 2
            return trial


def test_random_graphs_agree_with_the_reference_pooled_and_inspected(dtype):
    for rng, _ in draws(6, dtype, "extended graph"):
        trial = random_trial(rng, dtype)
        trial.check()
        trial.check(trial.inspected_twin())
        trial.check_accumulate(rng)


def all_results(trial, **options):
    """What a twin computes whose pooled memory is full of NaNs before each call."""
    net = trial.twin(**options)
    layout = net._engine.layout

    def spoilt():
        net._engine.arena.memory[layout.copies_offset + layout.pool_offset :][: layout.pool_bytes] = 0xFF
        return net

    results = {"loss": spoilt().accumulate(trial.x, trial.dy[trial.outputs[0]])}
    results |= {f"forward {index}": y for index, y in enumerate(spoilt().forward(trial.x))}
    dx = net.backward(tuple(trial.dy.values()))
    results |= net.get_grads() | (trial.by_input(dx) if trial.options["input_grad"] else {})
    return results | {f"predict {index}": y for index, y in enumerate(spoilt().predict(trial.x))}, net.plan


def without_winograd(layer):
    """A tight budget may give it smaller tiles, which round differently."""
    is_free = isinstance(layer, tm.Conv | tm.ConvTranspose) and layer.algorithm != "im2col"
    return replace(layer, algorithm="direct") if is_free else layer


def test_threads_and_budgets_change_no_bit(dtype):
    for rng, _ in draws(3, dtype, "extended bits"):
        graph = ExtendedGraph(rng)
        layers, batch = list(map(without_winograd, graph.layers)), rng.pick(3, 3, 40)
        options = graph.options() | {"max_batch": batch + 1, "micro_batch": batch + 1, "loss": tm.MSE()}
        trial = Trial(layers, graph.input_shape, dtype, rng, batch=batch, **options)
        with trial.described():
            expected, plan = all_results(trial)
            for threads in (2, 3):
                assert_same(all_results(trial, threads=threads)[0], expected)
            least = least_budget(layers, graph.input_shape, dtype=dtype, **trial.options)
            for budget in (least, rng.between(least, plan.total_bytes)):
                results, lean = all_results(trial, memory_budget=budget)
                assert lean.total_bytes <= budget
                assert_same(results, expected)
