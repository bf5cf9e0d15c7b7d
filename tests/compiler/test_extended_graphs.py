"""Random graphs of all layers: right whatever is fused or reordered, and the same to the bit however they run."""

import math

import numpy as np
from numerics import Trial, draws, largest
from random_graphs import ExtendedGraph, all_results, magnification, without_winograd
from samples import assert_same, least_budget

import pytiml as tm

MOST_MAGNIFICATION = 30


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
