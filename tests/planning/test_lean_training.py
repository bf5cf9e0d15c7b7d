"""What takes a budget below whole maps: recomputed concatenations, and slices between batch statistics."""

import numpy as np
import pytest
from networks import ALL_NETWORKS
from numerics import Random, Trial, draws
from random_graphs import RandomGraph, all_results, without_winograd
from samples import assert_same, least_budget

import pytiml as tm
from pytiml._planning import budget, slicing


def unit(channels, kernel, **options):
    conv = tm.Conv(channels, kernel, padding=kernel // 2, bias=False, algorithm="direct", **options)
    return [conv, tm.BatchNorm(), tm.ReLU()]


def dense_block(depth, is_nested):
    layers, parts = [], ["input"]
    for index in range(depth):
        layers += [tm.BatchNorm(), tm.ReLU(), tm.Conv(8, 3, padding=1, algorithm="direct", name=f"part{index}")]
        layers.append(tm.Concat(inputs=[*parts, f"part{index}"], name=f"all{index}"))
        parts = [f"all{index}"] if is_nested else [*parts, f"part{index}"]
    return layers


@pytest.mark.parametrize(("is_nested", "share"), [pytest.param(False, 0.2, marks=pytest.mark.slow), (True, 0.4)])
def test_a_dense_block_recomputes_its_concatenations_to_the_bit(is_nested, share):
    layers, shape = dense_block(50, is_nested), (8, 16, 16)
    options = {"max_batch": 8, "micro_batch": 8, "loss": tm.MSE(), "outputs": ["all49"]}
    trial = Trial(layers, shape, "float32", Random(), batch=8, **options)
    expected, free = all_results(trial)
    found, lean = all_results(trial, memory_budget=least_budget(layers, shape, **trial.options))
    assert lean.bytes_by_kind["pooled maps"] < share * free.bytes_by_kind["pooled maps"]
    assert_same(found, expected)


def runs_in_slices(net):
    does = any(op.images for op in net._engine.programs["accumulate"].ops)
    assert net.plan.slices_large_maps == does
    return does


WIDE_START = [
    *(*unit(40, 3), tm.MaxPool(3, 2, 1), *unit(96, 1), *unit(96, 3, stride=2, groups=96)),
    *(tm.Conv(6, 1), tm.SiLU(), tm.Linear(5)),
]


@pytest.mark.parametrize(("max_batch", "batch", "copies"), [(8, 8, 1), (7, 7, 1), (8, 3, 1), (10, 9, 2), (2, 2, 1)])
def test_slices_keep_the_statistics_of_the_whole_batch(max_batch, batch, copies, dtype):
    options = {"max_batch": max_batch, "copies": copies, "level": tm.Level.TRAIN, "input_grad": True, "loss": tm.MSE()}
    shape, rng = (3, 26, 22), Random(batch)
    least = least_budget(WIDE_START, shape, dtype=dtype, **options)
    assert least < least_budget(WIDE_START, shape, dtype=dtype, micro_batch=max_batch, **options)
    trial = Trial(WIDE_START, shape, dtype, rng, batch=batch, memory_budget=least, **options)
    assert runs_in_slices(trial.net) and trial.net.plan.micro_batch == max_batch
    trial.check()
    trial.check_accumulate(rng)


def test_any_graph_is_right_in_slices_on_any_threads(dtype, monkeypatch):
    def always_in_slices(search, _):
        return search._draft(search.batch).between_statistics().leanest.on_threads(search.threads)

    monkeypatch.setattr(budget.Search, "within", always_in_slices)
    monkeypatch.setattr(slicing, "SLICES", 3)
    for rng, _ in draws(25, dtype, "slices"):
        graph = RandomGraph(rng)
        layers = list(map(without_winograd, graph.layers))
        options = graph.options() | {"levels": {}, "loss": tm.MSE(), "max_batch": 8, "input_grad": True}
        trial = Trial(layers, graph.input_shape, dtype, rng, batch=rng.between(4, 8), **options)
        with trial.described():
            expected, (found, _) = all_results(trial)[0], all_results(trial, memory_budget=1)
            assert_same(all_results(trial, memory_budget=1, threads=3)[0], found)
            scale = max(np.abs(values).max() for values in expected.values())
            for key, values in expected.items():
                np.testing.assert_allclose(found[key], values, atol=1000 * np.finfo(dtype).eps * scale, err_msg=key)


@pytest.mark.parametrize(("name", "megabytes"), [("mobilenet_v2", 138), ("resnet18", 208), ("densenet121", 350)])
def test_real_networks_train_within_small_budgets(name, megabytes):
    options = {"max_batch": 16, "optimizer": tm.SGD(0.1, 0.9), "precision": "bfloat16", "threads": 2}
    plan = tm.plan(ALL_NETWORKS[name].layers(), (3, 224, 224), memory_budget=f"{megabytes}MB", **options)
    assert plan.total_bytes <= megabytes * 1e6 and (plan.micro_batch, plan.threads) == (16, 2)
