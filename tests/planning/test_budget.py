"""A budget changes a network's memory and speed, and its results by no more than rounding."""

import pickle
from collections import Counter

import numpy as np
import pytest
from networks import NETWORKS
from numerics import Random
from random_graphs import RandomGraph
from samples import (
    SHAPE,
    assert_close,
    assert_same,
    batch,
    every_layer,
    everything,
    least_budget,
    plain,
    state_of,
    trainer,
)

import pytiml as tm
from pytiml import Level

TRAINING = {"max_batch": 6, "optimizer": tm.SGD(0.05, momentum=0.9), "threads": 1}


def deep():
    """Has much to recompute: batch statistics, random masks and a pool's winners."""
    block = [tm.Conv(8, 3, padding=1), tm.BatchNorm(), tm.Dropout(0.2), tm.SiLU(), tm.MaxPool(3, 1, 1)]
    return [*block * 4, tm.Linear(4, name="head")]


def sliceable():
    return [*[tm.Conv(8, 3, padding=1), tm.Dropout(0.2), tm.Tanh()] * 4, tm.Linear(4, name="head")]


def tightest(layers, **options):
    return trainer(layers, **options, memory_budget=least_budget(layers(), SHAPE, **TRAINING | options))


@pytest.mark.parametrize("group", range(2))
def test_random_graphs_fit_their_budgets_and_keep_their_gradients(group):
    seen = Counter()
    for number in range(25):
        rng = Random("budget", group, number)
        graph = RandomGraph(rng)
        arguments = (graph.layers, graph.input_shape)
        options = graph.options() | {"max_batch": 7, "loss": tm.MSE(), "dtype": "float64", "threads": 1}
        options["micro_batch"] = rng.pick(None, None, 7)
        free, needed = tm.CNN(*arguments, **options), least_budget(*arguments, **options)
        budget = rng.pick(rng.between(1, needed - 1), needed - 1, *[rng.between(needed, free.plan.total_bytes)] * 2)
        if budget < needed:
            with pytest.raises(tm.BudgetError) as refusal:
                tm.plan(*arguments, **options, memory_budget=budget)
            assert refusal.value.needed_bytes == needed
            budget = needed
        net = tm.CNN(*arguments, **options, memory_budget=budget)
        assert needed <= net.plan.total_bytes <= budget
        layout = net._engine.layout
        net._engine.arena.memory[layout.copies_offset + layout.pool_offset :][: layout.pool_bytes] = 0xFF  # NaNs

        x = rng.values(rng.between(5, 7), *graph.input_shape)
        outputs = free.predict(x)
        targets, deltas = rng.values(*outputs[0].shape), [rng.values(*each.shape) for each in outputs]
        assert_close(net.accumulate(x, targets), free.accumulate(x, targets))
        assert_close(state_of(net), state_of(free))
        assert_close(dict(enumerate(net.predict(x))), dict(enumerate(outputs)))
        rows = net.plan.micro_batch
        for each in (net, free):
            each.forward(x[:rows])
        dx, free_dx = (each.backward([delta[:rows] for delta in deltas]) for each in (net, free))
        assert_close(state_of(net), state_of(free))
        if options["input_grad"]:
            assert_close(dx, free_dx)
        seen.update(recomputed=bool(net.plan.recomputed), sliced=rows < 7)
    assert seen["recomputed"] and seen["sliced"]


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("layers", [deep, every_layer])
def test_recomputing_changes_no_bit_of_masks_statistics_or_gradients(layers, copies):
    options = {"copies": copies, "input_grad": True, "micro_batch": 6}  # which rules out slices
    net = tightest(layers, **options)
    roomy = trainer(layers, **options, memory_budget=trainer(layers, **options).plan.total_bytes - 1)  # same algorithms
    assert len(net.plan.recomputed) > len(roomy.plan.recomputed)
    for seed, count in enumerate((6, 5)):
        x, y = batch(count, seed)
        assert net.train_step(x, y) == roomy.train_step(x, y)
        assert_same(net.backward(net.forward(x)), roomy.backward(roomy.forward(x)))
    assert_same(everything(net), everything(roomy))


@pytest.mark.parametrize("layers", [deep, every_layer])
def test_the_tightest_plan_trains_like_one_without_a_budget(layers):
    net, free = tightest(layers, dtype="float64"), trainer(layers, dtype="float64")
    for seed in range(2):
        assert_close(net.train_step(*batch(seed=seed)), free.train_step(*batch(seed=seed)))
    assert_close(everything(net), everything(free))


def test_speed_is_given_up_step_by_step_and_every_budget_from_the_least_up_works():
    arguments, options = (sliceable(), SHAPE), TRAINING | {"max_batch": 16}
    free, needed = tm.plan(*arguments, **options), least_budget(*arguments, **options)
    budgets = np.linspace(free.total_bytes, needed, 16).astype(int)
    plans = [tm.plan(*arguments, **options, memory_budget=budget) for budget in budgets]
    assert plans[0] == free
    assert all(plan.total_bytes <= budget for plan, budget in zip(plans, budgets, strict=True))
    sizes = [plan.micro_batch for plan in plans]
    assert sizes == sorted(sizes, reverse=True)
    whole = [plan for plan in plans if plan.micro_batch == 16]
    recomputed = [len(plan.recomputed) for plan in whole]
    assert recomputed == sorted(recomputed) and len(set(recomputed)) > 2
    assert not plans[len(whole)].recomputed  # slices alone are faster
    assert (plans[-1].micro_batch, plans[-1].total_bytes) == (1, needed)


def test_a_sharing_copys_checkpoint_resumes_on_the_same_plan(tmp_path):
    net = trainer(deep)
    with pytest.raises(tm.BudgetError) as refusal:
        net.copy(share_params=True, memory_budget=1)
    copy = net.copy(share_params=True, memory_budget=f"{refusal.value.needed_bytes:,}")
    copy.save(tmp_path / "copy", state=True)
    assert tm.load(tmp_path / "copy", threads=1).plan.arena_bytes == copy.plan.arena_bytes


def test_algorithms_with_less_memory_come_first():
    def is_frugal(budget):
        return trainer(deep, memory_budget=budget)._engine.layout.storage.frugal

    total = trainer(deep).plan.total_bytes
    assert (is_frugal(None), is_frugal(total), is_frugal(total - 1)) == (False, False, True)


@pytest.mark.parametrize(
    ("layers", "options", "reason"),
    [(deep, {}, "batch norm"), (sliceable, {"levels": {"tanh2": Level.TRAIN_INSPECT}}, "inspected layers")],
)
def test_slices_are_not_chosen_where_they_would_show(layers, options, reason):
    net = tightest(layers, **options)
    assert net.plan.micro_batch == 6
    with pytest.raises(tm.BudgetError, match=rf"set micro_batch \({reason}"):
        trainer(layers, **options, memory_budget=net.plan.total_bytes - 1)
    assert trainer(layers, **options, memory_budget=net.plan.total_bytes - 1, micro_batch=2).plan.micro_batch == 2


def test_frozen_batch_norm_allows_slices():
    assert tightest(deep, levels={"batchnorm*": Level.INFER}).plan.micro_batch == 1


def test_an_inspected_layer_keeps_its_buffers_and_is_not_recomputed():
    levels = {"*2": Level.TRAIN_INSPECT}
    net, free = tightest(deep, levels=levels, dtype="float64"), trainer(deep, levels=levels, dtype="float64")
    assert net.plan.recomputed
    assert not any(name.endswith("2") for name in net.plan.recomputed)
    for each in (net, free):
        each.accumulate(*batch())
    assert {"dropout2.mask", "maxpool2.max_index", "conv2.delta"} <= state_of(net).keys()
    assert_close(state_of(net), state_of(free))


def test_threads_take_what_room_is_left_and_change_no_bit():
    needed = least_budget(sliceable(), SHAPE, **TRAINING)
    assert least_budget(sliceable(), SHAPE, **TRAINING | {"threads": 4}) == needed
    for budget in np.linspace(needed, trainer(sliceable).plan.total_bytes, 5).astype(int):
        one, many = (trainer(sliceable, threads=threads, memory_budget=budget) for threads in (1, 4))
        assert many.plan.micro_batch == one.plan.micro_batch
        assert many.plan.total_bytes <= budget
        assert one.train_step(*batch()) == many.train_step(*batch())
        assert_same(one.get_params(), many.get_params())


@pytest.mark.skipif(not tm.build_info()["openmp"], reason="a build without threads")
def test_the_plan_says_how_many_workers_fit():
    def plan(threads, budget=None):
        return tm.plan(deep(), SHAPE, **TRAINING | {"threads": threads, "max_batch": 64}, memory_budget=budget)

    assert plan(8, plan(3).total_bytes) == plan(3)
    assert plan(8, plan(3).total_bytes - 1) == plan(2)
    assert plan(4, plan(1).total_bytes * 0.8).threads == 4  # once it recomputes, it makes room for all


def test_a_prediction_fits_by_slices_alone():
    free = tm.CNN(plain(), SHAPE, max_batch=32, threads=1)
    net = free.copy(share_params=True, memory_budget=free.plan.arena_bytes // 2)
    assert net.plan.total_bytes <= free.plan.arena_bytes // 2
    assert (net.plan.micro_batch < 32, net.plan.recomputed) == (True, ())
    assert_close(net.predict(batch(50)[0]), free.predict(batch(50)[0]), 1e-5)


@pytest.mark.parametrize(("name", "budget"), [("resnet18", 300e6), ("mobilenet_v2", 400e6)])
def test_large_networks_fit_with_their_whole_batch(name, budget):
    layers, shape, size = NETWORKS[name]
    plan = tm.plan(layers(), shape, **TRAINING | {"max_batch": size}, memory_budget=budget)
    assert plan.total_bytes <= budget
    assert plan.micro_batch == 16


def test_the_error_says_what_is_needed_and_what_would_lower_it():
    options = {"optimizer": tm.Adam(), "copies": 2, "dtype": "float64", "levels": {"head": Level.TRAIN_INSPECT}}
    with pytest.raises(tm.BudgetError) as refusal:
        trainer(deep, **options, memory_budget="2kB")
    error = pickle.loads(pickle.dumps(refusal.value))
    assert isinstance(error, MemoryError)
    assert f"is 2,000 bytes, but the smallest plan needs {error.needed_bytes:,}" in str(error)
    for words in ("max_batch", "inspect level", "fewer copies", "freeze", "SGD", "float32", "optimizer state"):
        assert words in str(error)
    with pytest.raises(tm.BudgetError, match=r"To lower that: use precision[^;]*; use a smaller input or network$"):
        tm.plan([tm.ReLU(), tm.MaxPool(2)], (8, 64, 64), memory_budget=1)
    with pytest.raises(tm.BudgetError, match=r"To lower that: use a smaller input or network$"):
        tm.plan([tm.Linear(500)], (500,), memory_budget=1)  # all weights, which bfloat16 leaves as they are


@pytest.mark.parametrize(
    ("given", "nbytes"),
    [
        *(("64MB", 64_000_000), ("64MiB", 64 << 20), (" 1.5 gb", 1_500_000_000), ("2.01MB", 2_010_000)),
        *(("500kB", 500_000), ("512KiB", 1 << 19), ("1000000", 10**6), (3e6, 3_000_000), (np.int64(10**6), 10**6)),
    ],
)
def test_a_budget_is_bytes_or_text(given, nbytes):
    budget = tm.CNN([tm.ReLU()], (1,), memory_budget=given)._options.memory_budget
    assert (budget, type(budget)) == (nbytes, int)


@pytest.mark.parametrize("given", ["", "MB", "64 M", "64 bananas", "-1MB", "0MB", 0, -5, np.nan, np.inf, True, [64]])
def test_anything_else_is_no_budget(given):
    with pytest.raises((ValueError, TypeError), match="memory_budget must be a number of bytes"):
        tm.plan(plain(), SHAPE, memory_budget=given)


def test_copies_and_checkpoints_keep_the_budget_and_plain_models_do_not(tmp_path):
    net = tightest(sliceable)
    net.train_step(*batch())
    net.save(tmp_path / "run", state=True)
    net.save(tmp_path / "model")
    resumed = tm.load(tmp_path / "run", threads=1)
    assert resumed.plan == net.copy(share_params=False).plan == net.plan
    assert tm.load(tmp_path / "model", **TRAINING).plan == trainer(sliceable).plan
    assert tm.load(tmp_path / "run", threads=1, memory_budget=None).plan == trainer(sliceable).plan
    assert resumed.train_step(*batch(seed=1)) == net.train_step(*batch(seed=1))
    assert_same(everything(resumed), everything(net))
